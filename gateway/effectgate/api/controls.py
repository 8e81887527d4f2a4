"""The routes for halts and limits."""

from fastapi import APIRouter, Response

from effectgate import wire
from effectgate.api.answers import answer, whole_page
from effectgate.api.bodies import HaltOrder
from effectgate.api.context import Context
from effectgate.api.openapi import described
from effectgate.api.paging import ONE_PAGE

router = APIRouter(prefix="/v1", tags=["halts and limits"])


@router.post("/halts", **described(wire.NewHalt, "forbidden", body=HaltOrder, status=201))
async def halt(context: Context) -> Response:
    """For operators: stop mutations. Once this answers, no new attempt commits on any replica.

    It works while the policy is down. Lookups and probes continue.
    """
    body = await context.body(HaltOrder)
    return answer(await context.halt(**body.model_dump()), 201)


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
    """Each service's limits, what holds them and who waits, in one page."""
    return whole_page(await context.services())


@router.post("/limits/apply", **described(wire.LimitsApplied, "forbidden", "halted"))
async def apply_limits(context: Context) -> Response:
    """For operators of tenant "*": put this gateway's limits in force, even if looser."""
    return answer(await context.apply_limits())
