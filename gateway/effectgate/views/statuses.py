"""Maps each outcome and refusal to an HTTP status. REST, MCP and the console all use these."""

from http import HTTPStatus
from math import ceil
from typing import cast

from effectgate import wire
from effectgate_journal.errors import Fenced, JournalUnavailable, Refused
from effectgate_journal.model.operation import Operation
from effectgate_journal.model.states import State
from effectgate_journal.rules.duplicates import PossibleDuplicate

PROBLEMS = {
    "malformed_request": 400,
    "unauthenticated": 401,
    "forbidden": 403,
    "unknown_tool": 404,
    "not_found": 404,
    "method_not_allowed": 405,
    "effect_conflict": 409,
    "possible_duplicate": 409,
    "manifest_mismatch": 409,
    "wrong_state": 409,
    "key_expired": 410,
    "too_large": 413,
    "invalid_arguments": 422,
    "idempotency_key_reused": 422,
    "limit_exceeded": 429,
    "budget_exhausted": 429,
    "queue_full": 429,
    "internal_error": 500,
    "halted": 503,
    "quarantined": 503,
    "policy_unavailable": 503,
    "journal_unavailable": 503,
}

REFUSALS = (Refused, JournalUnavailable, Fenced)
"""The exceptions with which the engine turns a request down."""


def status_of(operation: Operation) -> int:
    """The status is 200 only if the caller may act as if the call had worked."""
    state, ending = operation.state, operation.ending
    if operation.succeeded:
        return 200
    if state is State.DENIED:
        return 403
    return 424 if ending or state is State.VALIDATION_FAILED else 202


def as_refusal(error: Exception) -> Refused:
    """Turn one of `REFUSALS` into the refusal that the caller is shown."""
    if isinstance(error, Refused):
        return error
    if isinstance(error, JournalUnavailable) and error.operation_id:
        message = (
            f"the journal is unavailable: {error}. The request may have been recorded, as "
            f"operation {error.operation_id}. Check that operation first, because sending the "
            "request again could make a second call"
        )
        return Refused("journal_unavailable", message, operation_id=error.operation_id)
    if isinstance(error, JournalUnavailable) and error.maybe_committed:
        fate = "The request may have been recorded. Send exactly the same request again to find out"
    else:
        fate = "This request changed nothing"
    message = f"the journal is unavailable: {error}. {fate}"
    return Refused("journal_unavailable", message, retry_after_ms=1000)


def problem(refusal: Refused) -> wire.Problem:
    status = PROBLEMS[refusal.code]
    shown: wire.Problem = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "code": refusal.code,
        "detail": str(refusal),
    }
    if refusal.operation_id:
        shown["operation_id"] = refusal.operation_id
    if refusal.refusal_id:
        shown["refusal_id"] = refusal.refusal_id
    if isinstance(refusal, PossibleDuplicate) and refusal.resource_changed:
        shown["resource_changed"] = True
    return cast(wire.Problem, {**shown, **refusal.details})


def retry_after_s(refusal: Refused) -> int | None:
    return None if refusal.retry_after_ms is None else max(ceil(refusal.retry_after_ms / 1000), 1)
