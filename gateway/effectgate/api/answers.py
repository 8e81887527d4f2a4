"""Writing replies: plain JSON or a problem."""

from collections.abc import Mapping, Sequence

from fastapi import Response
from msgspec.json import encode

from effectgate.views import statuses
from effectgate_journal.errors import Refused


def answer(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(encode(value), status, headers, "application/json")


def whole_page(items: Sequence[object]) -> Response:
    return answer({"items": items, "next_cursor": None})


def problem_answer(refusal: Refused, headers: Mapping[str, str] | None = None) -> Response:
    problem, headers = statuses.problem(refusal), dict(headers or {})
    if retry_after_s := statuses.retry_after_s(refusal):
        headers["Retry-After"] = str(retry_after_s)
    if refusal.code == "unauthenticated":
        headers.setdefault("WWW-Authenticate", "Bearer")
    return Response(encode(problem), problem["status"], headers, "application/problem+json")
