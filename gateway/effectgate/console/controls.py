"""The pages about the gateway as a whole: the overview, halting from it, and the report."""

from collections import Counter
from typing import Literal, TypeAlias, get_args

from fastapi import APIRouter, Response

from effectgate.api.bodies import HaltOrder
from effectgate.console.context import ConsoleRoute, Context, RequestContext, filled, go_to
from effectgate.console.operations import listed
from effectgate.console.rendering import page
from effectgate.durations import parse_duration_ms
from effectgate.views import report, service_text
from effectgate.views.filters import Filter
from effectgate_journal.errors import JournalUnavailable, Refused
from effectgate_journal.reads import Need

router = APIRouter(route_class=ConsoleRoute)

_SHOWN_OF_A_KIND = 10
"""Of each kind of need, so that a long line of approvals cannot hide a handoff."""
_TASKS_SHOWN = 5
_RECENT_SHOWN = 6
_SERVICES_SHOWN = 12
_Since: TypeAlias = Literal["1h", "24h", "7d", "30d"]


@router.get("")
@router.get("/")
async def overview(context: Context) -> Response:
    return await _overview(context)


async def _overview(context: RequestContext, refusal: Refused | None = None) -> Response:
    try:
        services = await context.services()
    except JournalUnavailable:  # this read waits behind any backlog, and a halt does not
        services = None
    busiest = sorted(services or (), key=lambda each: -len(each["holding"]) - len(each["waiting"]))
    recent = await context.operations(Filter(), None, _RECENT_SHOWN)
    oldest = _oldest_of_each_kind(await context.waiting())
    exhausted = {"tenant": None, "state": "exhausted"}
    return await context.page(
        "overview",
        refusal,
        stuck=[(need, await listed(context, need)) for need in oldest],
        spent_tasks=await context.tasks_page(exhausted, None, _TASKS_SHOWN),
        limits_known=services is not None,
        services=busiest[:_SERVICES_SHOWN],
        troubled=[each for each in busiest if service_text.outage(each)],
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
async def halt(context: Context) -> Response:
    try:
        made = await context.halt(**dict(filled(HaltOrder, context.form)))
    except Refused as refusal:
        return await _overview(context, refusal)
    try:
        return await context.page("halted", halt=made)
    except JournalUnavailable:  # the halt stands, although the rest of the page cannot be read
        return page("halted", halt=made, me=context.caller, frame="frame.html")


@router.post("/halts/{id}/lift")
async def lift_halt(context: Context, id: str) -> Response:
    await context.unhalt(id)
    return go_to("/console")


@router.get("/report")
async def show_report(context: Context, since: _Since = "7d") -> Response:
    now_ms = context.now_ms() + 1
    period = report.Period(now_ms - parse_duration_ms(since), now_ms)
    made = await context.report(period, None, None)
    return await context.page("report", report=made, since=since, periods=get_args(_Since))
