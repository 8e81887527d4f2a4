"""Removing what is old and settled, a small batch to a transaction.

Removed events leave a gap that keeps the chain's hashes at both ends, and keys stay behind as
tombstones. Each batch signs the digests of all gaps and all tombstones, in an event. So a pruned
journal verifies, and a deletion by other means shows.
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import reduce

from effectgate_journal.commands.command import Command
from effectgate_journal.commands.controls import refuse_if_revoked
from effectgate_journal.errors import Refused
from effectgate_journal.model import dedup_keys, events
from effectgate_journal.model.operation import Actor, Operation
from effectgate_journal.rules import earlier_calls
from effectgate_journal.rules.duplicates import repeat_window_end_ms
from effectgate_journal.storage import records
from effectgate_journal.storage.pruning import LAST_PRUNING_SETTING, Selection
from effectgate_journal.storage.records import Gap
from effectgate_journal.storage.signing import Signer
from effectgate_journal.storage.transaction import Transaction


@dataclass(frozen=True, slots=True)
class Batch:
    removed: int
    events: int
    last: int | None
    """Where the next batch begins. None if this was the last."""


@dataclass(frozen=True, slots=True)
class Removal:
    count: int
    events: Selection
    last: int | None
    tombstones: Mapping[str, str] = field(default_factory=dict)


class Prune(Command[Batch]):
    actor: Actor
    before_ms: int
    repeat_windows_ms: Mapping[str, int]
    signer: Signer | None
    trusted: Set[str]
    sign_earlier: bool
    """Whether the operator accepts an earlier pruning that no trusted key has signed."""
    after: int = 0
    precedents_ms: Mapping[str, int] = field(default_factory=dict)
    """For each tool that a grant's `after` names, the longest `within`."""

    def run(self, tx: Transaction) -> Batch:
        refuse_if_revoked(tx, self.actor)
        if imposed := tx.quarantine():
            raise Refused("quarantined", imposed.as_reason.message)
        gaps = tx.pruner.gaps()
        earlier = tx.last_pruning()
        if _digest(gaps) != (earlier.gaps_digest if earlier else ""):
            why = "the record of earlier pruning was altered. Run `effectgate journal verify`"
            raise Refused("wrong_state", why)
        unsigned = earlier is not None and not self._trusts(earlier)
        if unsigned and not self.sign_earlier:
            raise Refused(
                "wrong_state",
                "no trusted key has signed the last pruning. Run `effectgate journal verify`. "
                "If it was done before this key was in use, prune once with --sign-earlier",
            )
        removal = self.remove(tx)
        count = tx.pruner.cut(removal.events, gaps)
        if count or unsigned:
            buried = earlier.tombstones_digest if earlier else ""
            digests = _digest(gaps), tx.pruner.add_tombstones(removal.tombstones, buried)
            message = records.pruning_message(*digests)
            signature = self.signer.sign("pruning", message) if self.signer else None
            pruned = events.Pruned(self.actor.subject, self.before_ms, count, *digests, signature)
            tx.set_setting(LAST_PRUNING_SETTING, tx.announce(pruned))
        return Batch(removal.count, count, removal.last)

    def _trusts(self, earlier: events.Pruned) -> bool:
        if self.signer is None:
            return True
        if earlier.signature is None or earlier.signature.public_key not in self.trusted:
            return False
        message = records.pruning_message(earlier.gaps_digest, earlier.tombstones_digest)
        return earlier.signature.covers("pruning", message)

    @abstractmethod
    def remove(self, tx: Transaction) -> Removal:
        """Delete a page's worth of rows, and say which events go with them."""


class PruneTasks(Prune):
    def remove(self, tx: Transaction) -> Removal:
        page = tx.pruner.tasks_after(self.after)
        busy = {active.task_id for active in tx.cache.unsettled.values()} | tx.tasks_seen
        ended = (each for each in page if each.state != "open" and each.id not in busy)
        old = [each for each in ended if each.updated_ms <= self.before_ms]
        events = tx.pruner.delete_tasks([each.id for each in old])
        more = page and page[-1].created_ms <= self.before_ms
        keys = {each.key_digest: each.id for each in old if each.key_digest}
        return Removal(len(old), events, page[-1].number if more else None, keys)


class PruneOperations(Prune):
    def remove(self, tx: Transaction) -> Removal:
        page = tx.pruner.operations_after(self.after)
        unwritten = {operation.id for _, operation in tx.recorded if operation}
        old: dict[str, Operation] = {}
        for each in page:
            if each.id not in unwritten and self._may_go(tx, each, old.keys()):
                old[each.id] = each
        events = tx.pruner.delete_operations([each.number for each in old.values()])
        keys = {key: each.id for each in old.values() for key in dedup_keys.permanent_keys(each)}
        identities = {dedup_keys.identity(each): each.id for each in old.values()}
        tx.release_keys({key: each for key, each in identities.items() if key not in keys})
        more = page and page[-1].created_ms <= self.before_ms
        return Removal(len(old), events, page[-1].number if more else None, keys)

    def _may_go(self, tx: Transaction, operation: Operation, going: Set[str]) -> bool:
        if operation.settled_ms is None or operation.settled_ms > self.before_ms:
            return False
        if {operation.repeated_by, operation.compensation} & tx.cache.unsettled.keys():
            return False
        within_ms = self.precedents_ms.get(operation.tool)
        if within_ms and earlier_calls.counts(operation, within_ms, tx.now, tx.find):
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
    """Remove old refusals, and the running totals that no window reaches back to."""

    def remove(self, tx: Transaction) -> Removal:
        last = tx.pruner.end_of_page(self.after)
        last_seq, last_ms = last or (self.after, self.before_ms)
        for service, (_, limits) in tx.cache.limits.items() if last else ():
            spans_ms = [each.per_ms for each in limits.windows]
            spans_ms += [each.per_ms for each in limits.retry_budgets]
            edge_ms = min(last_ms, self.before_ms, tx.now_ms - max(spans_ms, default=0))
            tx.pruner.forget_usage(service, edge_ms)
        edges_ms = {
            each.number: tx.now_ms - each.span_ms
            for groupings in tx.cache.groupings.values()
            for each in groupings
        }
        tx.pruner.forget_values(edges_ms, min(last_ms, self.before_ms))
        loose = tx.pruner.loose_events(self.after, last_seq, self.before_ms)
        return Removal(0, loose, last_seq if last_ms < self.before_ms else None)


def _digest(gaps: Sequence[Gap]) -> str:
    return reduce(records.with_gap, gaps, "")
