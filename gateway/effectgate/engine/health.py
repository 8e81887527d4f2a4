"""What a reply says about its target's health, whatever it says about the call."""

from effectgate_adapters import Outcome, Reply
from effectgate_journal.model.operation import Fault


def fault_in(reply: Reply) -> Fault | None:
    """A refusal of one call, or an error about it, is no fault."""
    status = reply.http_status or 0
    if reply.outcome is Outcome.NOT_SENT:
        return "down"
    if reply.outcome is not Outcome.UNKNOWN and not reply.retryable:
        return None
    if status:
        is_failing = status == 408 or status >= 500
        return "down" if status == 503 else "failing" if is_failing else None
    is_silent = reply.response is None and not (reply.record or reply.is_error or reply.in_progress)
    return "failing" if is_silent or reply.retryable else None


def shows_health(reply: Reply) -> bool:
    """Whether the target answered about the call. Asking to be called later shows nothing."""
    return reply.response is not None and not reply.retryable and fault_in(reply) is None
