"""The approval inbox, the list of operations, and one operation's page with its actions."""

from itertools import groupby

from fastapi import APIRouter, Response
from msgspec.json import encode

from effectgate import wire
from effectgate.actions import ACTIONS
from effectgate.api.bodies import action_body
from effectgate.api.queries import Cursor
from effectgate.console import choices
from effectgate.console.context import ConsoleRoute, Context, RequestContext, filled, go_to
from effectgate.strict_json import malformed, parse_json
from effectgate.views import timeline
from effectgate.views.filters import Filter
from effectgate_journal.errors import Refused
from effectgate_journal.model.operation import Operation
from effectgate_journal.model.states import State
from effectgate_journal.reads import Need

router = APIRouter(route_class=ConsoleRoute)

_PAGE = 50
_EVENTS_ON_A_PAGE = 500
_LARGEST_ROW_BYTES = 128 * 2**10


async def listed(context: RequestContext, need: Need) -> wire.Operation | None:
    """None for a large one. It gets only a link, so it neither swells a list nor hides others."""
    if need.size_bytes > _LARGEST_ROW_BYTES:
        return None
    return context.shown(await context.find(need.operation_id))


async def _open_task(context: RequestContext, operation: wire.Operation) -> wire.Task | None:
    """The task whose evidence bears on what is still to be decided."""
    if operation["task_id"] is None or operation["terminal"]:
        return None
    return await context.task(operation["task_id"])


@router.get("/approvals")
async def inbox(context: Context) -> Response:
    waiting = [need for need in await context.waiting() if need.kind == "approval"]
    calls = []
    for need in waiting[:_PAGE]:
        operation = await listed(context, need)
        task = await _open_task(context, operation) if operation else None
        fits = len(encode(task)) <= _LARGEST_ROW_BYTES
        calls.append((need, operation, task) if fits else (need, None, None))
    return await context.page("approvals", calls=calls, total=len(waiting))


@router.get("/operations")
async def list_operations(
    context: Context, state: str = "", service: str = "", cursor: Cursor = None
) -> Response:
    wanted = Filter(
        state=next((each for each in State if each == state), None),
        unresolved=state == "unresolved" or None,
        service=service.strip() or None,
    )
    found = await context.operations(wanted, cursor, _PAGE)
    return await context.page("operations", found=found, state=state, service=service)


@router.get("/operations/{id}")
async def show_operation(context: Context, id: str, cursor: Cursor = None) -> Response:
    return await _operation_page(context, id, cursor)


async def _operation_page(
    context: RequestContext, operation_id: str, cursor: int | None, refusal: Refused | None = None
) -> Response:
    events = await context.events_of(operation_id, cursor, _EVENTS_ON_A_PAGE)
    operation = context.shown(await context.find(operation_id))
    return await context.page(
        "operation",
        refusal,
        op=operation,
        task=await _open_task(context, operation),
        timeline=[(text, list(same)) for text, same in groupby(events["items"], timeline.sentence)],
        later=events["next_cursor"],
    )


@router.post("/operations/{id}")
async def take_action(context: Context, id: str) -> Response:
    """A refusal comes back on the operation's page, with what was typed still in the form."""
    try:
        operation = await _perform(context, id)
    except Refused as refusal:
        return await _operation_page(context, id, None, refusal)
    return go_to(f"/console/operations/{operation.id}")


async def _perform(context: RequestContext, operation_id: str) -> Operation:
    form, operation = context.form, await context.find(operation_id)
    if (action := ACTIONS.get(form.get("action", ""))) is None:
        raise malformed("the form names no action")
    if action.only_as_seen and form.get("standing") != choices.standing(context.shown(operation)):
        raise Refused("wrong_state", "it has changed since that page was shown: read it again")
    parsed = {
        each.name: parse_json(form[each.name].encode(), context.config.input_limits.nesting)
        for each in action.fields
        if each.kind in ("json", "count") and each.name in form
    }
    body = filled(action_body(action.body), form, **parsed, **action.fixed) if action.body else ()
    return (await context.perform(action, operation_id, dict(body))).operation
