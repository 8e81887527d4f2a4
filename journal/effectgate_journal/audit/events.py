"""Following the chain, record by record, from a database or from an export alike."""

from collections.abc import Set
from contextlib import suppress
from hashlib import sha256

from msgspec import DecodeError
from msgspec.json import decode

from effectgate_journal.audit.findings import Findings, Problem
from effectgate_journal.model import events
from effectgate_journal.model.signature import Purpose, Signature
from effectgate_journal.storage import records
from effectgate_journal.storage.records import Checkpoint, Entry, Gap, Record


def _span(first: int, last: int) -> str:
    return f"event {first}" if first == last else f"events {first} to {last}"


class ChainCheck:
    """Checks hashes and signatures. With no trusted keys, no event counts as signed."""

    def __init__(self, deployment: str, trusted: Set[str]) -> None:
        self.found = Findings()
        self._deployment = deployment
        self._trusted = trusted
        self._unknown_keys: set[str] = set()
        self._agreed_seq = 0
        self._promised_seq = 0
        self._gaps_digest = ""
        self._pruning_seq = 0
        self.last_pruning: events.Pruned | None = None

    def take(self, record: Record) -> None:
        if isinstance(record, Entry):
            self._entry(record)
        elif isinstance(record, Gap):
            self._gap(record)
        else:
            self._checkpoint(record)

    def finish(self) -> Findings:
        found = self.found
        if self._promised_seq > found.last_seq:
            where = _span(found.last_seq + 1, self._promised_seq)
            found.add("truncated", where, "a checkpoint signs them, and they are not there")
        self._check_pruning()
        if self._trusted and found.events and not found.signed_through and not found.problems:
            message = "there are none, so anyone could have written the events"
            found.add("signature", "checkpoints", message)
        return found

    def _check_pruning(self) -> None:
        last, where = self.last_pruning, f"event {self._pruning_seq}"
        if self._gaps_digest != (last.gaps_digest if last else ""):
            self.found.add("removed", "gaps", "they are not those that the last pruning recorded")
        elif last and last.signature:
            message = records.pruning_message(last.gaps_digest, last.tombstones_digest)
            self.is_trusted(last.signature, "pruning", message, where)
        elif last and self._trusted:
            self.found.add("signature", where, "it is a pruning that nobody has signed")

    def is_trusted(
        self, signature: Signature, purpose: Purpose, message: bytes, where: str
    ) -> bool:
        if not signature.covers(purpose, message):
            self.found.add("signature", where, "its signature does not match")
            return False
        if self._trusted and signature.public_key not in self._trusted:
            if signature.public_key not in self._unknown_keys and len(self._unknown_keys) < 100:
                self._unknown_keys.add(signature.public_key)
                self.found.add("signature", where, f"signed by unknown key {signature.public_key}")
            return False
        return bool(self._trusted)

    def _follows(self, seq: int) -> bool:
        expected = self.found.last_seq + 1
        if seq > expected:
            where = _span(expected, seq - 1)
            self.found.add("removed", where, "missing, and pruning did not remove it")
        return seq == expected

    def _entry(self, entry: Entry) -> None:
        found = self.found
        found.events += 1
        if entry.seq <= found.last_seq:
            return self._out_of_place(entry.seq)
        digest = sha256(entry.data).hexdigest()
        if entry.redacted:
            found.redacted += 1
            digest = entry.redacted.data_sha256 if digest == entry.redacted.shown_sha256 else ""
        heading = (entry.seq, entry.at_ms, entry.type, entry.tenant, entry.operation_id)
        linked = records.link(found.last_hash, (*heading, entry.state), digest)
        if self._follows(entry.seq) and linked != entry.hash:
            cause = "it was changed or moved, or the one before it was"
            found.add("edited", f"event {entry.seq}", f"its hash does not match: {cause}")
        found.last_seq, found.last_hash = entry.seq, entry.hash
        if entry.type == "quarantined":
            is_restore = True
            with suppress(DecodeError):
                is_restore = decode(entry.data, type=events.Quarantined).quarantine.is_restore
            found.restores += is_restore
            found.lost_data_keys += not is_restore
        if entry.type == "pruned":
            self._pruning_seq, self.last_pruning = entry.seq, None
            with suppress(DecodeError):
                self.last_pruning = decode(entry.data, type=events.Pruned)
        return None

    def _out_of_place(self, seq: int) -> None:
        found, where = self.found, f"event {seq}"
        moved = Problem("reordered", where, f"it comes after event {found.last_seq}")
        for index, each in enumerate(found.problems):
            if (each.kind, each.where) == ("removed", where):
                found.problems[index] = moved
                return
        found.add(moved.kind, moved.where, moved.message)

    def _gap(self, gap: Gap) -> None:
        found = self.found
        self._gaps_digest = records.with_gap(self._gaps_digest, gap)
        if gap.first_seq <= found.last_seq:
            found.add("edited", f"event {found.last_seq}", "it is in a range that was pruned")
        elif self._follows(gap.first_seq) and gap.hash_before != found.last_hash:
            found.add("edited", f"event {found.last_seq}", "its hash is not what pruning recorded")
        found.pruned += gap.last_seq - gap.first_seq + 1
        found.last_seq, found.last_hash = gap.last_seq, gap.hash

    def _checkpoint(self, signed: Checkpoint) -> None:
        found = self.found
        seq, where = signed.seq, f"checkpoint {signed.seq}"
        message = records.checkpoint_message(self._deployment, seq, signed.hash, signed.at_ms)
        vouched = self.is_trusted(signed.signature, "checkpoint", message, where)
        self._promised_seq = max(self._promised_seq, seq)
        if seq != found.last_seq:
            return
        if signed.hash == found.last_hash:
            self._agreed_seq = seq
            found.signed_through = seq if vouched else found.signed_through
        elif self._agreed_seq >= 0:
            where = _span(self._agreed_seq + 1, seq)
            found.add("edited", where, "the chain was rewritten: it is not what was signed")
            self._agreed_seq = -1  # every later checkpoint would only say so again
