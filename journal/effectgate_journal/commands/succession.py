"""A repeat or a compensation takes over from an unsettled operation, and may be taken over from.

They all share one slot and resource, so only the youngest of them may send.
"""

from effectgate_journal import facts
from effectgate_journal.holds import Seat
from effectgate_journal.ledger import Ledger
from effectgate_journal.operation import Operation, Reason, Stop, Wait
from effectgate_journal.resending import live_until_ms
from effectgate_journal.states import State


def heirs(ledger: Ledger, operation: Operation) -> list[Seat]:
    """The unsettled operations that take over from it, directly or through others."""
    if not (operation.repeated_by or operation.compensation):
        return []
    return [each for each in _group(ledger, operation) if each.number > operation.number]


def _group(ledger: Ledger, operation: Operation) -> list[Seat]:
    seats = (each for each in ledger.mirror.seats.values() if each.group == operation.group)
    return sorted(seats, key=lambda seat: seat.number)


def stop_if_superseded(ledger: Ledger, operation: Operation) -> facts.Stopped | None:
    """A successor stops it before its own first send, but a restore may have forgotten both."""
    if operation.released or any(each.may_have_effect for each in heirs(ledger, operation)):
        return facts.Stopped(_superseded("a repeat or a compensation"))
    return None


def wait_for_predecessors(ledger: Ledger, operation: Operation) -> Wait | None:
    """End the sends of those that this one takes over from, and let the last one land."""
    if operation.predecessor is None:
        return None
    group = _group(ledger, operation) if operation.hold_group else []
    elders = [each.id for each in group if each.number < operation.number]
    stop, wait = _superseded(f"operation {operation.id}"), None
    for elder in map(ledger.find, dict.fromkeys((*elders, operation.predecessor))):
        if elder is None or (step := elder.open_step) is None:
            continue
        if not elder.ending and elder.stop != stop:
            ledger.record(elder, facts.Stopped(stop))
        # An operator can close an operation, but not call its request back.
        if step.in_flight or ledger.now_ms < live_until_ms(step):
            message = f"the last request of {elder.id} may still be running"
            wait = Wait("predecessor", (Reason("predecessor_live", message),))
    return wait


def nothing_to_undo(ledger: Ledger, operation: Operation) -> Reason | None:
    """The original was in doubt when its compensation was admitted, and may be so no longer."""
    original = ledger.find(operation.compensates) if operation.compensates else None
    if original is None or not original.ended_with_nothing or operation.may_have_effect:
        return None
    return Reason("nothing_to_undo", f"operation {original.id} turned out to have applied nothing")


def _superseded(by: str) -> Stop:
    return Stop(State.CANCELLED, (Reason("superseded", f"{by} has taken over"),))
