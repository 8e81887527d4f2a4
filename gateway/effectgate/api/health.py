"""What a supervisor asks. These need no credential, and tell nothing about any operation."""

from fastapi import APIRouter, Request, Response

from effectgate.api.answers import answer
from effectgate.runtime.runtime import Runtime, Stage
from effectgate.wire import Health
from effectgate_journal.commands.command import Ping
from effectgate_journal.errors import JournalUnavailable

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
    if runtime.stage is not Stage.RUNNING:
        return _health(runtime, "stopping")
    try:
        await runtime.commit(Ping())
    except JournalUnavailable:
        return _health(runtime, "journal_unavailable")
    return _health(runtime, "ok" if runtime.lease.held(runtime.now()) else "journal_unavailable")
