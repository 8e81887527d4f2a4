"""The routes for the journal's quarantine, for pruning it, and for receipts."""

from fastapi import APIRouter, Response

from effectgate import wire
from effectgate.api.answers import answer
from effectgate.api.bodies import PruneOrder, ReleaseOrder
from effectgate.api.context import Context
from effectgate.api.openapi import described

router = APIRouter(prefix="/v1", tags=["journal"])

_REFUSALS = ("forbidden", "wrong_state", "halted")


@router.get("/journal", **described(wire.Journal))
async def get_journal(context: Context) -> Response:
    """Whether the journal is in quarantine, and the key that signs for it."""
    return answer(await context.journal())


@router.post("/journal/release", **described(wire.Journal, *_REFUSALS, body=ReleaseOrder))
async def release_journal(context: Context) -> Response:
    """For operators of tenant "*": end the quarantine. It resolves no operation."""
    body = await context.body(ReleaseOrder)
    return answer(await context.release_journal(body.evidence, body.caution))


@router.post("/journal/prune", **described(wire.Pruned, *_REFUSALS, "quarantined", body=PruneOrder))
async def prune_journal(context: Context) -> Response:
    """For operators of tenant "*": remove old settled work. Its keys are refused from then on."""
    body = await context.body(PruneOrder)
    return answer(await context.prune_journal(body.older_than))


@router.get("/operations/{id}/receipt", **described(wire.Receipt, "not_found", "wrong_state"))
async def get_receipt(context: Context, id: str) -> Response:
    """The signed record of a settled operation. `effectgate journal verify` checks it offline."""
    return answer(await context.receipt(id))
