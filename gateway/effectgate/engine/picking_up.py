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
from effectgate_journal.rules.picking_up import is_same_read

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
    return None if _may_be_stale(setup, tool, draft, sent) else left.id


async def read_for_approval(
    runtime: Runtime, setup: Setup, tool: Tool, draft: Operation
) -> str | None:
    """The same read, if it was put to an approver and its caller has not heard how it ended.

    A person takes long, so it is looked for in the journal, and only later mutations outdate it.
    """
    subject, read = draft.proposer.subject, runtime.journal.read
    wanted = reads.Filter(draft.tenant, subject, tool=draft.tool, task_id=draft.task_id)
    for each in (await read.operations(wanted, None, _LATEST_CALLS)).items:
        if each.answer_owed and is_same_read(each, draft):
            sent = await read.tools_sent_since_attempt(each.number)
            return None if _may_be_stale(setup, tool, draft, sent) else each.id
    return None


def _may_be_stale(
    setup: Setup, tool: Tool, draft: Operation, sent: list[tuple[str, str, str]] | None
) -> bool:
    own, tools = (draft.tenant, draft.proposer.subject), setup.config.tools
    return sent is None or any(
        _may_change(tools.get(name), tool, (tenant, subject) == own)
        for name, tenant, subject in sent
    )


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
