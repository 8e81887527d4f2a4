"""The page that reports how a period's work has gone."""

from typing import Literal, TypeAlias, get_args

from fastapi import APIRouter, Response

from effectgate.console.context import ConsoleRoute, Context
from effectgate.durations import parse_duration_ms
from effectgate.views import report

router = APIRouter(route_class=ConsoleRoute)

_Since: TypeAlias = Literal["1h", "24h", "7d", "30d"]


@router.get("/report")
async def show_report(context: Context, since: _Since = "7d") -> Response:
    now_ms = context.now_ms() + 1
    period = report.Period(now_ms - parse_duration_ms(since), now_ms)
    made = await context.report(period, None, None)
    return await context.page("report", report=made, since=since, periods=get_args(_Since))
