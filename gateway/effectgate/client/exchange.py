"""Makes a request, or one for each page of a list, and retries where that is safe.

Nothing here does I/O. A plan is a generator that yields requests and pauses and is sent the result
of each, so the blocking and the asynchronous client share the same logic.
"""

import random
import sys
from collections.abc import Generator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar, cast

import httpx2

from effectgate.client.errors import NoAnswer, Refused
from effectgate.wire import Page, Problem

NOT_A_GATEWAY = "the reply is not an effectgate gateway's"

T = TypeVar("T")

TRIES = 5
_PAGE_ITEMS = 100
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
    """How long the gateway may wait for an outcome before it answers."""
    changes_nothing: bool = False


@dataclass(frozen=True, slots=True)
class Pause:
    seconds: float


Plan: TypeAlias = Generator[Request | Pause, httpx2.Response | httpx2.RequestError | None, T]


def exchange(request: Request) -> Plan[Any]:
    """Return the body of the gateway's answer. Raises `Refused` or `NoAnswer`.

    A request that may have arrived is sent again only if it has a key or changes nothing.
    """
    may_have_arrived, cause = False, ""
    for tried in range(TRIES):
        if tried:
            yield Pause(_FIRST_PAUSE_S * 2 ** (tried - 1) * random.uniform(0.5, 1))
        reply = yield request
        if isinstance(reply, httpx2.Response):
            try:
                if isinstance(answer := _answer(reply), dict):
                    return answer
                cause = answer
            except Refused as refusal:
                if not may_have_arrived:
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
        may_have_arrived = not request.changes_nothing
        if not worth_retrying or (may_have_arrived and request.key is None):
            break
    raise NoAnswer(cause, may_have_arrived, request.key)


def _answer(reply: httpx2.Response) -> dict[str, Any] | str:
    """Return the answer, or the reason why this reply is not one. Raises `Refused`."""
    body: Any = None
    with suppress(ValueError, RecursionError):
        body = reply.json()
    if isinstance(body, dict):
        if reply.is_success or (reply.status_code in _CARRY_AN_OPERATION and "state" in body):
            return body
        if "code" in body and "detail" in body:
            refusal = Refused(cast(Problem, body))
            # The journal may have made a commit whose acknowledgement it then failed to deliver.
            if reply.status_code == 500 or refusal.code == "journal_unavailable":
                return str(refusal)
            raise refusal
    return f"the reply (HTTP {reply.status_code}) is not an effectgate gateway's"


def pages(path: str, filters: Mapping[str, Any], cursor: str | None, limit: int) -> Plan[Page[Any]]:
    """Return up to `limit` items as one page, whose cursor continues after the last of them."""
    items: list[Any] = []
    while len(items) < limit:
        query = {**filters, "limit": min(limit - len(items), _PAGE_ITEMS)}
        if cursor is not None:
            query["cursor"] = cursor
        page = yield from exchange(Request("GET", path, query=query, changes_nothing=True))
        if "items" not in page:
            raise NoAnswer(NOT_A_GATEWAY, may_have_arrived=False)
        items += page["items"]
        asked, cursor = cursor, page["next_cursor"]
        if cursor in (None, asked):  # The event feed has no end, and stays where it is.
            break
    return {"items": items, "next_cursor": cursor}


def every_item(path: str) -> Plan[list[Any]]:
    page = yield from pages(path, {}, None, sys.maxsize)
    return page["items"]
