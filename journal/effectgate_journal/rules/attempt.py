"""Stage 4: may this attempt be committed?

`SEND_CHECKS` run in the transaction that commits the attempt. So a halt, a withdrawn approval or a
limit that was acknowledged before it, on any replica, is obeyed. The first check to object decides.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

from effectgate_journal.model.holds import RETRY_BUDGET_SPENT, as_active
from effectgate_journal.model.operation import Demand, Operation, Reason, Step, Stop, Wait
from effectgate_journal.model.scopes import NO_LABELS, Labelling
from effectgate_journal.model.states import State
from effectgate_journal.rules import (
    breaker,
    bursts,
    follow_ups,
    objections,
    pace,
    post_restore,
    resending,
)
from effectgate_journal.rules.retries import step_failed
from effectgate_journal.rules.view import JournalView

_OBSTACLES = {
    "resource_busy": "another unsettled operation holds its resource",
    "slots_busy": "every slot of its service is in use",
    "tenant_slots_busy": "every slot of its service that its tenant may use is in use",
}


class First(Enum):
    """Work that must be done before the attempt, where there is nothing to wait for."""

    FINISH_EARLIER_WORK = auto()
    STOP_PREDECESSORS = auto()
    MAKE_PRE_READS = auto()


Verdict: TypeAlias = Wait | Stop | First | None


@dataclass(frozen=True, slots=True)
class Intent:
    """The attempt that `authority.authorize` has just allowed."""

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
    labels: Labelling = NO_LABELS
    """The proposer's scope gets them in the transaction that commits the attempt."""
    why_approval: tuple[Reason, ...] = ()
    demand: Demand | None = None
    """What its pre-reads call for. It is counted in `approvals_required`."""


class Send:
    """One attempt at an operation's open step, with the approvals that it needs and has."""

    def __init__(self, journal: JournalView, op: Operation, step: Step, intent: Intent) -> None:
        self.operation, self.step, self.intent = op, step, intent
        self.is_retry = any(not each.withheld for each in step.attempts)
        self.may_repeat_forgotten = post_restore.needs_approval(
            journal, op, step, intent.lookup_finds, intent.names_its_operation
        )
        least = max(least_approvals(op), int(self.may_repeat_forgotten))
        self.approvals_required = max(intent.approvals_required, least)
        self.approvers = tuple(
            each.approver.subject
            for each in op.valid_approvals(journal.now)
            if each.approver.subject in intent.approvers
            and not journal.revocation(each.approver, op)
            and not op.is_news(intent.demand)
        )


def operation_is_ready(journal: JournalView, send: Send) -> Verdict:
    """An earlier stop holds here: a cancellation, a rejection or the target's final refusal."""
    op = send.operation
    is_busy = send.step.in_flight or op.ending or op.stop or op.handoff or op.finding
    return First.FINISH_EARLIER_WORK if is_busy else None


def resend_is_safe(journal: JournalView, send: Send) -> Verdict:
    is_safe = resending.may_send(send.step, journal.now, send.intent.timeout_ms)
    return None if is_safe else First.FINISH_EARLIER_WORK


def is_not_superseded(journal: JournalView, send: Send) -> Verdict:
    """A follow-up stops it before that one's first send, but a restore may have forgotten both."""
    later = follow_ups.unsettled_follow_ups(journal, send.operation)
    if send.operation.released or any(each.may_have_effect for each in later):
        return follow_ups.superseded("a repeat or a compensation")
    return None


def task_has_budget(journal: JournalView, send: Send) -> Verdict:
    task = journal.task(send.operation.task_id) if send.operation.task_id else None
    if task is None or follow_ups.is_exempt_from_budget(journal, send.operation):
        return None
    if task.cancelled:
        return Stop(State.CANCELLED, (task.cancelled,))
    lack = task.lacks_for_attempt(journal.now_ms)
    return step_failed(lack.code, lack.message) if lack else None


def new_evidence_is_reviewed(journal: JournalView, send: Send) -> Verdict:
    task_id = send.operation.task_id
    return objections.wait_for_review(journal.task(task_id), send.operation) if task_id else None


def journal_is_not_quarantined(journal: JournalView, send: Send) -> Verdict:
    quarantine = journal.quarantine() if send.operation.kind == "mutation" else None
    return Wait("blocked", (quarantine.as_reason,)) if quarantine else None


def has_its_approvals(journal: JournalView, send: Send) -> Verdict:
    if len(send.approvers) >= send.approvals_required:
        return None
    cause = post_restore.cause(journal) if send.may_repeat_forgotten else ""
    return approval_wait(
        len(send.approvers), send.approvals_required, cause, send.intent.why_approval
    )


def is_not_halted(journal: JournalView, send: Send) -> Verdict:
    halt = journal.halt_on(send.operation)
    return Wait("blocked", (halt.as_reason,)) if halt else None


def breaker_is_closed(journal: JournalView, send: Send) -> Verdict:
    op, traffic = send.operation, journal.traffic(send.operation.service)
    is_held = op.kind == "mutation" and traffic.holds(op.tenant)
    return breaker.wait(op.service) if is_held and not breaker.is_trial(traffic, op) else None


