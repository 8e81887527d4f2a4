"""Is this call new? The three rules, in order: idempotency key, effect key, lookalike."""

from collections.abc import Iterator
from dataclasses import dataclass

from effectgate_journal import claims
from effectgate_journal.errors import Refused
from effectgate_journal.holds import resource_key
from effectgate_journal.ledger import Ledger
from effectgate_journal.operation import Operation


@dataclass(frozen=True, slots=True)
class Same:
    operation: Operation
    rule: str


@dataclass(frozen=True, slots=True)
class New:
    predecessor: Operation | None = None
    """The operation that it repeats or compensates."""
    earlier_lookalike: str | None = None


def by_key(ledger: Ledger, draft: Operation, key: str | None) -> Same | None:
    earlier = _claimed(ledger, claims.idempotency_key(draft, key)) if key is not None else None
    if earlier is None:
        return None
    if earlier.call_digest != draft.call_digest:
        raise Refused(
            "idempotency_key_reused",
            f"this key belongs to operation {earlier.id} ({earlier.state}), which has another "
            "tool or other arguments. Check that operation before doing anything else",
            operation_id=earlier.id,
        )
    return Same(earlier, "idempotency_key")


def by_content(ledger: Ledger, draft: Operation, keyed: bool, window_ms: int) -> Same | New:
    predecessor = ledger.operation(draft.predecessor) if draft.predecessor else None
    if predecessor:
        if successor := _successor(ledger, predecessor, draft):
            return Same(successor, "compensation" if draft.compensates else "repeat")
        if draft.repeat_of and predecessor.ended_with_nothing:
            predecessor = None  # there is no effect to repeat, so it is a call like any other
    if draft.effect_key is not None and (same := _by_effect_key(ledger, draft)):
        return same
    # Under an effect key, this finds only a call that was made before the tool had one.
    lookalikes = _lookalikes(ledger, draft)
    earlier = next(lookalikes, None)
    new = New(predecessor, earlier.id if earlier else None)
    if earlier is None or draft.compensates:
        return new
    if predecessor and (earlier.ending or earlier.id == predecessor.id):
        return new
    while earlier and earlier.ending and not _still_fresh(ledger, earlier, window_ms):
        earlier = next(lookalikes, None)
    if earlier is None:
        return new
    if not keyed and not predecessor:
        return Same(earlier, "lookalike")
    raise Refused(
        "possible_duplicate",
        f"operation {earlier.id} ({earlier.state}) is the same call. Use its result; "
        f"only if a second effect is really meant, propose it with repeat_of {earlier.id}",
        operation_id=earlier.id,
    )


def _claimed(ledger: Ledger, digest: str) -> Operation | None:
    operation_id = ledger.claimant(digest)
    if operation_id is None:
        return None
    operation = ledger.find(operation_id)
    if operation is None:
        raise Refused(
            "key_expired",
            f"this call was made before, as operation {operation_id}, which has been pruned",
            operation_id=operation_id,
        )
    return operation


def _successor(ledger: Ledger, original: Operation, draft: Operation) -> Operation | None:
    if draft.repeat_of and original.call_digest != draft.call_digest:
        raise Refused(
            "invalid_arguments",
            f"repeat_of names {original.id}, which has another tool or other arguments",
            operation_id=original.id,
        )
    successor_id = original.compensation if draft.compensates else original.repeated_by
    if successor_id is None:
        return None
    successor = ledger.find(successor_id)
    if successor is None:
        raise Refused(
            "key_expired",
            f"that was done before, as operation {successor_id}, which has been pruned",
            operation_id=successor_id,
        )
    return None if successor.ended_with_nothing else successor


def _by_effect_key(ledger: Ledger, draft: Operation) -> Same | None:
    earlier = _claimed(ledger, claims.identity(draft))
    if earlier is None or earlier.ended_with_nothing:
        return None
    if earlier.call_digest == draft.call_digest:
        return Same(earlier, "effect_key")
    raise Refused(
        "effect_conflict",
        f"operation {earlier.id} ({earlier.state}) already stands for this effect, "
        "with other arguments",
        operation_id=earlier.id,
    )


def _lookalikes(ledger: Ledger, draft: Operation) -> Iterator[Operation]:
    """The same calls that had, or may yet have, an effect, from the latest back."""
    operation_id = ledger.claimant(claims.lookalike(draft))
    while operation_id and (operation := ledger.find(operation_id)):
        if not operation.ended_with_nothing:
            yield operation
            if operation.predecessor is None:
                return  # only a repeat or a compensation is let in past one that still counts
        operation_id = operation.earlier_lookalike


def _still_fresh(ledger: Ledger, earlier: Operation, window_ms: int) -> bool:
    """It settled inside the window, and its subject has not mutated its resource since."""
    if window_ms == 0 or (earlier.settled_ms or 0) <= ledger.now_ms - window_ms:
        return False
    if earlier.compensated_by:
        return False
    resource = resource_key(earlier)
    if resource is None:
        return True
    last_id = ledger.claimant(claims.last_mutation(earlier, resource))
    if last_id not in (None, earlier.id):
        return False
    unsettled = ledger.mirror.holds[earlier.service].on_resource.get(resource, {})
    return not any(
        seat.subject == earlier.proposer.subject
        and seat.may_have_effect
        and seat.holds_resource
        and seat.group != earlier.group
        for seat in unsettled.values()
    )
