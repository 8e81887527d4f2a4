"""A repeat or a compensation takes over from an unsettled operation, and may be taken over from.

They all share one slot and resource, so only the youngest of them may send.
"""

from effectgate_journal.errors import Refused
from effectgate_journal.model import events
from effectgate_journal.model.holds import ActiveOperation
from effectgate_journal.model.operation import Actor, Operation, Reason, Stop, Wait
from effectgate_journal.model.states import State
from effectgate_journal.rules.resending import may_land_until_ms, running_until_ms, was_sent_after
from effectgate_journal.rules.resource_changes import changed_since
from effectgate_journal.storage.transaction import Transaction

_FORCING = "An operator who is sure can force it"


def refuse_if_accepted(operation: Operation, actor: Actor) -> None:
    """The operator who took it on may be finishing it by hand."""
    by = operation.handoff and operation.handoff.accepted_by
    if by and "operator" not in actor.roles:
        message = f"{by} has taken operation {operation.id} on, so only an operator moves it now"
        raise Refused("wrong_state", message, operation_id=operation.id)


def refuse_if_it_may_land(tx: Transaction, operation: Operation) -> None:
    left_ms = may_land_until_ms(operation, tx.cache.skew) - tx.now_ms
    if left_ms > 0 or operation.state is State.IN_FLIGHT:
        raise Refused(
            "wrong_state",
            f"operation {operation.id} is {operation.state}: its request may still be running, or "
            f"take effect, for {max(left_ms, 0) / 1000:.1f}s. Ask again then. {_FORCING}",
            operation_id=operation.id,
            retry_after_ms=max(left_ms, 1),
        )


def check_admission(tx: Transaction, draft: Operation, original: Operation) -> None:
    refuse_if_accepted(original, draft.proposer)
    if draft.compensates and not draft.forced:
        refuse_if_it_may_land(tx, original)
        if overtaken := _overtaken(tx, draft, original):
            raise Refused("wrong_state", overtaken.message, operation_id=original.id)


def adopt_undoing(tx: Transaction, original: Operation, undoing: Operation) -> None:
    """The call that undoes it was made by itself, under the same effect key."""
    if undoing.state is not State.OUTCOME_VERIFIED or not was_sent_after(undoing, original):
        message = (
            f"operation {undoing.id} ({undoing.state}) already stands for this effect, and it is "
            f"not certain that it has undone {original.id} ({original.state})"
        )
        raise Refused("effect_conflict", message, operation_id=undoing.id)
    original = tx.record(original, events.Succeeded(undoing.id, "compensation"))
    tx.record(original, events.Compensated(undoing.id))


def heirs(tx: Transaction, operation: Operation) -> list[ActiveOperation]:
    """The unsettled operations that take over from it, directly or through others."""
    if not (operation.repeated_by or operation.compensation):
        return []
    return [each for each in _group(tx, operation) if each.number > operation.number]


def _group(tx: Transaction, operation: Operation) -> list[ActiveOperation]:
    unsettled = (each for each in tx.cache.unsettled.values() if each.group == operation.group)
    return sorted(unsettled, key=lambda active: active.number)


def stop_if_superseded(tx: Transaction, operation: Operation) -> events.Stopped | None:
    """A successor stops it before its own first send, but a restore may have forgotten both."""
    if operation.released or any(each.may_have_effect for each in heirs(tx, operation)):
        return events.Stopped(_superseded("a repeat or a compensation"))
    return None


def wait_for_predecessors(tx: Transaction, operation: Operation) -> Wait | None:
    """End the sends of those that this one takes over from, and let the last one land."""
    if operation.predecessor is None:
        return None
    group = _group(tx, operation) if operation.hold_group else []
    elders = [each.id for each in group if each.number < operation.number]
    stop, wait = _superseded(f"operation {operation.id}"), None
    for elder in map(tx.find, dict.fromkeys((*elders, operation.predecessor))):
        if elder is None:
            continue
        step, skew = elder.open_step, tx.cache.skew
        if step and not elder.ending and elder.stop != stop:
            tx.record(elder, events.Stopped(stop))
        # An operator can close an operation, but not call its request back.
        if operation.compensates:
            until_ms = 0 if operation.forced else may_land_until_ms(elder, skew)
        else:
            until_ms = running_until_ms(step, skew) if step else 0
        if (step and step.in_flight) or elder.finding or tx.now_ms < until_ms:
            message = f"the last request of {elder.id} may still be running"
            wait = Wait("predecessor", (Reason("predecessor_live", message),))
    return wait


def stop_before_undoing(tx: Transaction, operation: Operation) -> events.Stopped | None:
    """What was so when a compensation was admitted may be so no longer."""
    original = tx.find(operation.compensates) if operation.compensates else None
    if original is None or operation.may_have_effect:
        return None
    if original.ended_with_nothing:
        message = f"operation {original.id} turned out to have applied nothing"
        return events.Stopped(Stop(State.CANCELLED, (Reason("nothing_to_undo", message),)))
    overtaken = None if operation.forced else _overtaken(tx, operation, original)
    return events.Stopped(Stop(State.FAILED, (overtaken,))) if overtaken else None


def _overtaken(tx: Transaction, compensation: Operation, original: Operation) -> Reason | None:
    later_id = changed_since(tx, original, but_for=compensation.id)
    if later_id is None:
        return None
    return Reason(
        "resource_changed",
        f"operation {later_id} has changed the resource since {original.id}, and undoing that "
        f"would undo the later change too. {_FORCING}",
    )


def _superseded(by: str) -> Stop:
    return Stop(State.CANCELLED, (Reason("superseded", f"{by} has taken over"),))
