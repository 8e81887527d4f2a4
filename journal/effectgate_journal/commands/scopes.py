"""Changing a scope, and refusing what was decided on one that has changed since."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from effectgate_journal.commands.command import Command, T_co
from effectgate_journal.commands.controls import refuse_if_revoked
from effectgate_journal.errors import StaleScope
from effectgate_journal.model import scopes
from effectgate_journal.model.operation import Actor, Operation
from effectgate_journal.model.scopes import Labelling, Scope, ScopeKey, Trusted
from effectgate_journal.storage.transaction import Transaction


class Seen(NamedTuple):
    """The version of a scope on which a policy decided."""

    key: ScopeKey
    version: int
    may_gain_values: bool = False
    """The decision stands if the scope has only come to trust more values since."""

    def is_stale(self, scope: Scope) -> bool:
        if self.may_gain_values:
            return not scope.narrowed <= self.version <= scope.version
        return scope.version != self.version


class IfUnchanged(Command[T_co]):
    """Run a command that rests on a decision. Raises `StaleScope`, and then records nothing."""

    seen: Seen
    command: Command[T_co]

    def dedup_keys(self) -> Iterable[str]:
        return self.command.dedup_keys()

    def run(self, tx: Transaction) -> T_co:
        if self.seen.is_stale(tx.scope(self.seen.key)):
            raise StaleScope
        return self.command.run(tx)


class AddLabels(Command[None]):
    key: ScopeKey
    labels: tuple[str, ...]
    lifetime_ms: int | None = None

    def run(self, tx: Transaction) -> None:
        add_labels(tx, self.key, self.labels, self.lifetime_ms)


def add_labels(
    tx: Transaction,
    key: ScopeKey,
    labels: Iterable[str],
    lifetime_ms: int | None = None,
    operation_id: str | None = None,
) -> None:
    if event := scopes.labelling(tx.scope(key), Labelling(tuple(labels), lifetime_ms), tx.now):
        tx.record_of_scope(replace(event, operation_id=operation_id))


def label_for_attempt(tx: Transaction, op: Operation, wanted: Labelling, timeout_ms: int) -> None:
    """The target may speak at any time until its timeout, so the lifetime is counted from then."""
    lifetime_ms = None if wanted.lifetime_ms is None else wanted.lifetime_ms + timeout_ms
    add_labels(tx, ScopeKey.of(op.proposer, op.tenant), wanted.names, lifetime_ms, op.id)


def vouch(tx: Transaction, op: Operation, values: Iterable[Trusted]) -> None:
    if event := scopes.vouching(tx.scope(ScopeKey.of(op.proposer, op.tenant)), values):
        tx.record_of_scope(replace(event, operation_id=op.id))


class ClearScope(Command[Scope]):
    """Forget a scope's labels and trusted values. Whoever submits it has checked the actor's role.

    The labels of calls in flight are kept, because their targets may be speaking to the agent.
    """

    key: ScopeKey
    actor: Actor
    reason: str | None = None

    def run(self, tx: Transaction) -> Scope:
        refuse_if_revoked(tx, self.actor)
        scope, latest = tx.scope(self.key), tx.cache.quarantine
        in_use = {name for each in self._in_flight(tx) for name in each.labels}
        in_use |= {scopes.EVERY_LABEL} if in_use else set()
        kept = tuple(each for each in scope.labels if each.name in in_use)
        loss = latest.labels_lost.seq if latest and latest.labels_lost else 0
        by, version = self.actor.subject, scope.version + 1
        return tx.record_of_scope(scopes.Cleared(self.key, version, by, self.reason, kept, loss))

    def _in_flight(self, tx: Transaction) -> Iterable[Operation]:
        key = self.key
        for active in tx.cache.in_flight():
            owner = active.task_id if key.kind == "task" else active.subject
            if (active.tenant, owner) == (key.tenant, key.id):
                operation = tx.operation(active.id)
                if ScopeKey.of(operation.proposer, operation.tenant) == key:
                    yield operation
