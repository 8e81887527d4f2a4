"""The overview, and halting from it."""

from collections import Counter

from fastapi import APIRouter, Response

from effectgate.api.bodies import HaltOrder
from effectgate.console.operations import listed
from effectgate.console.visit import ConsoleRoute, Visit, Visiting, filled, go_to
from effectgate.engine import controls, listing
from effectgate_journal.attention import Need
from effectgate_journal.errors import JournalUnavailable, Refused
from effectgate_journal.queries import Filter

router = APIRouter(route_class=ConsoleRoute)

_SHOWN_OF_A_KIND = 10
"""Of each kind of need, so that a long line of approvals cannot hide a handoff."""
_TASKS_SHOWN = 5
_RECENT_SHOWN = 6
_SERVICES_SHOWN = 12


@router.get("")
@router.get("/")
async def overview(visit: Visiting) -> Response:
    return await _overview(visit)


async def _overview(visit: Visit, refusal: Refused | None = None) -> Response:
    core, caller = visit.core, visit.caller
    try:
        services = await controls.services(core, caller)
    except JournalUnavailable:  # this read waits behind any backlog, and a halt does not
        services = None
    busiest = sorted(services or (), key=lambda each: -len(each["holding"]) - len(each["waiting"]))
    recent = await listing.operations(core, caller, Filter(), None, _RECENT_SHOWN)
    oldest = _oldest_of_each_kind(await visit.needs())
    exhausted = {"tenant": None, "state": "exhausted"}
    return await visit.page(
        "overview",
        refusal,
        stuck=[(need, await listed(visit, need)) for need in oldest],
        spent_tasks=await listing.tasks(core, caller, exhausted, None, _TASKS_SHOWN),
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
async def halt(visit: Visiting) -> Response:
    try:
        order = filled(HaltOrder, visit.form)
        made = await controls.halt(visit.core, visit.caller, **order.model_dump())
    except Refused as refusal:
        return await _overview(visit, refusal)
    return await visit.page("halted", halt=made)


@router.post("/halts/{id}/lift")
async def lift_halt(visit: Visiting, id: str) -> Response:
    await controls.unhalt(visit.core, visit.caller, id)
    return go_to("/console")
