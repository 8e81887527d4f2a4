"""One request and its answer, with the retries that are safe.

Nothing here does I/O. A plan is a generator that yields requests and pauses and is sent what came
of each, so the blocking and the asynchronous client run the very same logic.
"""

import random
from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

import httpx2

from effectgate.client.errors import NoAnswer, Refused

T = TypeVar("T")

TRIES = 5
_FIRST_PAUSE_S = 0.2
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)
_CARRY_AN_OPERATION = (403, 424)


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    path: str
    body: Mapping[str, Any] | None = None
    query: Mapping[str, Any] = field(default_factory=dict)
    key: str | None = None
    wait_s: int | None = None
    """How long the gateway may hold its answer back."""
    changes_nothing: bool = False


@dataclass(frozen=True, slots=True)
class Pause:
    seconds: float


@dataclass(frozen=True, slots=True)
class Answer:
    status: int
    body: Any


Plan: TypeAlias = Generator[Request | Pause, httpx2.Response | httpx2.RequestError | None, T]


def exchange(request: Request) -> Plan[Answer]:
    """Raises `Refused` or `NoAnswer`.

    A request that may have arrived is sent again only if it has a key or changes nothing.
    """
    in_doubt, cause = False, ""
    for tried in range(TRIES):
        if tried:
            yield Pause(_FIRST_PAUSE_S * 2 ** (tried - 1) * random.uniform(0.5, 1))
        reply = yield request
        if isinstance(reply, httpx2.Response):
            try:
                if answer := _answer(reply):
                    return answer
                cause = _not_an_answer(reply)
            except Refused as refusal:
                if not in_doubt:
                    raise
                # That a later try was refused says nothing about the earlier one.
                cause = f"{cause}, and asking again gave {refusal}"
                break
            worth_retrying = reply.is_server_error
        else:
            cause = f"no answer from the gateway: {str(reply) or type(reply).__name__}"
            if isinstance(reply, _NEVER_SENT):
                continue
            worth_retrying = True
        in_doubt = not request.changes_nothing
        if not worth_retrying or (in_doubt and request.key is None):
            break
    raise NoAnswer(cause, in_doubt, request.key)


def _answer(reply: httpx2.Response) -> Answer | None:
    body = _json_object(reply)
    if body is None:
        return None
    if reply.is_success or (reply.status_code in _CARRY_AN_OPERATION and "state" in body):
        return Answer(reply.status_code, body)
    # The journal may have made a commit whose acknowledgement it then failed to deliver.
    if _is_problem(body) and reply.status_code != 500 and body["code"] != "journal_unavailable":
        raise Refused(body)
    return None


def _not_an_answer(reply: httpx2.Response) -> str:
    if (body := _json_object(reply)) and _is_problem(body):
        return str(Refused(body))
    return f"the reply (HTTP {reply.status_code}) is not an effectgate gateway's"


def _is_problem(body: Mapping[str, Any]) -> bool:
    return "code" in body and "detail" in body


def _json_object(reply: httpx2.Response) -> Any:
    try:
        body = reply.json()
    except (ValueError, RecursionError):
        return None
    return body if isinstance(body, dict) else None
