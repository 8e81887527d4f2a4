"""Follow-ups: a repeat or a compensation of an earlier operation, which is its predecessor.

A follow-up of an unsettled operation shares that one's slot and resource, and may have a follow-up
of its own. Only the youngest of such a group may send.
"""

from effectgate_journal.errors import Refused
from effectgate_journal.model.holds import ActiveOperation
from effectgate_journal.model.operation import Actor, Operation, Reason, Stop
from effectgate_journal.model.states import State
from effectgate_journal.rules.resending import may_land_until_ms
from effectgate_journal.rules.resource_changes import changed_since
from effectgate_journal.rules.view import JournalView

_FORCING = "An operator who is sure can force it"


def refuse_if_accepted(operation: Operation, actor: Actor) -> None:
    """The operator who took it on may be finishing it by hand."""
    by = operation.accepted_by
    if by and "operator" not in actor.roles:
        message = f"{by} has accepted operation {operation.id}, so only an operator can change it"
        raise Refused("wrong_state", message, operation_id=operation.id)


def refuse_if_it_may_land(journal: JournalView, operation: Operation) -> None:
    left_ms = may_land_until_ms(operation, journal.cache.skew) - journal.now_ms
    if left_ms > 0 or operation.state is State.IN_FLIGHT:
        raise Refused(
            "wrong_state",
            f"operation {operation.id} is {operation.state}: its request may still be running, or "
            f"take effect, for {max(left_ms, 0) / 1000:.1f}s. Ask again then. {_FORCING}",
            operation_id=operation.id,
            retry_after_ms=max(left_ms, 1),
        )


def unsettled_follow_ups(journal: JournalView, operation: Operation) -> list[ActiveOperation]:
    """The unsettled operations that take over from it, directly or through others."""
    if not (operation.repeated_by or operation.compensation):
        return []
    return [each for each in _group(journal, operation) if each.number > operation.number]


def _group(journal: JournalView, operation: Operation) -> list[ActiveOperation]:
    unsettled = (each for each in journal.cache.unsettled.values() if each.group == operation.group)
    return sorted(unsettled, key=lambda active: active.number)


def overtaken(journal: JournalView, compensation: Operation, original: Operation) -> Reason | None:
    later_id = changed_since(journal, original, but_for=compensation.id)
    if later_id is None:
        return None
    return Reason(
        "resource_changed",
        f"operation {later_id} has changed the resource since {original.id}, and undoing that "
        f"would undo the later change too. {_FORCING}",
    )


def predecessors(journal: JournalView, operation: Operation) -> list[Operation]:
    """The operation that this one repeats or undoes, and the older ones that share its holds."""
    if operation.predecessor is None:
        return []
    group = _group(journal, operation) if operation.hold_group else []
    older = [each.id for each in group if each.number < operation.number]
    return list(filter(None, map(journal.find, dict.fromkeys((*older, operation.predecessor)))))


def predecessors_to_stop(journal: JournalView, operation: Operation) -> list[Operation]:
    sending = (
        each for each in predecessors(journal, operation) if each.open_step and not each.ending
    )
    return [each for each in sending if each.stop != stop_for_predecessors(operation)]


def stop_for_predecessors(operation: Operation) -> Stop:
    return superseded(f"operation {operation.id}")


def superseded(by: str) -> Stop:
    return Stop(State.CANCELLED, (Reason("superseded", f"{by} has taken over"),))


def is_exempt_from_budget(journal: JournalView, operation: Operation) -> bool:
    """A task's budget never refuses a compensation, so that mistakes can always be undone.

    The compensation of a compensation is new work, or a chain of them would have no end.
    """
    original = journal.find(operation.compensates) if operation.compensates else None
    return original is not None and original.compensates is None
