"""The journal as a whole: its quarantine, its pruning, and receipts from it."""

from fastapi import APIRouter, Response

from effectgate import wire
from effectgate.admin import upkeep
from effectgate.api.answers import answer
from effectgate.api.bodies import Body, Statement
from effectgate.api.context import Visiting
from effectgate.api.openapi import described
from effectgate.durations import Duration
from effectgate.engine import access
from effectgate.payloads.manifests import actor_of
from effectgate.views import receipts

router = APIRouter(prefix="/v1", tags=["journal"])

_ANY_ACT = ("forbidden", "wrong_state", "halted")


class ReleaseOrder(Body):
    evidence: Statement
    """What you checked about the forgotten interval. Kept in the journal."""
    caution: Duration | None = None
    """How long a new operation is looked for at its target before it is sent. Default 24h."""


class PruneOrder(Body):
    older_than: Duration
    """What settled longer ago than this is removed."""


@router.get("/journal", **described(wire.Journal))
async def get_journal(context: Visiting) -> Response:
    """Whether the journal is in quarantine, and the key that signs for it."""
    shown = await upkeep.status(context.runtime.journal)
    if shown["quarantine"] and not access.oversees_fleet(context.caller):
        shown["quarantine"]["evidence"] = None  # it may speak of any tenant
    return answer(shown)


@router.post("/journal/release", **described(wire.Journal, *_ANY_ACT, body=ReleaseOrder))
async def release_journal(context: Visiting) -> Response:
    """For operators of tenant "*": end the quarantine. It resolves no operation."""
    body, runtime, caller = await context.body(ReleaseOrder), context.runtime, context.caller
    caution_ms = upkeep.DEFAULT_CAUTION_MS if body.caution is None else body.caution
    async with access.refusals_journaled(runtime, caller):
        access.require_fleet_operator(caller, "the journal spans tenants")
        return answer(
            await upkeep.release(
                runtime.journal,
                runtime.setup.credentials(),
                actor_of(caller),
                body.evidence,
                caution_ms,
            )
        )


@router.post("/journal/prune", **described(wire.Pruned, *_ANY_ACT, "quarantined", body=PruneOrder))
async def prune_journal(context: Visiting) -> Response:
    """For operators of tenant "*": remove old settled work. Its keys are refused from then on."""
    body, runtime, caller = await context.body(PruneOrder), context.runtime, context.caller
    async with access.refusals_journaled(runtime, caller):
        access.require_fleet_operator(caller, "the journal spans tenants")
        config = runtime.setup.config
        return answer(
            await upkeep.prune(runtime.journal, config, actor_of(caller), body.older_than)
        )


@router.get("/operations/{id}/receipt", **described(wire.Receipt, "not_found", "wrong_state"))
async def get_receipt(context: Visiting, id: str) -> Response:
    """The signed account of a settled operation. `effectgate journal verify` checks it offline."""
    return answer(await receipts.receipt(context.runtime, context.caller, id))
