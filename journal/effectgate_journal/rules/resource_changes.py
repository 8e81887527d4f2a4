"""Whether an operation's resource has been changed since, by anyone who went through a gateway."""

from sqlalchemy import select

from effectgate_journal.model import dedup_keys
from effectgate_journal.model.holds import locks_of, resource_key
from effectgate_journal.model.operation import Operation
from effectgate_journal.storage import schema
from effectgate_journal.storage.transaction import Transaction

_MOST_LOOKED_AT = 100


def last_change_keys(operation: Operation) -> list[str]:
    return [dedup_keys.last_change(*lock) for lock in locks_of(operation)]


def last_to_change(tx: Transaction, operation: Operation) -> tuple[str, ...]:
    """The latest settled operations that may have changed its resource, one for each scope."""
    return tuple(sorted(set(filter(None, map(tx.key_holder, last_change_keys(operation))))))


def changed_since(tx: Transaction, operation: Operation, but_for: str = "") -> str | None:
    """The id of a later operation that may have changed the resource, and was not undone."""
    if operation.holds_resource:
        return None
    for lock in locks_of(operation):
        for active in tx.cache.resources.holders(lock):
            if active.may_have_effect and active.id != but_for:
                return active.id

    pending, seen = list(last_to_change(tx, operation)), {operation.id}
    if not pending and _was_touched_since(tx, operation):
        return "of an earlier release"
    while pending:
        other_id = pending.pop()
        if other_id in seen:
            continue
        seen.add(other_id)
        undone = _undone_by(tx, other_id) if len(seen) <= _MOST_LOOKED_AT else None
        if undone is None or undone.id == operation.id or not undone.follows:
            return other_id
        pending += undone.follows  # the two cancel out, so what came before them counts
    return None


def _was_touched_since(tx: Transaction, operation: Operation) -> bool:
    """Format 1 noted only when each resource was last changed, and not by whom."""
    touches, resource = schema.touches.c, resource_key(operation)
    if resource is None or operation.settled_ms is None or not operation.may_have_effect:
        return False
    own = (touches.service == operation.service) & (touches.resource == resource)
    touched_ms = tx.connection.scalar(select(touches.at_ms).where(own))
    return touched_ms is not None and touched_ms > operation.settled_ms


def _undone_by(tx: Transaction, operation_id: str) -> Operation | None:
    undoing = tx.find(operation_id)
    if undoing and undoing.compensates and undoing.succeeded:
        return tx.find(undoing.compensates)
    return None
