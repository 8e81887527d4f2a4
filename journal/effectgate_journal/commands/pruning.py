"""Removing what is old and settled, a small batch to a transaction.

Removed events leave a gap that keeps the chain's hashes at both ends, and keys stay behind as
tombstones. Each batch signs the digests of all gaps and all tombstones, in an event. So a pruned
journal verifies, and a deletion by other means shows.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import reduce

from msgspec.json import decode
from msgspec.structs import astuple
from sqlalchemy import ColumnElement, delete, func, select

from effectgate_journal.commands.command import Command
from effectgate_journal.commands.controls import refuse_if_revoked
from effectgate_journal.errors import Refused
from effectgate_journal.model import dedup_keys, events
from effectgate_journal.model.operation import Actor, Operation
from effectgate_journal.model.tasks import Task
from effectgate_journal.rules.duplicates import repeat_window_end_ms
from effectgate_journal.storage import queries, records, schema
from effectgate_journal.storage.records import Gap
from effectgate_journal.storage.signing import Signer
from effectgate_journal.storage.transaction import Transaction

_SETTING = "last_pruned_seq"
_LOOSE_EVENTS = ("refused", "pruned")
_events, _operations, _tasks = schema.events.c, schema.operations.c, schema.tasks.c


@dataclass(frozen=True, slots=True)
class Batch:
    removed: int
    events: int
    last: int | None
    """Where the next batch begins. None if this was the last."""


@dataclass(frozen=True, slots=True)
class Removal:
    count: int
    events: ColumnElement[bool]
    last: int | None
    tombstones: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Prune(Command[Batch]):
    actor: Actor
    before_ms: int
    repeat_windows_ms: Mapping[str, int]
    signer: Signer | None
    trusted: Set[str]
    sign_earlier: bool
    """The operator's word for earlier pruning that no trusted key has signed."""
    after: int = 0

    def run(self, tx: Transaction) -> Batch:
        refuse_if_revoked(tx, self.actor)
        if imposed := tx.quarantine():
            raise Refused("quarantined", imposed.as_reason.message)
        gaps = list(records.gaps(tx.connection))
        earlier = _last_pruning(tx)
        if _digest(gaps) != (earlier.gaps_digest if earlier else ""):
            raise Refused("wrong_state", "the record of earlier pruning was altered: verify first")
        unsigned = earlier is not None and not self._trusts(earlier)
        if unsigned and not self.sign_earlier:
            raise Refused(
                "wrong_state",
                "no trusted key has signed the last pruning: verify first. "
                "If it was done before this key was in use, prune once with --sign-earlier",
            )
        removal = self.remove(tx)
        count = _cut(tx, removal.events, gaps)
        if count or unsigned:
            buried = _bury(tx, removal.tombstones, earlier.tombstones_digest if earlier else "")
            digests = (_digest(gaps), buried)
            message = records.pruning_message(*digests)
            signature = self.signer.sign("pruning", message) if self.signer else None
            pruned = events.Pruned(self.actor.subject, self.before_ms, count, *digests, signature)
            tx.put(schema.settings, [(_SETTING, str(tx.announce(pruned)))])
        return Batch(removal.count, count, removal.last)

    def _trusts(self, earlier: events.Pruned) -> bool:
        if self.signer is None:
            return True
        signature = earlier.signature
        message = records.pruning_message(earlier.gaps_digest, earlier.tombstones_digest)
        return bool(
            signature
            and signature.public_key in self.trusted
            and signature.covers("pruning", message)
        )

    @abstractmethod
    def remove(self, tx: Transaction) -> Removal:
        """Delete a page's worth of rows, and say which events go with them."""


class PruneTasks(Prune):
    def remove(self, tx: Transaction) -> Removal:
        query = select(_tasks.document).where(_tasks.number > self.after).order_by(_tasks.number)
        page = [decode(each, type=Task) for each in tx.connection.scalars(query.limit(20))]
        busy = {active.task_id for active in tx.cache.unsettled.values()} | tx.tasks_seen
        old = [
            each
            for each in page
            if each.state != "open" and each.updated_ms <= self.before_ms and each.id not in busy
        ]
        ids = [each.id for each in old]
        tx.connection.execute(delete(schema.tasks).where(_tasks.id.in_(ids)))
        more = page and page[-1].created_ms <= self.before_ms
        keys = {each.key_digest: each.id for each in old if each.key_digest}
        return Removal(len(ids), _events.task_id.in_(ids), page[-1].number if more else None, keys)


