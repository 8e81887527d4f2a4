"""Takes one operator action on each operation of a preview, and reports every result.

Each operation goes through the same function as the single action, in a command of its own, so a
halt can come between any two. Nothing is kept between requests. An action that worked changes the
operation's fingerprint or has nothing more to do, which makes a repeated request harmless.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

from effectgate import wire
from effectgate.actions import Action
from effectgate.engine import operator_actions
from effectgate.identity import Principal
from effectgate.runtime.load import BULK_AT_ONCE
from effectgate.runtime.runtime import Runtime, Stage
from effectgate.views import statuses
from effectgate_journal.commands.fingerprints import Changed
from effectgate_journal.errors import JournalUnavailable, Refused
from effectgate_journal.model.operation import Operation
from effectgate_journal.model.states import State

log = logging.getLogger(__name__)

STARTING_S = 4.0
"""No operation is begun later than this, which leaves a finding time to wait for its lookup."""
LONGEST_S = 30.0
_LONGEST_DETAIL = 1000


async def perform(
    runtime: Runtime,
    caller: Principal,
    action: Action,
    fingerprints: Mapping[str, str],
    fields: Mapping[str, Any],
) -> wire.BulkResults:
    """`fingerprints` has each operation's by its id. They are begun in that order."""
    loop, waiting = asyncio.get_running_loop(), iter(fingerprints.items())
    last_start_s = loop.time() + STARTING_S
    no_time = "the request ended before its turn"
    results = {id: _result(id, "not_tried", detail=no_time) for id in fingerprints}

    async def work() -> None:
        for id, fingerprint in waiting:
            async with runtime.load.bulk_places.own():
                if loop.time() > last_start_s or runtime.stage is not Stage.RUNNING:
                    return
                results[id] = _result(id, "unknown", detail="it did not finish in time")
                results[id] = await _perform_one(runtime, caller, action, id, fingerprint, fields)

    with suppress(TimeoutError):
        async with asyncio.timeout(LONGEST_S), asyncio.TaskGroup() as workers:
            for _ in range(min(BULK_AT_ONCE, len(results))):
                workers.create_task(work())
    items = list(results.values())
    return {"items": items, "counts": dict(Counter(each["result"] for each in items))}


async def _perform_one(
    runtime: Runtime,
    caller: Principal,
    action: Action,
    id: str,
    fingerprint: str,
    fields: Mapping[str, Any],
) -> wire.BulkResult:
    handler = getattr(operator_actions, action.handler)
    try:
        operation: Operation = await handler(runtime, caller, id, fingerprint=fingerprint, **fields)
    except Changed as change:
        return _result(id, "changed", change.state, change.code, str(change))
    except Refused as refusal:
        return _result(id, "refused", None, refusal.code, str(refusal))
    except statuses.REFUSALS as error:
        is_unsure = isinstance(error, JournalUnavailable) and error.maybe_committed
        outage = statuses.as_refusal(error)
        return _result(id, "unknown" if is_unsure else "not_tried", None, outage.code, str(outage))
    except Exception:  # the other results must still reach the caller
        log.exception("a bulk %s had a fault", action.name)
        return _result(id, "unknown", None, "internal_error", "the gateway had a fault")
    pending = "a finding waits for one more lookup" if operation.finding else None
    return _result(id, "done", operation.state, detail=pending)


def _result(
    id: str,
    result: Literal["done", "changed", "refused", "unknown", "not_tried"],
    state: State | None = None,
    code: str | None = None,
    detail: str | None = None,
) -> wire.BulkResult:
    return {
        "id": id,
        "result": result,
        "state": state.value if state else None,
        "code": code,
        "detail": detail and detail[:_LONGEST_DETAIL],
    }
