"""When a request that may have reached its target can be sent again.

The engine plans with these rules, and the transaction that commits an attempt applies them again.
"""

from effectgate_journal.operation import Step


def may_send(step: Step, now_ms: int, timeout_ms: int) -> bool:
    """Whether one more send cannot cause a second effect, by the step's declared contract."""
    doubts = step.doubts
    if not doubts or step.resend == "always":
        return True
    if step.resend_within_ms is not None:
        # A send that a restore forgot is listed last, and may have been the first.
        age_ms = now_ms - min(each.started_ms for each in step.attempts)
        if age_ms + timeout_ms < step.resend_within_ms:
            return True
    return proven_absent(step)


def absence_counts_from_ms(step: Step) -> int | None:
    """The earliest start of a lookup whose "not there" is proof. None if no lookup's ever is."""
    doubts = step.doubts
    if step.absent_after_ms is None or not doubts:
        return None
    return max(each.deadline_ms for each in doubts) + step.absent_after_ms


def proven_absent(step: Step) -> bool:
    from_ms = absence_counts_from_ms(step)
    lookup = step.last_lookup
    if from_ms is None or lookup is None:
        return False
    return lookup.finding == "absent" and lookup.began_ms >= from_ms


def live_until_ms(step: Step) -> int:
    """Until when an unanswered request of this step may still be running at the target."""
    unanswered = [each for each in step.doubts if not each.answered]
    if step.in_flight:
        unanswered.append(step.attempts[-1])
    return max((each.deadline_ms for each in unanswered), default=0)
