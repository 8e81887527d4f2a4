"""Committing an attempt: the last gate before a byte is sent.

The lease, halts, approvals, evidence, the resend contract, budgets and holds are all checked here,
in the transaction that commits the attempt. So whatever was acknowledged before it, on any replica,
is obeyed.
"""

from dataclasses import dataclass

from effectgate_journal.commands import fleet
from effectgate_journal.commands.command import Command, Lease, unchanged
from effectgate_journal.model import events
from effectgate_journal.model.holds import as_active
from effectgate_journal.model.operation import Attempt, Operation, Reason, Step, Stop, Wait
from effectgate_journal.model.states import State
from effectgate_journal.rules import follow_ups, post_restore, resource_changes, task_budgets, turns
from effectgate_journal.rules.resending import may_send
from effectgate_journal.storage.transaction import Transaction
from effectgate_journal.storage.usage import Totals

_OBSTACLES = {
    "resource_busy": "another unsettled operation holds its resource",
    "slots_busy": "every slot of its service is in use",
    "tenant_slots_busy": "every slot of its service that its tenant may use is in use",
}


@dataclass(frozen=True, slots=True)
class Intent:
    """The send that a policy decision has just allowed."""

    attempt_id: str
    target: str | None
    """None asks only for the slot and resource, so that pre-reads are made while holding them."""
    timeout_ms: int
    approvals_required: int = 0
    approvers: frozenset[str] = frozenset()
    """Those whom the policy allows to approve this now."""
    lookup_finds: post_restore.Finds = "nothing"
    names_its_operation: bool = True
    """The request would differ if the same call were made under another operation's id."""


@dataclass(frozen=True, slots=True)
class StartAttempt(Command[Operation | None]):
    """Commit an attempt, or record what stands in its way. The operation returned tells which.

    None means that the decision was about something that is no longer so.
    """

    seen: Operation
    lease: Lease
    intent: Intent
    notes: tuple[events.Note, ...]

    def run(self, tx: Transaction) -> Operation | None:
        operation = unchanged(tx, self.seen, self.lease.replica)
        fleet.require_lease(tx, self.lease)
        return operation and proceed(tx, operation, self.lease, self.intent, self.notes)


def proceed(
    tx: Transaction,
    operation: Operation,
    lease: Lease,
    intent: Intent,
    notes: tuple[events.Note, ...] = (),
) -> Operation:
    step = operation.open_step
    if step is None or step.in_flight or operation.ending or operation.stop or operation.handoff:
        return operation
    if operation.finding or not may_send(step, tx.now, intent.timeout_ms):
        return operation
    event = _next_fact(tx, operation, step, lease, intent)
    if event is None:
        return operation
    tx.note(operation, notes)
    if isinstance(event, events.AttemptStarted) and operation.kind == "mutation":
        retry = _is_retry(step)
        spent = Totals(tx.now_ms, first_attempts=int(not retry), retries=int(retry))
        tx.count(operation.service, spent)
    return tx.record(operation, event)


def _next_fact(
    tx: Transaction, operation: Operation, step: Step, lease: Lease, intent: Intent
) -> events.Change | None:
    if superseded := follow_ups.stop_if_superseded(tx, operation):
        return superseded
    stale = None
    if task_id := operation.task_id:
        if stopped := task_budgets.stop_before_attempt(tx, operation, task_id):
            return stopped
        stale = task_budgets.wait_for_review(tx.task(task_id), operation)
    unrecognisable = post_restore.needs_approval(
        tx, operation, step, intent.lookup_finds, intent.names_its_operation
    )
    required = max(intent.approvals_required, least_approvals(operation), int(unrecognisable))
    approvers = tuple(
        each.approver.subject
        for each in operation.valid_approvals(tx.now)
        if each.approver.subject in intent.approvers and not tx.revocation(each.approver, operation)
    )
    if stale:
        wait: Wait | None = stale
    elif operation.kind == "mutation" and (imposed := tx.quarantine()):
        wait = Wait("blocked", (imposed.as_reason,))
    elif len(approvers) < required:
        doubt = post_restore.cause(tx) if unrecognisable else ""
        wait = approval_wait(len(approvers), required, doubt)
    elif halt := tx.halt_on(operation):
        wait = Wait("blocked", (halt.as_reason,))
    else:
        wait = _wait_for_holds(tx, operation)
        wait = wait or follow_ups.wait_for_predecessors(tx, operation)
        wait = wait or turns.wait_for_a_turn(tx, operation)
    if wait:
        still_queued = operation.wait is not None and operation.wait.on == wait.on == "queue"
        return None if still_queued or wait == operation.wait else events.Waiting(wait, required)
    if stopped := follow_ups.stop_before_undoing(tx, operation):
        return stopped
    if intent.target is None:
        return None if operation.turn and not operation.wait else events.TurnGiven()
    if wait := post_restore.wait_for_lookup(tx, operation, step, intent.lookup_finds):
        return events.Waiting(wait, required)
    if _is_retry(step) and (spent := _spent_retry_budget(tx, operation)):
        return events.Stopped(Stop(State.FAILED, (spent,), this_step_only=True))
    deadline_ms = tx.now_ms + intent.timeout_ms
    started = (intent.attempt_id, intent.target, lease.replica, tx.now_ms, deadline_ms)
    attempt = Attempt(*started, skew=tx.cache.skew)
    is_first = operation.undoable and not operation.may_have_effect
    follows = resource_changes.last_to_change(tx, operation) if is_first else ()
    return events.AttemptStarted(step.name, attempt, required, approvers, follows)


def approval_wait(have: int, required: int, doubt: str = "") -> Wait:
    message = f"it needs {required} approval{'s' * (required != 1)} and has {have}"
    if doubt:
        message += f"; {doubt}, and nothing can show that this was not sent before"
    return Wait("approval", (Reason("approval_required", message),))


def _is_retry(step: Step) -> bool:
    return any(not each.withheld for each in step.attempts)


def least_approvals(operation: Operation) -> int:
    """Whatever the policy says, it takes a person's approval to repeat what was unsettled, to go
    on after a rejection, to make a call that a person has decided against, and to get around
    evidence that nobody has reviewed."""
    repeats_unsettled = operation.repeat_of is not None and operation.hold_group is not None
    objection = operation.objection
    is_opposed = objection is not None and (objection.kind == "evidence" or objection.same_call)
    return int(repeats_unsettled or operation.rejected or is_opposed)


def _wait_for_holds(tx: Transaction, operation: Operation) -> Wait | None:
    if operation.kind == "read" or operation.holds_resource:
        return None
    holds = tx.cache.holds[operation.service]
    code = holds.obstacle(as_active(operation), tx.limits(operation.service))
    return Wait("queue", (Reason(code, _OBSTACLES[code]),)) if code else None


def _spent_retry_budget(tx: Transaction, operation: Operation) -> Reason | None:
    if operation.kind == "read":
        return None
    usage = tx.cache.usage(operation.service)
    for budget in tx.limits(operation.service).retry_budgets:
        used, allowed = usage.retries(tx.connection, budget, tx.now_ms)
        if used >= allowed:
            return Reason(
                "retry_budget_exhausted",
                f"service {operation.service} has used its retry budget "
                f"({allowed} per {budget.per_ms / 1000:g}s)",
            )
    return None
