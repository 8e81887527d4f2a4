"""The routes of the operator actions, made from the table in `effectgate.actions`."""

from fastapi import APIRouter, Response

from effectgate import wire
from effectgate.actions import ACTIONS, Action
from effectgate.api.answers import operation_answer, outcome_answer
from effectgate.api.bodies import action_body
from effectgate.api.context import Context
from effectgate.api.openapi import REFUSALS_OF_AN_ACTION, WAIT, described

router = APIRouter(prefix="/v1/operations/{id}", tags=["operator actions"])


def _add_route(action: Action) -> None:
    body = action_body(action.body) if action.body else None

    async def perform(context: Context, id: str) -> Response:
        fields = dict(await context.body(body)) if body else {}
        performed = await context.perform(action, id, fields)
        if action.done:
            return await operation_answer(context, performed.operation)
        return await outcome_answer(context, performed.operation, performed.replayed)

    refusals = (*REFUSALS_OF_AN_ACTION, *action.refusals)
    router.add_api_route(
        f"/{action.path}",
        perform,
        methods=[action.method],
        name=action.handler,
        description=action.help,
        **described(wire.Operation, *refusals, body=body, headers=[WAIT], outcomes=not action.done),
    )


for _action in {each.handler: each for each in ACTIONS.values()}.values():
    _add_route(_action)
