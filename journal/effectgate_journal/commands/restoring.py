"""After a restore: the quarantine, its release, and the caution that follows.

A restored journal has forgotten sends. What it still knows as unsettled is put in doubt, and what
it has forgotten altogether can only be recognised at the target, when it is asked for again.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.json import encode
from msgspec.structs import replace
from sqlalchemy import delete, select

from effectgate_journal.commands import carry_over, fleet
from effectgate_journal.commands.command import Command
from effectgate_journal.commands.controls import refuse_if_revoked
from effectgate_journal.errors import Refused
from effectgate_journal.model import events, quarantine
from effectgate_journal.model.operation import Actor
from effectgate_journal.model.quarantine import Quarantine, Release
from effectgate_journal.storage import identity, schema
from effectgate_journal.storage.transaction import Transaction
from effectgate_journal.storage.witness import Mark


def quarantine_if_restored(tx: Transaction, mark: Mark | None) -> bool:
    """Returns whether the journal is not the one that the witness last saw."""
    marks = [mark] if mark else []
    is_backup = delete(schema.settings).where(schema.settings.c.name == quarantine.BACKUP_SETTING)
    if tx.connection.execute(is_backup).rowcount:
        impose(tx, "it was restored from a backup", from_ms=forgotten_from_ms(tx, marks))
        return True
    if mark is None or mark.is_in(tx.connection):
        return False
    if not explains(tx.cache.quarantine, mark):
        lacking = f"it lacks event {mark.seq}, which its witness saw"
        cause = lacking if tx.cache.seq else quarantine.EMPTIED
        impose(tx, cause, from_ms=forgotten_from_ms(tx, marks))
    return True


def explains(latest: Quarantine | None, missing: Mark) -> bool:
    """A quarantine that came after the missing event has accounted for its loss.

    A witness's time never goes back, so a clock that does can only cause one quarantine too many.
    """
    return latest is not None and latest.at_ms > missing.at_ms


def impose(tx: Transaction, cause: str, *, from_ms: int, knows_every_key: bool = False) -> None:
    earlier, first_seq = tx.cache.quarantine, tx.cache.seq + 1
    skew = tx.cache.skew
    had_restore = False
    if earlier and earlier.lasts_at(tx.now):
        had_restore = not earlier.only_lost_key
        from_ms = max(min(from_ms, skew.earliest(earlier.forgotten_from_ms, earlier.skew)), 0)
        first_seq = earlier.first_seq
        knows_every_key &= earlier.knows_every_key
    imposed = Quarantine(cause, from_ms, tx.now_ms, None, first_seq, knows_every_key, skew)
    imposed = replace(imposed, only_lost_key=not (had_restore or imposed.is_restore))
    _keep(tx, imposed, events.Quarantined(imposed))
    for replica in tx.connection.scalars(select(schema.replicas.c.number)).all():
        fleet.remove(tx, replica, lease_expired=False)
    for active in list(tx.cache.unsettled.values()):
        operation = fleet.take_over(tx, tx.operation(active.id), None)
        if not active.read and operation.open_step and not operation.ending:
            doubted = tx.record(
                operation, events.JournalRestored(from_ms, skew, imposed.only_lost_key)
            )
            carry_over.keep_accepted_handoff(tx, doubted, operation)


def forgotten_from_ms(tx: Transaction, marks: Sequence[Mark]) -> int:
    """The time of the last event that survived, less however far the clock has gone back since.

    The journal has forgotten the jumps of its clock too, and only a witness still shows one.
    """
    events = schema.events.c
    last_ms = tx.connection.scalar(select(events.at_ms).where(events.seq == tx.cache.seq))
    latest_ms = max(tx.now_ms, last_ms or 0, *(each.at_ms for each in marks))
    return max((last_ms or 0) - (latest_ms - tx.now_ms), 0)


@dataclass(frozen=True, slots=True)
class ForgetDataKey(Command[None]):
    """Go on without a data key that is lost. No digest made with it is recognised again."""

    key_id: str

    def run(self, tx: Transaction) -> None:
        identity.forget_data_key(tx.connection)
        impose(tx, quarantine.lost_key_cause(self.key_id), from_ms=0)


@dataclass(frozen=True, slots=True)
class ReleaseQuarantine(Command[Quarantine]):
    """It resolves nothing: each doubt still takes a lookup, a resend contract or a finding."""

    actor: Actor
    evidence: str
    caution_ms: int

    def run(self, tx: Transaction) -> Quarantine:
        refuse_if_revoked(tx, self.actor)
        imposed, now_ms = tx.quarantine(), tx.now_ms
        if imposed is None:
            raise Refused("wrong_state", "the journal is not in quarantine")
        until_ms = now_ms + self.caution_ms
        release = Release(self.actor.subject, self.evidence, now_ms, until_ms, tx.cache.skew)
        released = replace(imposed, release=release)
        _keep(tx, released, events.QuarantineReleased(released))
        return released


def _keep(tx: Transaction, latest: Quarantine, note: events.Note) -> None:
    tx.put(schema.settings, [(quarantine.QUARANTINE_SETTING, encode(latest).decode())])
    tx.cache.quarantine = latest
    tx.announce(note)
    tx.controls_moved = True
