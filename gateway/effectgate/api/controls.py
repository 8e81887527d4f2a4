"""The routes for halts and limits, and for the journal's quarantine, pruning and receipts."""

from fastapi import APIRouter, Response

from effectgate import wire
from effectgate.api.answers import answer, whole_page
from effectgate.api.bodies import HaltOrder, PruneOrder, ReleaseOrder
from effectgate.api.context import Context
from effectgate.api.openapi import described
from effectgate.api.queries import ONE_PAGE

router = APIRouter(prefix="/v1", tags=["halts and limits"])
journal_router = APIRouter(prefix="/v1", tags=["journal"])

_REFUSALS = ("forbidden", "wrong_state", "halted")
_PRUNING = described(wire.Pruned, *_REFUSALS, "quarantined", body=PruneOrder)


@router.post("/halts", **described(wire.NewHalt, "forbidden", body=HaltOrder, creates="always"))
async def halt(context: Context) -> Response:
    """For operators: stop mutations. Once this answers, no new attempt commits on any replica.

    It works while the policy is down. Lookups and probes continue.
    """
    body = await context.body(HaltOrder)
    return answer(await context.halt(**dict(body)), 201)


@router.get("/halts", dependencies=ONE_PAGE, **described(wire.Page[wire.Halt]))
async def list_halts(context: Context) -> Response:
    """The halts in force that apply to the caller, in one page."""
    return whole_page(await context.halts())


@router.delete("/halts/{id}", **described(wire.Halt, "forbidden", "not_found", "halted"))
async def unhalt(context: Context, id: str) -> Response:
    """For operators: lift a halt. What it blocked is checked again, and continues by itself."""
    return answer(await context.unhalt(id))


@router.get("/services", dependencies=ONE_PAGE, **described(wire.Page[wire.Service]))
async def list_services(context: Context) -> Response:
    """Each service's limits and circuit breaker, what holds them and who waits, in one page."""
    return whole_page(await context.services())


@router.post("/limits/apply", **described(wire.LimitsApplied, "forbidden", "halted"))
async def apply_limits(context: Context) -> Response:
    """For operators of tenant "*": put this gateway's limits in force, even if looser."""
    return answer(await context.apply_limits())


@journal_router.get("/journal", **described(wire.Journal))
async def get_journal(context: Context) -> Response:
    """Whether the journal is in quarantine, and the key that signs for it."""
    return answer(await context.journal())


@journal_router.post("/journal/release", **described(wire.Journal, *_REFUSALS, body=ReleaseOrder))
async def release_journal(context: Context) -> Response:
    """For operators of tenant "*": end the quarantine. It resolves no operation."""
    body = await context.body(ReleaseOrder)
    return answer(await context.release_journal(body.evidence, body.caution))


@journal_router.post("/journal/prune", **_PRUNING)
async def prune_journal(context: Context) -> Response:
    """For operators of tenant "*": remove old settled work. Its keys are refused from then on."""
    body = await context.body(PruneOrder)
    return answer(await context.prune_journal(body.older_than))


@journal_router.get(
    "/operations/{id}/receipt", **described(wire.Receipt, "not_found", "wrong_state")
)
async def get_receipt(context: Context, id: str) -> Response:
    """The signed record of a settled operation. `effectgate journal verify` checks it offline."""
    return answer(await context.receipt(id))
