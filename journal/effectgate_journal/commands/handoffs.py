"""Keeping an accepted handoff with its operator while the operation's steps stay stopped."""

from typing import Literal

from effectgate_journal.model import events
from effectgate_journal.model.operation import Operation, Reason, Step
from effectgate_journal.storage.transaction import Transaction


def partially_applied(step: Step) -> events.HandedOff:
    message = f"step {step.name} will not be sent, and earlier ones have applied"
    has_failed = bool(step.attempts and step.attempts[-1].fault)
    outage: Literal["possible"] | None = "possible" if has_failed else None
    return events.HandedOff(Reason("partially_applied", message), outage=outage)


def record_finding(tx: Transaction, operation: Operation, finding: events.Resolved) -> Operation:
    """A finding ends the handoff, but whoever accepted that may be doing the rest by hand."""
    accepted_by = operation.accepted_by
    operation = tx.record(operation, finding)
    step = operation.open_step
    is_stopped = operation.stop and not operation.ending
    if accepted_by and is_stopped and step and not step.unknown_attempts:
        operation = tx.record(operation, partially_applied(step))
        operation = tx.record(operation, events.HandoffAccepted(accepted_by))
    return operation


def keep_accepted(tx: Transaction, operation: Operation, source: Operation) -> None:
    """The person who accepted `source` may be doing the rest by hand."""
    by = source.accepted_by if source.handoff else source.finished_by
    if by and not operation.accepted_by:
        closed = Reason("closed", "an operator had accepted its handoff and closed it")
        reason = source.handoff.reason if source.handoff else closed
        operation = tx.record(operation, events.HandedOff(reason))
        tx.record(operation, events.HandoffAccepted(by))
