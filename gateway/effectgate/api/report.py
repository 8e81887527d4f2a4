"""The route for the report of how a period's work has gone."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query, Response

from effectgate import wire
from effectgate.api.answers import answer
from effectgate.api.bodies import Name
from effectgate.api.context import Context
from effectgate.api.openapi import described
from effectgate.api.paging import Tenant
from effectgate.api.task_bodies import unix_ms
from effectgate.durations import parse_duration_ms
from effectgate.strict_json import malformed
from effectgate.views import report

router = APIRouter(prefix="/v1", tags=["report"])

Moment = Annotated[str, Query(description="A time with its zone, or a duration ago such as `7d`.")]


@router.get("/report", **described(wire.Report, "forbidden"))
async def get_report(
    context: Context,
    since: Moment = "7d",
    until: Moment = "0s",
    service: Name | None = None,
    tenant: Tenant = None,
) -> Response:
    """For approvers, operators and auditors: how the work that began in a period has gone."""
    now_ms = context.now_ms() + 1
    period = report.Period(_moment_ms("since", since, now_ms), _moment_ms("until", until, now_ms))
    if period.since_ms > period.until_ms:
        raise malformed("since: must not be after `until`")
    return answer(await context.report(period, tenant, service))


def _moment_ms(name: str, text: str, now_ms: int) -> int:
    with suppress(ValueError):
        return max(now_ms - parse_duration_ms(text), 0)
    try:
        return unix_ms(text)
    except ValueError as error:
        raise malformed(f"{name}: {error}, or a duration such as 7d") from None
