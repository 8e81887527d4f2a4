"""Choosing what an operation does next, from the operation, its plan and the time.

It is a pure function. It only schedules: whether a send is allowed is for `rules` to say.
"""

from dataclasses import dataclass
from enum import Enum, auto
from typing import TypeAlias

from msgspec.structs import replace

from effectgate import config
from effectgate.durations import format_duration
from effectgate.engine.replies import target_words
from effectgate_journal.commands.handoffs import partially_applied
from effectgate_journal.model import events
from effectgate_journal.model.operation import (
    NO_SKEW,
    Finding,
    Moment,
    Operation,
    Reason,
    Skew,
    Step,
    Validation,
)
from effectgate_journal.rules import pace, resending, retries

_FIRST_LOOKUP_PAUSE_MS = 100
_LONGEST_LOOKUP_PAUSE_MS = 10_000
_BLIND_LOOKUP_PAUSE_MS = 500
_PAUSE_AFTER_A_HANDOFF_MS = 1000, 15_000
_LOOKUPS_AFTER_AN_ERROR = 3
"""Lookups made where "not found" can never be proof, in case the target is slow to show it."""
_WAITED_TOO_LONG = "it has waited to be sent again for as long as its `expires_after`"


class Do(Enum):
    DISPATCH = auto()
    SEND = auto()
    LOOK_UP = auto()
    PROBE = auto()


@dataclass(frozen=True, slots=True)
class Sleep:
    """Do nothing until that time, or until the operation changes."""

    until_ms: int | None = None


Action: TypeAlias = (
    Do
    | Sleep
    | events.Stopped
    | events.HandedOff
    | events.Closed
    | events.RuledOut
    | events.Resolved
)


@dataclass(frozen=True, slots=True)
class Circumstances:
    now_ms: int
    expires_ms: int | None = None
    """When it is cancelled, if it has had no effect by then."""
    moved_target: str | None = None
    wait_may_be_over: bool = False
    skew: Skew = NO_SKEW
    next_lookup_ms: int = 0
    """Its turn in the queue of operations whose lookups keep failing."""
    looked_ms: int | None = None
    """When it last looked in vain after its handoff. The journal does not record that."""


def next_action(operation: Operation, plan: config.Plan, given: Circumstances) -> Action:
    step = operation.open_step
    if step and step.in_flight:
        return Do.SEND
    if step and operation.finding:
        return _after_a_finding(operation, operation.finding, plan, given)
    if operation.handoff:
        return _after_a_handoff(operation, operation.handoff.at_ms, given)
    if step and step.unknown_attempts and operation.hinted_read:
        return _closed(step)
    if given.moved_target and operation.may_have_effect:
        return _target_changed(given.moved_target)
    if step is None:
        return _while_validating(operation.validation, plan.validation, given)
    if step.unknown_attempts and operation.kind == "mutation":
        return _after_an_unknown_outcome(operation, step, plan, given)
    return _before_a_send(operation, step, plan.retry, given)


def _target_changed(target: str) -> events.HandedOff:
    message = (
        f"target {target} is gone or has another address or account, "
        "so it cannot tell what became of this operation"
    )
    return events.HandedOff(Reason("target_changed", message))


