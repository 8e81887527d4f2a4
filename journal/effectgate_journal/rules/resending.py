"""Whether a request that may have reached its target can still land, and can be sent again.

Resends, operators' findings and compensations all ask here. The engine plans with these rules, and
the transaction that commits a send or a finding applies them again. Each wait counts elapsed time:
it takes the skew that the clock has now, and gives a time as the clock reads under that skew.
"""

from effectgate_journal.model.operation import Attempt, Moment, Operation, Skew, Step
from effectgate_journal.model.states import State


def may_send(step: Step, now: Moment, timeout_ms: int) -> bool:
    """Whether one more send cannot cause a second effect, by the step's declared contract."""
    if not step.unknown_attempts or step.resend == "always":
        return True
    closes_ms = window_closes_ms(step, now.skew, timeout_ms)
    return (closes_ms is not None and now.ms < closes_ms) or proven_absent(step)


def window_closes_ms(step: Step, skew: Skew, timeout_ms: int) -> int | None:
    """From when a send could outlast `resend.within`. The step must have been sent."""
    if step.resend_within_ms is None:
        return None
    # A send that a restore forgot is listed last, and may have been the first.
    first_ms = min(skew.earliest(each.started_ms, each.skew) for each in step.attempts)
    return first_ms + step.resend_within_ms - timeout_ms


def absence_counts_from_ms(step: Step, skew: Skew) -> int | None:
    """The earliest start of a lookup whose "not there" is proof. None if no lookup's ever is."""
    unknown_attempts = step.unknown_attempts
    if step.absent_after_ms is None or not unknown_attempts:
        return None
    return max(_over_ms(each, skew) for each in unknown_attempts) + step.absent_after_ms


def proven_absent(step: Step) -> bool:
    lookup = step.last_lookup
    if lookup is None or lookup.finding != "absent":
        return False
    from_ms = absence_counts_from_ms(step, lookup.skew)
    return from_ms is not None and lookup.began_ms >= from_ms


def running_until_ms(step: Step, skew: Skew) -> int:
    """Until when the gateway would have waited for an unanswered request of this step."""
    return max((_over_ms(each, skew) for each in _open(step) if not each.answered), default=0)


def may_land_until_ms(operation: Operation, skew: Skew) -> int:
    """Until when a request of the operation may still take effect at its target."""
    return max(
        (
            _over_ms(each, skew) + (step.absent_after_ms or 0)
            for step in operation.steps
            for each in (*_open(step), *_only_accepted(operation, step))
            if not each.answered or (step.absent_after_ms is not None and not each.errored)
        ),
        default=0,
    )


def was_sent_after(later: Operation, earlier: Operation) -> bool:
    """Whether the one was first sent once the other had ended, and could no longer land."""
    attempts = later.steps[0].attempts
    if not attempts or earlier.settled_ms is None:
        return False
    sent_ms, skew = attempts[0].started_ms, attempts[0].skew
    if skew.forward_ms < earlier.skew.forward_ms or skew.back_ms < earlier.skew.back_ms:
        return False  # a skew only grows, so this one is the older
    settled_ms = skew.latest(earlier.settled_ms, earlier.skew)
    return sent_ms >= max(settled_ms, may_land_until_ms(earlier, skew))


def _open(step: Step) -> list[Attempt]:
    """The requests whose fate is not known."""
    attempts = step.attempts[step.ruled_out :]
    unknown = [each for each in attempts if each.outcome in (None, "unknown")]
    if not step.applied_by:
        return unknown
    # The effect that was seen is one request's. Only a target that takes each may take another.
    arrived = len(unknown) + (step.applied_by == "reply")
    return unknown if step.resend == "always" and arrived > 1 else []


def _only_accepted(operation: Operation, step: Step) -> list[Attempt]:
    """A 202 says that the work goes on. Only probes can show that it is over."""
    if operation.state is State.OUTCOME_VERIFIED or operation.reopened:
        return []
    return [each for each in step.attempts if each.outcome == "applied" and not each.answered]


def _over_ms(attempt: Attempt, skew: Skew) -> int:
    if attempt.errored and attempt.finished_ms is not None and attempt.skew == skew:
        return attempt.finished_ms
    return skew.latest(attempt.deadline_ms, attempt.skew)