def slot_and_resource_are_free(journal: JournalView, send: Send) -> Verdict:
    op = send.operation
    if op.kind == "read" or op.holds_resource:
        return None
    code = journal.cache.holds[op.service].obstacle(as_active(op), journal.limits(op.service))
    return Wait("queue", (Reason(code, _OBSTACLES[code]),)) if code else None


def predecessors_are_stopped(journal: JournalView, send: Send) -> Verdict:
    sending = follow_ups.predecessors_to_stop(journal, send.operation)
    return First.STOP_PREDECESSORS if sending else None


def predecessors_cannot_land(journal: JournalView, send: Send) -> Verdict:
    """An operator can close an operation, but cannot call its request back."""
    op, skew = send.operation, journal.cache.skew
    for earlier in reversed(follow_ups.predecessors(journal, op)):
        step = earlier.open_step
        if op.compensates:
            until_ms = 0 if op.forced else resending.may_land_until_ms(earlier, skew)
        else:
            until_ms = resending.running_until_ms(step, skew) if step else 0
        if (step and step.in_flight) or earlier.finding or journal.now_ms < until_ms:
            message = f"the last request of {earlier.id} may still be running"
            return Wait("predecessor", (Reason("predecessor_live", message),))
    return None


def has_its_turn_after_a_restore(journal: JournalView, send: Send) -> Verdict:
    return post_restore.wait_for_a_turn(journal, send.operation)


def compensation_is_still_right(journal: JournalView, send: Send) -> Verdict:
    """What was true when a compensation was admitted may be true no longer."""
    op = send.operation
    original = journal.find(op.compensates) if op.compensates else None
    if original is None or op.may_have_effect:
        return None
    if original.ended_with_nothing:
        message = f"operation {original.id} turned out to have applied nothing"
        return Stop(State.CANCELLED, (Reason("nothing_to_undo", message),))
    overtaken = None if op.forced else follow_ups.overtaken(journal, op, original)
    return Stop(State.FAILED, (overtaken,)) if overtaken else None


def fits_the_retry_budget(journal: JournalView, send: Send) -> Verdict:
    op = send.operation
    if not send.is_retry or op.kind == "read":
        return None
    would_jump = op.turn_ms is None and journal.cache.holds[op.service].needing_retry_budget
    if not would_jump and journal.spare_retries(op.service) != 0:
        return None
    message = f"service {op.service} has used its retry budget, so this retry waits its turn"
    return Wait("queue", (Reason(RETRY_BUDGET_SPENT, message),))


def keeps_to_the_pace(journal: JournalView, send: Send) -> Verdict:
    op = send.operation
    if op.kind == "read":
        return None
    traffic, limits = journal.traffic(op.service), journal.limits(op.service)
    is_time = pace.may_send(traffic, limits, op, journal.now_ms)
    return None if is_time else pace.wait(op.service, limits)


def is_not_late_in_a_burst(journal: JournalView, send: Send) -> Verdict:
    op = send.operation
    return bursts.wait(op.service) if bursts.must_wait(journal, op) else None


def pre_reads_are_made(journal: JournalView, send: Send) -> Verdict:
    return First.MAKE_PRE_READS if send.intent.target is None else None


def forgotten_send_was_looked_for(journal: JournalView, send: Send) -> Verdict:
    finds = send.intent.lookup_finds
    return post_restore.wait_for_lookup(journal, send.operation, send.step, finds)


SEND_CHECKS: tuple[Callable[[JournalView, Send], Verdict], ...] = (
    operation_is_ready,
    resend_is_safe,
    is_not_superseded,
    task_has_budget,
    new_evidence_is_reviewed,
    journal_is_not_quarantined,
    has_its_approvals,
    is_not_halted,
    breaker_is_closed,
    slot_and_resource_are_free,
    predecessors_are_stopped,
    predecessors_cannot_land,
    has_its_turn_after_a_restore,
    compensation_is_still_right,
    fits_the_retry_budget,
    keeps_to_the_pace,
    is_not_late_in_a_burst,
    pre_reads_are_made,
    forgotten_send_was_looked_for,
)


def least_approvals(operation: Operation) -> int:
    """The approvals that an operation needs whatever the policy says.

    It takes one to repeat an unsettled operation, to go on after a rejection, to make a call that
    a person has decided against, and to get around evidence that nobody has reviewed.
    """
    repeats_unsettled = operation.repeat_of is not None and operation.hold_group is not None
    objection = operation.objection
    is_opposed = objection is not None and (objection.kind == "evidence" or objection.same_call)
    return int(repeats_unsettled or operation.rejected or is_opposed)


def approval_wait(
    have: int, required: int, restore_cause: str = "", why: tuple[Reason, ...] = ()
) -> Wait:
    message = f"it needs {required} approval{'s' * (required != 1)} and has {have}"
    if restore_cause:
        message += f". Since {restore_cause}, this call may have been sent before"
    return Wait("approval", (Reason("approval_required", message), *why))
