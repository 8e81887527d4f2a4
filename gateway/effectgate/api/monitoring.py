"""The routes for monitoring: health checks, which need no token, metrics and the report."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from effectgate import wire
from effectgate.api.answers import answer
from effectgate.api.bodies import Name, unix_ms
from effectgate.api.context import Context
from effectgate.api.openapi import described
from effectgate.api.queries import Tenant
from effectgate.durations import parse_duration_ms
from effectgate.interface.controls import readiness
from effectgate.runtime.runtime import Runtime
from effectgate.strict_json import malformed
from effectgate.views import report

router = APIRouter(tags=["health"])
report_router = APIRouter(prefix="/v1", tags=["report"])

Moment = Annotated[str, Query(description="A time with its zone, or a duration ago such as `7d`.")]


def _health(runtime: Runtime, status: str = "ok") -> Response:
    health = {"status": status, "reload_failed": runtime.reload_failed}
    return answer(health, 200 if status == "ok" else 503)


@router.get("/healthz", responses={200: {"model": wire.Health}})
async def alive(request: Request) -> Response:
    """The process answers. `reload_failed` means that an older configuration is still in force."""
    return _health(request.app.state.runtime)


@router.get("/readyz", responses={200: {"model": wire.Health}, 503: {"model": wire.Health}})
async def ready(request: Request) -> Response:
    """It can write to the journal. The policy is left out, so that a halt can always get in."""
    runtime: Runtime = request.app.state.runtime
    return _health(runtime, await readiness(runtime))


@router.get("/metrics", include_in_schema=False)
async def metrics(context: Context) -> Response:
    return Response(await context.metrics(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@report_router.get("/report", **described(wire.Report, "forbidden"))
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
