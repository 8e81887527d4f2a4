"""Decides what a target's reply proves about an attempt, and whether to try again."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from random import Random

from effectgate import config
from effectgate.config.errors import OverLimit
from effectgate.engine.reading import default_result
from effectgate.payloads.redaction import Kept, kept, redaction
from effectgate_adapters import Json, Outcome, Reply
from effectgate_journal.model.encryption import DataKey
from effectgate_journal.model.operation import Attempt, Operation, Step, Stop
from effectgate_journal.rules.retries import step_failed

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
        if _proves(planned.retry_when, scope):
            return Judged(replace(reply, outcome=Outcome.REJECTED, retryable=True))
        if _proves(planned.rejected_when(target), scope):
            return Judged(replace(reply, outcome=Outcome.REJECTED))
        if reply.outcome is not Outcome.APPLIED:
            return Judged(reply)
        if planned.applied_when is None or planned.applied_when.holds(scope):
            if planned.result is None:
                return Judged(reply, default_result(reply.response))
            return Judged(reply, planned.result.value(scope))
        why, failed = "`applied_when` does not hold", False
    except config.ExpressionError as error:
        if reply.outcome is not Outcome.APPLIED:
            return Judged(reply)
        why, failed = str(error), True
    unknown = replace(reply, outcome=Outcome.UNKNOWN, detail=f"{reply.detail}, but {why}")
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

    In HTTP, a 408, a 499 or a status above 500 may come from a proxy that stopped waiting, and a
    202 says that the work goes on.
    """
    status = reply.http_status or 0
    may_go_on = reply.response is None or status > 500 or status in (202, 408, 499)
    return not reply.in_progress and (reply.is_error or not may_go_on)


def target_words(attempt: Attempt) -> str:
    """The attempt's detail, followed by the start of the target's own error message."""
    match attempt.record:
        case {"content": [*blocks]}:
            texts = (str(each.get("text", "")) for each in blocks if isinstance(each, dict))
            said = " ".join(text for text in texts if text != attempt.detail)
        case {"stderr": str(stderr), "stdout": str(stdout)}:
            said = stderr or stdout
        case {"text": str(said)}:
            pass
        case _:
            said = ""
    said = " ".join(said[: _LONGEST_QUOTE * 4].split())[:_LONGEST_QUOTE]
    return f"{attempt.detail}: {said}" if said and said not in attempt.detail else attempt.detail


def stop_after(judged: Judged, operation: Operation, detail: str) -> Stop | None:
    """Stop the step if trying again cannot change this reply."""
    reply = judged.reply
    refused = reply.outcome is Outcome.REJECTED and not reply.retryable
    if operation.kind == "read" and reply.outcome is Outcome.UNKNOWN:
        status = reply.http_status or 0
        refused = reply.is_error or (bool(reply.response) and status < 500 and status != 408)
    if not refused:
        return None
    if judged.expression_failed:
        return step_failed("expression_failed", f"the target answered {detail}")
    return step_failed("rejected_by_target", f"the target refused it: {detail}")


def pause_ms(reply: Reply, step: Step, retry: config.Retry, random: Random) -> int:
    """Full-jitter backoff, on top of whatever the target asked for."""
    if reply.outcome is Outcome.APPLIED:
        return 0
    doublings = min(max(step.attempts_used - 1, 0), 32)
    backoff_ms = random.randint(0, min(retry.backoff_ms << doublings, retry.max_backoff_ms))
    return round(min((reply.retry_after_s or 0) * 1000, _LONGEST_PAUSE_MS)) + backoff_ms


def kept_result(
    key: DataKey, op: Operation, plan: config.Plan, hide: Callable[[Json], Json], result: Json
) -> Kept:
    """A step's result as the journal keeps it, whether a reply, a lookup or an operator gave it."""
    shown = redaction(None, op, key)[1](hide(result)) if op.encrypted_arguments else hide(result)
    return kept(result, shown, key, needed=plan.uses_results or op.undoable)
