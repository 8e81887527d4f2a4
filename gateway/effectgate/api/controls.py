"""Halts and limits."""

from fastapi import APIRouter, Response

from effectgate import wire
from effectgate.api.answers import answer
from effectgate.api.bodies import HaltOrder
from effectgate.api.context import Visiting
from effectgate.api.openapi import described
from effectgate.api.paging import ONE_PAGE
from effectgate.interface import controls

router = APIRouter(prefix="/v1", tags=["halts and limits"])


@router.post("/halts", **described(wire.NewHalt, "forbidden", body=HaltOrder, status=201))
async def halt(context: Visiting) -> Response:
    """For operators: stop mutations. Once this answers, no new attempt commits on any replica.

    It works while the policy is down. Lookups and probes go on.
    """
    body = await context.body(HaltOrder)
    return answer(await controls.halt(context.runtime, context.caller, **body.model_dump()), 201)


@router.get("/halts", dependencies=ONE_PAGE, **described(wire.Page[wire.Halt]))
async def list_halts(context: Visiting) -> Response:
    """The halts in force that bear on the caller, in one page."""
    return answer(
        {"items": await controls.halts(context.runtime, context.caller), "next_cursor": None}
    )


@router.delete("/halts/{id}", **described(wire.Halt, "forbidden", "not_found", "halted"))
async def unhalt(context: Visiting, id: str) -> Response:
    """For operators: lift a halt. What it blocked is judged afresh and goes on by itself."""
    return answer(await controls.unhalt(context.runtime, context.caller, id))


@router.get("/services", dependencies=ONE_PAGE, **described(wire.Page[wire.Service]))
async def list_services(context: Visiting) -> Response:
    """Each service's limits, what holds them and who waits, in one page."""
    return answer(
        {"items": await controls.services(context.runtime, context.caller), "next_cursor": None}
    )


@router.post("/limits/apply", **described(wire.LimitsApplied, "forbidden", "halted"))
async def apply_limits(context: Visiting) -> Response:
    """For operators of tenant "*": put this gateway's limits in force, even if looser."""
    return answer(await controls.apply_limits(context.runtime, context.caller))