class PruneOperations(Prune):
    def remove(self, tx: Transaction) -> Removal:
        query = select(_operations.document).where(_operations.number > self.after)
        documents = tx.connection.scalars(query.order_by(_operations.number).limit(100))
        page = [decode(each, type=Operation) for each in documents]
        unwritten = {operation.id for _, operation in tx.recorded if operation}
        old: dict[str, Operation] = {}
        for each in page:
            if each.id not in unwritten and self._may_go(tx, each, old.keys()):
                old[each.id] = each
        numbers = [each.number for each in old.values()]
        tx.connection.execute(delete(schema.operations).where(_operations.number.in_(numbers)))
        keys = {key: each.id for each in old.values() for key in dedup_keys.held_for_good(each)}
        identities = {dedup_keys.identity(each): each.id for each in old.values()}
        tx.release_keys({key: each for key, each in identities.items() if key not in keys})
        more = page and page[-1].created_ms <= self.before_ms
        events = _events.operation_number.in_(numbers)
        return Removal(len(old), events, page[-1].number if more else None, keys)

    def _may_go(self, tx: Transaction, operation: Operation, going: Set[str]) -> bool:
        if operation.settled_ms is None or operation.settled_ms > self.before_ms:
            return False
        if {operation.repeated_by, operation.compensation} & tx.cache.unsettled.keys():
            return False
        if operation.task_id and tx.find_task(operation.task_id):
            return False
        # An earlier call is found through it, or names it as a successor that may be retried.
        earlier = [operation.earlier_identical] if operation.predecessor else []
        if not operation.may_have_effect:
            earlier = [operation.earlier_identical, operation.predecessor]
        if any(each and each not in going and tx.find(each) for each in earlier):
            return False
        if operation.effect_key is not None or not operation.may_have_effect:
            return True
        # It alone recognises a repeat that comes with no key, or with a fresh one.
        window_ms = self.repeat_windows_ms.get(operation.tool, 0)
        return repeat_window_end_ms(tx, operation, window_ms) <= tx.now_ms


class PruneRefusals(Prune):
    """Also the running totals that no window reaches back to, but the last of each service."""

    def remove(self, tx: Transaction) -> Removal:
        query = select(_events.seq, _events.at_ms).where(_events.seq > self.after)
        page = tx.connection.execute(query.order_by(_events.seq).limit(2000)).all()
        last = page[-1].seq if page else self.after
        loose = _events.type.in_(_LOOSE_EVENTS) & _events.operation_id.is_(None)
        doomed = loose & _events.seq.between(self.after, last) & (_events.at_ms < self.before_ms)
        if page:
            _forget_usage(tx, min(page[-1].at_ms, self.before_ms))
        return Removal(0, doomed, last if page and page[-1].at_ms < self.before_ms else None)


def _forget_usage(tx: Transaction, before_ms: int) -> None:
    usage, touches = schema.usage.c, schema.touches.c
    for service, (_, limits) in tx.cache.limits.items():
        spans_ms = [each.per_ms for each in limits.windows]
        spans_ms += [each.per_ms for each in limits.retry_budgets]
        edge_ms = min(before_ms, tx.now_ms - max(spans_ms, default=0))
        old = (usage.service == service) & (usage.at_ms <= edge_ms)
        if floor_ms := tx.connection.scalar(select(func.max(usage.at_ms)).where(old)):
            tx.connection.execute(delete(schema.usage).where(old, usage.at_ms < floor_ms))
            stale = (touches.service == service) & (touches.at_ms <= edge_ms)
            tx.connection.execute(delete(schema.touches).where(stale))


def _digest(gaps: Sequence[Gap]) -> str:
    return reduce(records.with_gap, gaps, "")


def _last_pruning(tx: Transaction) -> events.Pruned | None:
    """From the chain itself, so that pruning cannot vouch for a gap that someone else made."""
    for event, _ in reversed(tx.recorded):
        if isinstance(event, events.Pruned):
            return event
    seq = int(queries.setting(_SETTING, tx.connection) or 0)
    query = select(_events.data).where(_events.seq == seq, _events.type == "pruned")
    data = tx.connection.scalar(query)
    return decode(data, type=events.Pruned) if data else None


def _bury(tx: Transaction, keys: Mapping[str, str], digest: str) -> str:
    """List more tombstones. Takes and returns the digest of them all."""
    last = tx.connection.scalar(select(func.max(schema.tombstones.c.number))) or 0
    rows = [(number, *pair) for number, pair in enumerate(keys.items(), last + 1)]
    tx.put(schema.tombstones, list(rows))
    for _, key, holder_id in rows:
        digest = records.with_tombstone(digest, key, holder_id)
    return digest


def _cut(tx: Transaction, doomed: ColumnElement[bool], gaps: list[Gap]) -> int:
    """Delete events, and bring `gaps` up to date, in the database too. Returns how many."""
    connection, previous = tx.connection, schema.events.alias()
    query = select(_events.seq, previous.c.hash, _events.hash).where(doomed)
    rows = connection.execute(query.outerjoin(previous, previous.c.seq == _events.seq - 1)).all()
    if not rows:
        return 0
    checkpoints = schema.checkpoints
    sealed = checkpoints.c.seq.in_(select(_events.seq).where(doomed))
    connection.execute(delete(checkpoints).where(sealed))
    connection.execute(delete(schema.events).where(doomed))
    former = set(gaps)
    pieces = [*gaps, *(Gap(seq, seq, before or "", own) for seq, before, own in rows)]
    gaps.clear()
    for piece in sorted(pieces, key=lambda gap: gap.first_seq):
        if gaps and gaps[-1].last_seq + 1 == piece.first_seq:
            gaps[-1] = Gap(gaps[-1].first_seq, piece.last_seq, gaps[-1].hash_before, piece.hash)
        else:
            gaps.append(piece)
    merged = [each.first_seq for each in former - set(gaps)]
    connection.execute(delete(schema.gaps).where(schema.gaps.c.first_seq.in_(merged)))
    tx.put(schema.gaps, [astuple(each) for each in gaps if each not in former])
    return len(rows)
