"""How the work of a period has gone."""

from typing import Literal, TypeAlias, get_args

from fastapi import APIRouter, Response

from effectgate.console.visit import ConsoleRoute, Visiting
from effectgate.durations import parse_duration_ms
from effectgate.engine import report

router = APIRouter(route_class=ConsoleRoute)

_Since: TypeAlias = Literal["1h", "24h", "7d", "30d"]


@router.get("/report")
async def show_report(visit: Visiting, since: _Since = "7d") -> Response:
    now_ms = visit.core.now_ms() + 1
    period = report.Period(now_ms - parse_duration_ms(since), now_ms)
    made = await report.report(visit.core, visit.caller, period, None, None)
    return await visit.page("report", report=made, since=since, periods=get_args(_Since))