def _after_a_handoff(operation: Operation, handed_off_ms: int, given: Circumstances) -> Action:
    """It keeps looking, ever more slowly, if all that it lacks is a lookup or a probe."""
    if not operation.keeps_looking:
        return Sleep()
    if given.moved_target:
        return _target_changed(given.moved_target)
    last_ms, (shortest_ms, longest_ms) = given.looked_ms or handed_off_ms, _PAUSE_AFTER_A_HANDOFF_MS
    pause_ms = min(max((last_ms - handed_off_ms) // 4, shortest_ms), longest_ms)
    due_ms = max(last_ms + pause_ms if last_ms <= given.now_ms else 0, given.next_lookup_ms)
    if given.now_ms < due_ms:
        return Sleep(due_ms)
    return Do.LOOK_UP if operation.open_step else Do.PROBE


def _after_a_finding(
    operation: Operation, finding: Finding, plan: config.Plan, given: Circumstances
) -> Action:
    """An operator's `not_applied` waits for one more lookup, which can overrule it."""
    can_look = plan.steps[operation.open_index].reconcile and not given.moved_target
    if can_look and not finding.checked:
        return Do.LOOK_UP
    return events.Resolved(finding.by, "not_applied", finding.evidence, forced=finding.forced)


def _before_a_send(
    operation: Operation, step: Step, retry: config.Retry, given: Circumstances
) -> Action:
    """For a step whose earlier attempts, if any, certainly had no effect."""
    if operation.stop:
        return partially_applied(step)
    deadline_ms = retries.deadline_ms(step, retry) if step.tried else None
    expires_ms = None if operation.may_have_effect else given.expires_ms
    stop = retries.has_attempts_left(step, retry, given.now_ms, format_duration)
    if stop := stop or retries.has_not_expired(
        operation, expires_ms, given.now_ms, format_duration
    ):
        return events.Stopped(stop)
    stale_ms = _stale_ms(operation, step, given)
    if stale_ms is not None and given.now_ms >= stale_ms:
        return events.Stopped(retries.step_failed("retries_exhausted", _WAITED_TOO_LONG))
    if given.now_ms < step.not_before_ms:
        return _sleep(step.not_before_ms, expires_ms)
    if operation.wait and operation.wait.on == "lookup":
        if given.moved_target:
            return Do.DISPATCH  # to be denied: another account's answer would prove nothing
        due_ms = step.last_lookup.ended_ms + _BLIND_LOOKUP_PAUSE_MS if step.last_lookup else 0
        return Do.LOOK_UP if given.now_ms >= due_ms else Sleep(due_ms)
    return _dispatch(operation, given) or _sleep(deadline_ms, expires_ms, stale_ms)


def _stale_ms(operation: Operation, step: Step, given: Circumstances) -> int | None:
    """When a wait that stops the deadline has lasted too long. Some budgets never allow a retry."""
    if step.paused_since_ms is None or given.expires_ms is None:
        return None
    return step.paused_since_ms + given.expires_ms - operation.created_ms


def _after_an_unknown_outcome(
    operation: Operation, step: Step, plan: config.Plan, given: Circumstances
) -> Action:
    planned, now_ms = plan.steps[operation.open_index], given.now_ms
    last = step.last_lookup
    if planned.reconcile and (last is None or step.lookups == 0):
        return Do.LOOK_UP
    if all(
        each.errored and each.target in planned.closes_on_error for each in step.unknown_attempts
    ):
        return _after_an_error(step, plan.retry, given)
    at = Moment(max(now_ms, step.not_before_ms), given.skew)
    safe = resending.may_send(step, at, planned.timeout_ms)
    stale_ms = _stale_ms(operation, step, given)
    is_stale = stale_ms is not None and now_ms >= stale_ms
    if is_stale or not safe:  # then it no longer waits to be sent, so its deadline runs
        step = replace(step, paused_since_ms=None)
    deadline_ms = retries.deadline_ms(step, plan.retry)
    spent = retries.exhaustion(step, plan.retry, now_ms, format_duration)
    spent = _WAITED_TOO_LONG if is_stale else spent
    if step.looked_again and given.expires_ms is not None and now_ms >= given.expires_ms:
        spent = spent or "it is past its `expires_after`"
    will_resend = safe and not spent and not operation.stop
    if will_resend and plan.before and not operation.open_index and resending.proven_absent(step):
        return events.RuledOut()  # nothing has applied, so its pre-reads must hold again
    if will_resend and now_ms >= step.not_before_ms and (action := _dispatch(operation, given)):
        return action
    if step.looked_again and not will_resend and resending.proven_absent(step):
        message = f"a lookup shows that it had no effect, and {spent}"
        stop = None if operation.stop else retries.step_failed("retries_exhausted", message)
        return events.RuledOut(stop)
    resend_ms = step.not_before_ms if will_resend and now_ms < step.not_before_ms else None

    if (due_ms := _paced_lookup_ms(step, deadline_ms, given)) is not None:
        return Do.LOOK_UP if now_ms >= due_ms else _sleep(due_ms, resend_ms)
    if will_resend:
        unsafe_ms = resending.window_closes_ms(step, given.skew, planned.timeout_ms)
        is_ahead = unsafe_ms is not None and unsafe_ms > now_ms
        return _sleep(deadline_ms, resend_ms, stale_ms, unsafe_ms if is_ahead else None)
    unreachable = last is not None and last.unreachable
    has_failed = unreachable or step.attempts[-1].fault is not None
    reason = _give_up(operation, step, spent if safe else None)
    return events.HandedOff(reason, unreachable, "possible" if has_failed else None)


def _paced_lookup_ms(step: Step, deadline_ms: int, given: Circumstances) -> int | None:
    due_ms = _next_lookup_ms(step, deadline_ms, given.skew)
    return None if due_ms is None else max(due_ms, min(given.next_lookup_ms, deadline_ms))


def _next_lookup_ms(step: Step, deadline_ms: int, skew: Skew) -> int | None:
    last = step.last_lookup
    if last is None or last.began_ms >= deadline_ms or resending.proven_absent(step):
        return None
    pause_ms = min(_FIRST_LOOKUP_PAUSE_MS << min(step.lookups - 1, 20), _LONGEST_LOOKUP_PAUSE_MS)
    due_ms = min(skew.earliest(last.ended_ms, last.skew) + pause_ms, deadline_ms)
    proof_ms = resending.absence_counts_from_ms(step, last.skew)
    if proof_ms is not None and last.began_ms < proof_ms:
        return min(due_ms, resending.absence_counts_from_ms(step, skew) or due_ms)
    return due_ms


def _after_an_error(step: Step, retry: config.Retry, given: Circumstances) -> Action:
    """`on_error: close`. The request is over and is not sent again. A lookup decides if it can."""
    if resending.proven_absent(step):
        message = f"{_error(step)}, and a lookup shows that it had no effect"
        return events.RuledOut(retries.step_failed("target_error", message))
    is_hopeless = step.absent_after_ms is None and step.lookup_answered
    due_ms = _paced_lookup_ms(step, retries.deadline_ms(step, retry), given)
    if due_ms is None or (is_hopeless and step.lookups >= _LOOKUPS_AFTER_AN_ERROR):
        return _closed(step)
    return Do.LOOK_UP if given.now_ms >= due_ms else Sleep(due_ms)


def _closed(step: Step) -> events.Closed:
    last = step.unknown_attempts[-1]
    if last.errored:
        return events.Closed(Reason("target_error", _error(step)))
    return events.Closed(Reason("outcome_unknown", f"it got no usable answer ({last.detail})"))


def _error(step: Step) -> str:
    return f"the target answered with an error ({target_words(step.unknown_attempts[-1])})"


def _give_up(operation: Operation, step: Step, spent: str | None) -> Reason:
    unknown = f"step {step.name} may or may not have applied"
    if later := [
        each.name for each in operation.steps if each.unknown_attempts and each.name != step.name
    ]:
        unknown += f" (a finding of not_applied must also be true of {', '.join(later)})"
    if operation.stop:
        cause = operation.stop.reasons[0]
        code = cause.code if cause.code.endswith("budget_exhausted") else "outcome_unknown"
        return Reason(code, f"{unknown}, and it is not sent again: {cause.message}")
    if spent:
        return Reason("retries_exhausted", f"{unknown}, and {spent}")
    looked = "no lookup found it before the deadline" if step.last_lookup else "it has no lookup"
    return Reason("outcome_unknown", f"{unknown}: {looked}, and sending it again is not safe")


def _while_validating(
    run: Validation | None, plan: config.Validation | None, given: Circumstances
) -> Action:
    if run is None or plan is None or run.rounds == 0:
        return Do.PROBE
    since_ms = run.passing_since_ms
    end_ms = run.started_ms + plan.within_ms if since_ms is None else since_ms + plan.hold_for_ms
    due_ms = min(given.skew.earliest(run.last_round_ms, run.skew) + plan.interval_ms, end_ms)
    return Do.PROBE if given.now_ms >= due_ms else Sleep(due_ms)


def _dispatch(operation: Operation, given: Circumstances) -> Action | None:
    """None while there is no cause to ask again. A queued operation waits to be given a turn."""
    if operation.wait and (operation.wait.on == "queue" or not given.wait_may_be_over):
        return None
    is_early = 0 < (operation.turn_ms or 0) - given.now_ms <= 2 * pace.HORIZON_MS
    return Sleep(operation.turn_ms) if is_early else Do.DISPATCH


def _sleep(*times_ms: int | None) -> Sleep:
    times = (each for each in times_ms if each is not None and each < retries.NEVER_MS)
    return Sleep(min(times, default=None))
