"""Lists the operations, tasks, events and tools that a caller may see."""

import asyncio
from collections.abc import Mapping

from msgspec.json import encode

from effectgate import wire
from effectgate.config import Tool
from effectgate.engine import access, waiting
from effectgate.engine.conversation import serving
from effectgate.engine.decisions import policy_required
from effectgate.engine.policy_input import listing_input
from effectgate.identity import Principal
from effectgate.runtime.runtime import Runtime
from effectgate.tasks.masking import shown_events
from effectgate.views import documents, event_documents, task_documents
from effectgate.views.filters import Filter, matching
from effectgate_adapters import ToolsUnavailable
from effectgate_journal import reads

_MOST_READS_PER_PAGE = 8
_ENOUGH_SHOWN_BYTES = 256 * 2**10


async def operations(
    runtime: Runtime, caller: Principal, wanted: Filter, cursor: int | None, limit: int
) -> wire.Page[wire.Operation]:
    """List operations, newest first. An agent sees only its own."""
    found, next_cursor = await matching(runtime, caller, wanted, cursor, limit)
    await waiting.note_as_told(runtime, caller, found)
    return {
        "items": [documents.operation(runtime, each, caller) for each in found],
        "next_cursor": next_cursor,
    }


async def tasks(
    runtime: Runtime,
    caller: Principal,
    wanted: Mapping[str, str | None],
    cursor: int | None,
    limit: int,
) -> wire.Page[wire.Task]:
    """List tasks, newest first. An agent sees only those it works on, so its page may be short."""
    wanted = {**wanted, "tenant": access.tenant_meant(caller, wanted["tenant"])}
    page = await runtime.journal.read.tasks(wanted, cursor, limit)
    shown = [each for each in page.items if access.may_see_task(caller, each)]
    return {
        "items": await task_documents.as_read(runtime, shown, caller),
        "next_cursor": str(page.items[-1].number) if page.has_more else None,
    }


async def events_of(
    runtime: Runtime, caller: Principal, operation_id: str, cursor: int | None, limit: int
) -> wire.Page[wire.Event]:
    """List one operation's events, oldest first."""
    operation = await access.find(runtime, caller, operation_id)
    page = await runtime.journal.read.events_of(operation.number, cursor or 0, limit)
    await waiting.note_as_told(runtime, caller, [operation])
    config, oversees = runtime.setup.config, access.oversees(caller)
    return {
        "items": [event_documents.event(config, each, operation, oversees) for each in page.items],
        "next_cursor": str(page.items[-1].seq) if page.has_more else None,
    }


async def feed(
    runtime: Runtime, caller: Principal, tenant: str | None, cursor: int | None, limit: int
) -> wire.Page[wire.Event]:
    """List all events in commit order. The cursor is never null, so that a reader can poll."""
    access.require_role(caller, "operator", "auditor")
    tenant, after = access.tenant_meant(caller, tenant), cursor or 0
    last, items, shown_bytes = await runtime.journal.read.last_seq(), list[wire.Event](), 0
    # A read ends early at a large operation, whose events are mostly small once they are shown.
    for _ in range(_MOST_READS_PER_PAGE):
        if after >= last or len(items) == limit or shown_bytes > _ENOUGH_SHOWN_BYTES:
            break
        found = await runtime.journal.read.feed(tenant, after, limit - len(items))
        if not found:
            after += reads.TENANT_STRIDE if after + reads.TENANT_STRIDE < last else 0
            break
        after = found[-1][0].seq
        stored = await shown_events(runtime, [each for each, _ in found])
        for each, (_, about) in zip(stored, found, strict=True):
            items.append(event_documents.event(runtime.setup.config, each, about, True))
            shown_bytes += len(encode(items[-1]))
    return {"items": items, "next_cursor": str(after)}


async def is_granted(runtime: Runtime, caller: Principal, tool: Tool) -> bool:
    """Whether the policy lets the caller use the tool at all, with whatever arguments."""
    await asyncio.sleep(0)  # an embedded policy never yields by itself
    asked = listing_input(caller, tool, runtime.now_ms())
    with policy_required():
        return (await runtime.setup.policy.decide(asked)).allow


async def tools(runtime: Runtime, caller: Principal) -> list[Tool]:
    """List the tools that the policy lets the caller use, except any that has drifted."""
    setup = runtime.setup
    listed = [tool for tool in setup.config.tools.values() if not tool.serves]
    allowed = [tool for tool in listed if await is_granted(runtime, caller, tool)]
    user = setup.users.find(caller.delegation)

    async def has_drifted(tool: Tool) -> bool:
        try:
            return await setup.drift.fault(tool.name, user) is not None
        except ToolsUnavailable:
            return False  # a client would remember the shorter list after the server is back

    with serving(caller.caller_name, caller.delegation):
        drifted = await asyncio.gather(*map(has_drifted, allowed))
    return [tool for tool, withheld in zip(allowed, drifted, strict=True) if not withheld]
