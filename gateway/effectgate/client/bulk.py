"""Previews and takes a bulk action of any size, in as many requests as it needs."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, TypeAlias

from effectgate.actions import BULK_ACTIONS, MOST_IN_BULK
from effectgate.client.errors import NoAnswer, Refused
from effectgate.client.exchange import NOT_A_GATEWAY, Pause, Plan, Request, exchange
from effectgate.wire import BulkResult, BulkResults, Preview

BulkProgress: TypeAlias = Callable[[list[BulkResult]], object]

MOST_PREVIEWED = 10_000
_LONGEST_REQUEST_S = 30
_MOST_IDLE_REQUESTS = 3
_IDLE_PAUSE_S = 1


def _path(action: str) -> str:
    if action not in BULK_ACTIONS:
        raise ValueError(f"`{action}` is not a bulk action; those are {', '.join(BULK_ACTIONS)}")
    return f"/v1/bulk/{action}"


def preview(
    action: str, filters: Mapping[str, Any], cursor: str | None, limit: int
) -> Plan[Preview]:
    """Return up to `limit` operations as one page, whose cursor continues after the last."""
    items, skipped = list[Any](), Counter[str]()
    while True:
        query = {**filters, "limit": min(limit - len(items), MOST_IN_BULK)}
        query |= {} if cursor is None else {"cursor": cursor}
        page = yield from exchange(Request("GET", _path(action), query=query, changes_nothing=True))
        if "skipped" not in page:
            raise NoAnswer(NOT_A_GATEWAY, may_have_arrived=False)
        items += page["items"]
        skipped.update(page["skipped"])
        cursor = page["next_cursor"]
        if cursor is None or len(items) >= limit:
            whole: Preview = page | {"items": items, "skipped": dict(skipped)}
            return whole


def perform(
    action: str,
    operations: Iterable[Mapping[str, Any]],
    fields: Mapping[str, Any],
    on_progress: BulkProgress | None,
) -> Plan[BulkResults]:
    """Return a result for every operation, and send again those that the gateway did not try.

    Once anything may have been done, a failed request is reported in the results and not raised.
    """
    path, left = _path(action), {each["id"]: each["fingerprint"] for each in operations}
    results = {id: _without_answer(id, "not_tried", "it was not sent") for id in left}
    idle = 0
    while left and idle < _MOST_IDLE_REQUESTS:
        if idle:
            yield Pause(_IDLE_PAUSE_S)
        ids = list(left)[:MOST_IN_BULK]
        body = {**fields, "operations": [{"id": id, "fingerprint": left[id]} for id in ids]}
        try:
            reply = yield from exchange(Request("POST", path, body, wait_s=_LONGEST_REQUEST_S))
            if "counts" not in reply:
                raise NoAnswer(NOT_A_GATEWAY, may_have_arrived=True)
            answered: list[BulkResult] = reply["items"]
            has_worked = any(each["result"] not in ("not_tried", "unknown") for each in answered)
            idle = 0 if has_worked else idle + 1
        except (NoAnswer, Refused) as error:
            is_unsure = isinstance(error, NoAnswer) and error.may_have_arrived
            if len(left) == len(results) and not is_unsure:
                raise
            answered = [
                _without_answer(id, "unknown" if is_unsure else "not_tried", str(error))
                for id in ids
            ]
            idle = _MOST_IDLE_REQUESTS
        results |= {each["id"]: each for each in answered}
        final = [each for each in answered if each["result"] != "not_tried"]
        for each in final:
            del left[each["id"]]
        if on_progress:
            on_progress(final)
    items = list(results.values())
    return {"items": items, "counts": dict(Counter(each["result"] for each in items))}


def _without_answer(id: str, result: Literal["unknown", "not_tried"], detail: str) -> BulkResult:
    return {"id": id, "result": result, "state": None, "code": None, "detail": detail}
