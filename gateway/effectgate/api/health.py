"""The routes for monitoring. The health checks need no token, and show no operation."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from effectgate.api.answers import answer
from effectgate.api.context import Context
from effectgate.interface.controls import readiness
from effectgate.runtime.runtime import Runtime
from effectgate.wire import Health

router = APIRouter(tags=["health"])


def _health(runtime: Runtime, status: str = "ok") -> Response:
    health = {"status": status, "reload_failed": runtime.reload_failed}
    return answer(health, 200 if status == "ok" else 503)


@router.get("/healthz", responses={200: {"model": Health}})
async def alive(request: Request) -> Response:
    """The process answers. `reload_failed` means that an older configuration is still in force."""
    return _health(request.app.state.runtime)


@router.get("/readyz", responses={200: {"model": Health}, 503: {"model": Health}})
async def ready(request: Request) -> Response:
    """It can write to the journal. The policy is left out, so that a halt can always get in."""
    runtime: Runtime = request.app.state.runtime
    return _health(runtime, await readiness(runtime))


@router.get("/metrics", include_in_schema=False)
async def metrics(context: Context) -> Response:
    return Response(await context.metrics(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
