"""Follows an operation until it succeeds, fails, or the caller's time is up."""

import math
import re
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from effectgate.client.errors import Denied, Failed, NoAnswer, Refused, Unsettled
from effectgate.client.exchange import NOT_A_GATEWAY, Pause, Plan, Request, exchange
from effectgate.wire import Operation

Progress: TypeAlias = Callable[[Operation], object]

DEFAULT_WAIT_S = 25
_BETWEEN_LOOKS_S = 0.25


def path_of(collection: str, name: str) -> str:
    """Return an item's path. Raises ValueError for an id that would lead to another route."""
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,200}", name):
        raise ValueError(f"`{name[:200]}` is not an id")
    return f"/v1/{collection}/{name}"


def look_at(operation_id: str) -> Request:
    return Request("GET", path_of("operations", operation_id), changes_nothing=True)


def settle(request: Request, wait_s: float | None, on_progress: Progress | None) -> Plan[Operation]:
    """Make a request that answers with an operation, and return that once it is a success.

    With no `wait_s`, it gives up after the default wait, or as soon as a person is needed.
    """
    deadline_s = time.monotonic() + (DEFAULT_WAIT_S if wait_s is None else wait_s)

    def with_wait(each: Request) -> Request:
        # A long poll reports no progress, so a caller that wants progress gets short ones.
        left_s = max(deadline_s - time.monotonic(), 0)
        return replace(each, wait_s=math.ceil(min(left_s, 1 if on_progress else DEFAULT_WAIT_S)))

    operation: Operation = yield from exchange(with_wait(request))
    if "state" not in operation:
        raise NoAnswer(NOT_A_GATEWAY, not request.changes_nothing, request.key)
    while not _is_success(operation):
        if time.monotonic() >= deadline_s or (wait_s is None and _needs_a_person(operation)):
            raise Unsettled(operation)
        if on_progress:
            on_progress(operation)
        yield Pause(_BETWEEN_LOOKS_S * (4 if _needs_a_person(operation) else 1))
        try:
            latest = yield from exchange(with_wait(look_at(operation["id"])))
        except NoAnswer:
            continue  # The operation outlives a restart of the gateway, so the wait does too.
        except Refused as refusal:
            if refusal.problem["status"] == 503:
                continue
            raise Unsettled(operation) from refusal
        operation = latest | {"replayed": operation["replayed"]}
    return operation


def _is_success(operation: Operation) -> bool:
    """Whether a call would get 200 for this operation. Raises where it would get 403 or 424."""
    state = operation["state"]
    codes = [reason["code"] for reason in operation["reasons"]]
    if operation["terminal"] and "undone" in codes:
        raise Failed(operation)
    if state in ("outcome_verified", "answered"):
        return True
    if state == "closed_unverified" and "validation_none" in codes:
        return True
    if state == "denied":
        raise Denied(operation)
    if operation["terminal"] or state == "validation_failed":
        raise Failed(operation)
    return False


def _needs_a_person(operation: Operation) -> bool:
    return bool(operation["handoff"]) or operation["state"] in ("awaiting_approval", "blocked")
