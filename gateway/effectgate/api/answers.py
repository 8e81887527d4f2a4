"""Writing replies: plain JSON, an operation under its outcome's status, or a problem."""

from collections.abc import Mapping, Sequence
from functools import partial

from fastapi import Response
from msgspec.json import encode

from effectgate.api.context import RequestContext, hang_up
from effectgate.views import statuses
from effectgate_journal.errors import Refused
from effectgate_journal.model.operation import Operation

DEFAULT_WAIT_S = 25


def answer(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(encode(value), status, headers, "application/json")


def whole_page(items: Sequence[object]) -> Response:
    return answer({"items": items, "next_cursor": None})


async def operation_answer(context: RequestContext, operation: Operation) -> Response:
    """200 in any state."""
    wait_s, gone = context.wait_s(0), partial(hang_up, context.request)
    return answer(context.shown(await context.wait(operation, wait_s, gone)))


async def outcome_answer(
    context: RequestContext, operation: Operation, replayed: bool = False, *, is_call: bool = False
) -> Response:
    """200 only if the call worked."""
    wait_s, gone = context.wait_s(DEFAULT_WAIT_S), partial(hang_up, context.request)
    wait = context.wait_for_call if is_call else context.wait
    operation = await wait(operation, wait_s, gone)
    status = statuses.status_of(operation)
    pending = {"Location": f"/v1/operations/{operation.id}", "Retry-After": "1"}
    shown = context.shown(operation, replayed=replayed)
    return answer(shown, status, pending if status == 202 else None)


def problem_answer(refusal: Refused, headers: Mapping[str, str] | None = None) -> Response:
    problem, headers = statuses.problem(refusal), dict(headers or {})
    if retry_after_s := statuses.retry_after_s(refusal):
        headers["Retry-After"] = str(retry_after_s)
    if refusal.code == "unauthenticated":
        headers["WWW-Authenticate"] = "Bearer"
    return Response(encode(problem), problem["status"], headers, "application/problem+json")
