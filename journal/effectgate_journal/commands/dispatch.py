"""Committing an attempt: run `rules.attempt.SEND_CHECKS`, and record what they decide."""

from msgspec.structs import replace

from effectgate_journal.commands.command import Command, unchanged
from effectgate_journal.commands.scopes import label_for_attempt
from effectgate_journal.commands.tasks import exhaust
from effectgate_journal.model import events
from effectgate_journal.model.lease import Lease
from effectgate_journal.model.operation import Attempt, Operation, Stop, Wait
from effectgate_journal.rules import attempt, breaker, bursts, follow_ups, pace, resource_changes
from effectgate_journal.rules.attempt import First, Intent, Send
from effectgate_journal.storage.transaction import Transaction
from effectgate_journal.storage.usage import Totals


class StartAttempt(Command[Operation | None]):
    """Commit an attempt, or record what stands in its way. The operation returned tells which.

    It returns None if the operation has changed since the attempt was authorized.
    """

    seen: Operation
    lease: Lease
    intent: Intent
    notes: tuple[events.Note, ...]

    def run(self, tx: Transaction) -> Operation | None:
        operation = unchanged(tx, self.seen, self.lease.replica)
        tx.require_lease(self.lease)
        return operation and start_attempt(tx, operation, self.lease, self.intent, self.notes)


def start_attempt(
    tx: Transaction,
    op: Operation,
    lease: Lease,
    intent: Intent,
    notes: tuple[events.Note, ...] = (),
) -> Operation:
    event = _event(tx, Send(tx, op, op.open_step, intent), lease) if op.open_step else None
    if event is None:
        return op
    tx.note(op, notes)
    if intent.labels.names and isinstance(event, events.AttemptStarted):
        label_for_attempt(tx, op, intent.labels, intent.timeout_ms)
    return tx.record(op, event)


def _event(tx: Transaction, send: Send, lease: Lease) -> events.Change | None:
    """The event to record, or None if the checks found nothing new."""
    op = send.operation
    for check in attempt.SEND_CHECKS:
        match verdict := check(tx, send):
            case None:
                pass
            case Wait():
                still_queued = op.wait is not None and op.wait.on == verdict.on == "queue"
                is_known = still_queued or verdict == op.wait
                event = None if is_known else waiting(tx, op, verdict, send.approvals_required)
                demand = send.intent.demand if verdict.on == "approval" else None
                return replace(event, demand=demand) if event and demand else event
            case Stop():
                if op.task_id and verdict.reasons[0].code == "budget_exhausted":
                    exhaust(tx, tx.task(op.task_id), verdict.reasons[0])
                return events.Stopped(verdict)
            case First.STOP_PREDECESSORS:
                stopped = events.Stopped(follow_ups.stop_for_predecessors(op))
                for each in follow_ups.predecessors_to_stop(tx, op):
                    tx.record(tx.operation(each.id), stopped)
            case First.MAKE_PRE_READS:
                return (
                    None if op.turn and not op.wait else events.TurnGiven(op.turn_ms, op.on_trial)
                )
            case First.FINISH_EARLIER_WORK:
                return None
    return _started(tx, send, lease)


def waiting(tx: Transaction, op: Operation, wait: Wait, approvals_required: int) -> events.Waiting:
    code = wait.reasons[0].code
    if code in ("breaker_open", "paced"):  # its turn may be due already
        tx.stirred_services.add(op.service)
    if wait == bursts.wait(op.service):
        tx.set_traffic(op.service, bursts.held(tx.traffic(op.service), tx.now_ms))
    has_deadline = bool(op.steps[op.open_index].attempts)
    pauses = has_deadline and (wait.on == "queue" or code == "halted")
    return events.Waiting(wait, approvals_required, pauses)


def _started(tx: Transaction, send: Send, lease: Lease) -> events.AttemptStarted:
    op, intent, now_ms = send.operation, send.intent, tx.now_ms
    assert intent.target is not None
    if op.kind == "mutation":
        retries = int(send.is_retry)
        tx.count(op.service, Totals(now_ms, first_attempts=1 - retries, retries=retries))
        traffic, limits = tx.traffic(op.service), tx.limits(op.service)
        if limits.breaker and breaker.is_trial(traffic, op):
            traffic = breaker.after_trial_sent(traffic, limits.breaker, now_ms)
        tx.set_traffic(op.service, pace.after_send(traffic, limits, op, now_ms))
    times = now_ms, now_ms + intent.timeout_ms
    started = Attempt(intent.attempt_id, intent.target, lease.replica, *times, skew=tx.cache.skew)
    is_first = op.undoable and not op.may_have_effect
    follows = resource_changes.last_to_change(tx, op) if is_first else ()
    approvals = send.approvals_required, send.approvers
    return events.AttemptStarted(send.step.name, started, *approvals, follows)
