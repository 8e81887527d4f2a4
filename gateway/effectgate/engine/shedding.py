"""Refusing a caller who floods a full service at once, so that the service's own work goes on."""

import asyncio

from effectgate.engine import access
from effectgate.identity import Principal
from effectgate.runtime.runtime import Runtime
from effectgate_journal.errors import Refused

_NOT_LOOKED_AT = (
    "the service is full, and this caller is refused so often that the call was not looked at. "
    "An earlier try may still have taken effect. Send the same request again later"
)


async def shed_flood(runtime: Runtime, caller: Principal, tool_name: str) -> None:
    """Raises `Refused`, or returns without waiting. Judging a call costs half of running it."""
    tool = runtime.setup.config.tools.get(tool_name)
    if (
        not runtime.load.refusals.is_flooding(caller, runtime.now_ms())
        or not tool
        or tool.plan.kind == "read"
    ):
        return
    free = runtime.journal.free_places(tool.plan.service)
    if free is None or free > runtime.load.admitting:
        return
    refusal = Refused("queue_full", _NOT_LOOKED_AT, retry_after_ms=1000)
    await access.journal_refusal(runtime, caller, refusal, tool=tool_name)
    # Each answer brings the next request. A few to a turn of the loop keep its turns short.
    async with runtime.load.shedding:
        await asyncio.sleep(0)
    raise refusal
