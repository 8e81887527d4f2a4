"""The routes that take an operator action on many operations: GET previews it, and POST acts."""

from collections.abc import Awaitable, Callable
from inspect import Parameter, Signature
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Response

from effectgate import wire
from effectgate.actions import BULK_ACTIONS, Action
from effectgate.api import bodies
from effectgate.api.answers import answer
from effectgate.api.context import Context
from effectgate.api.openapi import described
from effectgate.api.queries import DEFAULT_LIMIT, Cursor, Limit, Wanted

router = APIRouter(prefix="/v1/bulk", tags=["bulk actions"])


def _choices(action: Action) -> Callable[..., Awaitable[dict[str, str]]]:
    """A dependency that reads the action's choices, such as a finding, from the query."""

    async def read(**given: str) -> dict[str, str]:
        return given

    parameters = [
        Parameter(
            each.name,
            Parameter.KEYWORD_ONLY,
            annotation=Annotated[bodies.type_of(each.kind), Query(description=each.help)],
        )
        for each in action.choices
    ]
    vars(read)["__signature__"] = Signature(parameters)
    return read


def _add_routes(action: Action) -> None:
    body = bodies.action_body(action.body or "Note", in_bulk=True)

    @router.get(
        f"/{action.name}",
        name=f"preview_bulk_{action.name}",
        description=f"List what a bulk `{action.name}` would touch. It needs a filter.",
        **described(wire.Preview, "forbidden"),
    )
    async def preview(
        context: Context,
        choices: Annotated[dict[str, str], Depends(_choices(action))],
        wanted: Wanted,
        cursor: Cursor = None,
        limit: Limit = DEFAULT_LIMIT,
    ) -> Response:
        return answer(await context.preview_bulk(action, choices, wanted, cursor, limit))

    @router.post(
        f"/{action.name}",
        name=f"bulk_{action.name}",
        description=f"Take `{action.name}` on each previewed operation that has not changed. "
        "Each is allowed or refused by itself, so read every `result`.",
        **described(wire.BulkResults, body=body),
    )
    async def perform(context: Context) -> Response:
        fields = dict(await context.body(body))
        fingerprints = {each.id: each.fingerprint for each in fields.pop("operations")}
        return answer(await context.perform_bulk(action, fingerprints, fields))


for _action in BULK_ACTIONS.values():
    _add_routes(_action)
