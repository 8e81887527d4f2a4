"""Stage 2: has the step any attempts and time left?

These limits say how often a step may be tried. They never make a second try safe: `resending`
decides that. Attempts that fail in an outage are not counted, and nor is the time that a step waits
for a halt or in its service's queue.
"""

from collections.abc import Callable
from typing import Protocol, TypeAlias

from effectgate_journal.model.operation import Operation, Reason, Step, Stop
from effectgate_journal.model.states import State

FormatDuration: TypeAlias = Callable[[int], str]

NEVER_MS = 2**62


class RetryLimits(Protocol):
    @property
    def attempts(self) -> int: ...
    @property
    def deadline_ms(self) -> int: ...


def has_attempts_left(
    step: Step, limits: RetryLimits, now_ms: int, written: FormatDuration
) -> Stop | None:
    if spent := step.tried and exhaustion(step, limits, now_ms, written):
        return step_failed(
            "retries_exhausted", f"{spent}. The last attempt: {step.tried[-1].detail}"
        )
    return None


def has_not_expired(
    operation: Operation, expires_ms: int | None, now_ms: int, written: FormatDuration
) -> Stop | None:
    """`expires_ms` is None once the operation may have had an effect."""
    if expires_ms is None or now_ms < expires_ms:
        return None
    message = f"it could not be sent within {written(expires_ms - operation.created_ms)}"
    return Stop(State.CANCELLED, (Reason("expired", message),))


def exhaustion(step: Step, limits: RetryLimits, now_ms: int, written: FormatDuration) -> str | None:
    """Which limit allows no further attempt, in words."""
    if step.attempts_used >= limits.attempts:
        return f"its attempts ({limits.attempts}) are used up"
    if max(now_ms, step.not_before_ms) >= deadline_ms(step, limits):
        return f"its deadline ({written(limits.deadline_ms)}) allows no further attempt"
    return None


def deadline_ms(step: Step, limits: RetryLimits) -> int:
    if step.paused_since_ms is not None:
        return NEVER_MS
    return step.began_ms + limits.deadline_ms + step.credit_ms


def step_failed(code: str, message: str) -> Stop:
    """The open step is tried no more. The stop lapses if the step turns out to have applied."""
    return Stop(State.FAILED, (Reason(code, message),), this_step_only=True)
