"""Limiting the work that is done for a caller who has no grant for a tool.

Such a call cannot succeed. A small one is still checked, and recorded as a denied operation.
"""

from effectgate.config import Tool
from effectgate.config.expressions.confinement import CPU_S
from effectgate.engine.decisions import policy_required
from effectgate.engine.policy_input import listing_input
from effectgate.identity import Principal
from effectgate.runtime.pacing import LARGE_BYTES
from effectgate.runtime.runtime import Runtime
from effectgate.runtime.setup import Setup
from effectgate_journal.errors import Refused

_CPU_S = 0.1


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
        return _CPU_S
    raise Refused(
        "forbidden",
        f"{listed.reasons[0].message}. This call was not looked at further. "
        "An earlier try may still have taken effect",
    )
