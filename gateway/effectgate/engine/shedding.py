"""Spending little on calls that cannot succeed: a flood at a full service, or one with no grant."""

import asyncio

from effectgate.config import Tool
from effectgate.config.expressions.confinement import CPU_S
from effectgate.engine import access
from effectgate.engine.decisions import policy_required
from effectgate.engine.policy_input import listing_input
from effectgate.identity import Principal
from effectgate.runtime.pacing import LARGE_BYTES
from effectgate.runtime.runtime import Runtime
from effectgate.runtime.setup import Setup
from effectgate_journal.errors import Refused

_UNGRANTED_CPU_S = 0.1
"""A small call with no grant is still checked, so that it is recorded as a denied operation."""
_NOT_LOOKED_AT = (
    "the service is full, and this caller is refused so often that the call was not looked at. "
    "An earlier try may still have taken effect. Send the same request again later"
)


async def shed_flood(runtime: Runtime, caller: Principal, tool_name: str) -> None:
    """Raises `Refused`, or returns without waiting. Judging a call costs half of running it."""
    tool = runtime.setup.config.tools.get(tool_name)
    is_flooding = runtime.load.refusals.is_flooding(caller, runtime.now_ms())
    if not is_flooding or not tool or tool.plan.kind == "read":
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


async def effort_for(
    runtime: Runtime, setup: Setup, caller: Principal, tool: Tool, size_bytes: int
) -> float:
    """The processor time that a costly check of this call may take. Raises `Refused`."""
    if not setup.policy.needs_grant:  # only the whole call can tell
        return CPU_S
    with policy_required():
        listed = await setup.policy.decide(listing_input(caller, tool, runtime.now_ms()))
    if listed.allow:
        return CPU_S
    if size_bytes < LARGE_BYTES and not runtime.load.refusals.is_flooding(caller, runtime.now_ms()):
        return _UNGRANTED_CPU_S
    raise Refused(
        "forbidden",
        f"{listed.reasons[0].message}. This call was not looked at further. "
        "An earlier try may still have taken effect",
    )
