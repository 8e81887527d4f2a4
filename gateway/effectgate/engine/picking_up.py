"""Finds the calls whose answers a caller has missed.

A mutation is found again by `rules.duplicates`. A read is found here, and `rules.picking_up` then
decides whether its answer will still do.
"""

from effectgate.config import Tool
from effectgate.engine import access
from effectgate.identity import Principal
from effectgate.runtime.runtime import Runtime
from effectgate.runtime.setup import Setup
from effectgate_journal import reads
from effectgate_journal.model.operation import Operation

_LATEST_CALLS = 100
_MOST_LISTED = 20


async def left_read(runtime: Runtime, setup: Setup, tool: Tool, draft: Operation) -> str | None:
    """The same read, if its caller left it and no mutation has reached its target since."""
    if not draft.only_reads:
        return None
    await runtime.left_reads.let_caller_leave(draft)
    if (left := runtime.left_reads.take(draft)) is None:
        return None
    sent = await runtime.journal.read.tools_sent_since(left.number)
    if sent is None:
        return None
    for name, tenant, subject in sent:
        is_own = (tenant, subject) == (draft.tenant, draft.proposer.subject)
        if _may_change(setup.config.tools.get(name), tool, is_own):
            return None
    return left.id


def _may_change(other: Tool | None, read: Tool, is_own: bool) -> bool:
    """Two targets may lead to the same data, and a caller must always see its own changes."""
    if other is None:  # it has been removed since
        return True
    if other.plan.kind == "read" or other.plan.hinted_read:
        return False
    shares_a_target = not set(other.plan.targets).isdisjoint(read.plan.targets)
    return is_own or shares_a_target or other.plan.service == read.plan.service


async def unheard(runtime: Runtime, caller: Principal) -> list[Operation]:
    """The caller's latest calls that are unfinished or whose answer it missed, newest first."""
    found: dict[str, Operation] = {}
    for unresolved, limit in (True, _MOST_LISTED), (None, _LATEST_CALLS):
        wanted = reads.Filter(
            caller.tenant, caller.subject, task_id=caller.task_id, unresolved=unresolved
        )
        for each in (await runtime.journal.read.operations(wanted, None, limit)).items:
            found[each.id] = each
    theirs = (each for each in found.values() if access.is_own_call(caller, each))
    missed = (each for each in theirs if each.answer_owed or not each.ending)
    return sorted(missed, key=lambda each: -each.number)[:_MOST_LISTED]
