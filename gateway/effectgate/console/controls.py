"""The overview, and halting from it."""

from collections import Counter

from fastapi import APIRouter, Response

from effectgate.api.bodies import HaltOrder
from effectgate.console.context import ConsoleRoute, RequestContext, Visiting, filled, go_to
from effectgate.console.operations import listed
from effectgate.interface import controls
from effectgate.views import listing
from effectgate_journal.errors import JournalUnavailable, Refused
from effectgate_journal.reads import Filter, Need

router = APIRouter(route_class=ConsoleRoute)

_SHOWN_OF_A_KIND = 10
"""Of each kind of need, so that a long line of approvals cannot hide a handoff."""
_TASKS_SHOWN = 5
_RECENT_SHOWN = 6
_SERVICES_SHOWN = 12


@router.get("")
@router.get("/")
async def overview(context: Visiting) -> Response:
    return await _overview(context)


async def _overview(context: RequestContext, refusal: Refused | None = None) -> Response:
    runtime, caller = context.runtime, context.caller
    try:
        services = await controls.services(runtime, caller)
    except JournalUnavailable:  # this read waits behind any backlog, and a halt does not
        services = None
    busiest = sorted(services or (), key=lambda each: -len(each["holding"]) - len(each["waiting"]))
    recent = await listing.operations(runtime, caller, Filter(), None, _RECENT_SHOWN)
    oldest = _oldest_of_each_kind(await context.needs())
    exhausted = {"tenant": None, "state": "exhausted"}
    return await context.page(
        "overview",
        refusal,
        stuck=[(need, await listed(context, need)) for need in oldest],
        spent_tasks=await listing.tasks(runtime, caller, exhausted, None, _TASKS_SHOWN),
        limits_known=services is not None,
        services=busiest[:_SERVICES_SHOWN],
        service_names=[each["name"] for each in busiest],
        recent=recent["items"],
    )


def _oldest_of_each_kind(needs: list[Need]) -> list[Need]:
    oldest, counts = [], Counter[str]()
    for need in needs:
        counts[need.kind] += 1
        if counts[need.kind] <= _SHOWN_OF_A_KIND:
            oldest.append(need)
    return oldest


@router.post("")
async def halt(context: Visiting) -> Response:
    try:
        order = filled(HaltOrder, context.form)
        made = await controls.halt(context.runtime, context.caller, **order.model_dump())
    except Refused as refusal:
        return await _overview(context, refusal)
    return await context.page("halted", halt=made)


@router.post("/halts/{id}/lift")
async def lift_halt(context: Visiting, id: str) -> Response:
    await controls.unhalt(context.runtime, context.caller, id)
    return go_to("/console")
