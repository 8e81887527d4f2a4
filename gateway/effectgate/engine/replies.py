"""What a target's reply proves about an attempt, and whether another may follow it."""

from dataclasses import dataclass, replace
from random import Random

from effectgate import config
from effectgate.config.errors import OverLimit
from effectgate.engine.reading import default_result
from effectgate_adapters import Json, Outcome, Reply
from effectgate_journal.model.operation import Attempt, Operation, Reason, Step, Stop
from effectgate_journal.model.states import State

_LONGEST_QUOTE = 500
_LONGEST_PAUSE_MS = 30 * 24 * 3_600_000


@dataclass(frozen=True, slots=True)
class Judged:
    reply: Reply
    result: Json = None
    expression_failed: bool = False


def judge(reply: Reply, planned: config.Step, target: str, scope: config.Scope) -> Judged:
    """Apply the step's own conditions to what the adapter reported."""
    if reply.response is None:
        return Judged(reply)
    scope = {**scope, "response": reply.response}
    try:
        if _proves(planned.rejected_when(target), scope):
            return Judged(replace(reply, outcome=Outcome.REJECTED))
        if reply.outcome is not Outcome.APPLIED:
            return Judged(reply)
        if planned.applied_when is None or planned.applied_when.holds(scope):
            if planned.result is None:
                return Judged(reply, default_result(reply.response))
            return Judged(reply, planned.result.value(scope))
        doubt, failed = "`applied_when` does not hold", False
    except config.ExpressionError as error:
        if reply.outcome is not Outcome.APPLIED:
            return Judged(reply)
        doubt, failed = str(error), True
    unknown = replace(reply, outcome=Outcome.UNKNOWN, detail=f"{reply.detail}, but {doubt}")
    return Judged(unknown, expression_failed=failed)


def _proves(condition: config.Condition | None, scope: config.Scope) -> bool:
    try:
        return condition is not None and condition.holds(scope)
    except OverLimit:
        raise
    except config.ExpressionError:
        return False


def is_over(reply: Reply) -> bool:
    """Whether the target has finished with the request.

    A 5xx above 500 may come from a proxy that gave up on it, and a 202 says that it goes on.
    """
    if reply.is_error or reply.response is None:
        return reply.is_error
    status = reply.response.get("status")
    return not (isinstance(status, int) and (status > 500 or status in (202, 408, 499)))


def target_words(attempt: Attempt) -> str:
    """What the target said of an error, in short."""
    match attempt.record:
        case {"content": [*blocks]}:
            said = " ".join(str(each.get("text", "")) for each in blocks if isinstance(each, dict))
        case {"stderr": str(stderr), "stdout": str(stdout)}:
            said = stderr or stdout
        case {"text": str(said)}:
            pass
        case _:
            said = ""
    said = " ".join(said[: _LONGEST_QUOTE * 4].split())[:_LONGEST_QUOTE]
    return f"{attempt.detail}: {said}" if said and said not in attempt.detail else attempt.detail


def stop_after(judged: Judged, operation: Operation, detail: str) -> Stop | None:
    """The end of this step's sends, after a reply that trying again cannot change."""
    reply = judged.reply
    refused = reply.outcome is Outcome.REJECTED and not reply.retryable
    if operation.kind == "read" and reply.outcome is Outcome.UNKNOWN:
        status = reply.response.get("status", 0) if reply.response else None
        refused = reply.is_error or (status is not None and status < 500 and status != 408)
    if not refused:
        return None
    reason = Reason("rejected_by_target", f"the target refused it: {detail}")
    if judged.expression_failed:
        reason = Reason("expression_failed", f"the target answered {detail}")
    return Stop(State.FAILED, (reason,), this_step_only=True)


def pause_ms(reply: Reply, step: Step, retry: config.Retry, random: Random) -> int:
    """Full-jitter backoff, on top of whatever the target asked for."""
    if reply.outcome is Outcome.APPLIED:
        return 0
    doublings = min(max(len(step.counted) - 1, 0), 32)
    backoff_ms = random.randint(0, min(retry.backoff_ms << doublings, retry.max_backoff_ms))
    return round(min((reply.retry_after_s or 0) * 1000, _LONGEST_PAUSE_MS)) + backoff_ms
