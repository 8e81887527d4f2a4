"""The approval inbox, the list of operations, one operation's story, and acting on it."""

from itertools import groupby

from fastapi import APIRouter, Response
from msgspec.json import encode

from effectgate import wire
from effectgate.api.bodies import Note, Resolution, Verdict
from effectgate.api.paging import Cursor
from effectgate.api.task_bodies import Review
from effectgate.console import choices
from effectgate.console.context import ConsoleRoute, RequestContext, Visiting, filled, go_to
from effectgate.engine import access, operator_actions
from effectgate.strict_json import malformed, parse_json
from effectgate.views import documents, listing, task_documents, timeline
from effectgate_journal.commands.operator_actions import last_unknown_attempt
from effectgate_journal.errors import Refused
from effectgate_journal.model.operation import Operation
from effectgate_journal.model.states import State
from effectgate_journal.reads import Filter, Need

router = APIRouter(route_class=ConsoleRoute)

_PAGE = 50
_EVENTS_ON_A_PAGE = 500
_LARGEST_ROW_BYTES = 128 * 2**10
_ONLY_AS_SEEN = ("resolve", "resume", "compensate")
"""An approval names its digest and a review its revision. These name nothing by themselves."""
_WITH_A_NOTE = {
    "accept": operator_actions.accept_handoff,
    "resume": operator_actions.resume,
    "cancel": operator_actions.cancel,
    "revalidate": operator_actions.revalidate,
}


async def shown(context: RequestContext, operation_id: str) -> wire.Operation:
    operation = await access.find(context.runtime, context.caller, operation_id)
    return documents.operation(context.runtime, operation, context.caller)


async def listed(context: RequestContext, need: Need) -> wire.Operation | None:
    """None for a large one. It gets only a link, so it neither swells a list nor hides others."""
    return (
        await shown(context, need.operation_id) if need.size_bytes <= _LARGEST_ROW_BYTES else None
    )


async def _open_task(context: RequestContext, operation: wire.Operation) -> wire.Task | None:
    """The task whose evidence bears on what is still to be decided."""
    if operation["task_id"] is None or operation["terminal"]:
        return None
    task = await access.find_task(context.runtime, context.caller, operation["task_id"])
    return await task_documents.task(context.runtime, task, context.caller)


@router.get("/approvals")
async def inbox(context: Visiting) -> Response:
    waiting = [need for need in await context.needs() if need.kind == "approval"]
    calls = []
    for need in waiting[:_PAGE]:
        operation = await listed(context, need)
        task = await _open_task(context, operation) if operation else None
        fits = len(encode(task)) <= _LARGEST_ROW_BYTES
        calls.append((need, operation, task) if fits else (need, None, None))
    return await context.page("approvals", calls=calls, total=len(waiting))


@router.get("/operations")
async def list_operations(
    context: Visiting, state: str = "", service: str = "", cursor: Cursor = None
) -> Response:
    wanted = Filter(
        state=next((each for each in State if each == state), None),
        unresolved=state == "unresolved" or None,
        service=service.strip() or None,
    )
    found = await listing.operations(context.runtime, context.caller, wanted, cursor, _PAGE)
    return await context.page("operations", found=found, state=state, service=service)


@router.get("/operations/{id}")
async def show_operation(context: Visiting, id: str, cursor: Cursor = None) -> Response:
    return await _story(context, id, cursor)


async def _story(
    context: RequestContext, operation_id: str, cursor: int | None, refusal: Refused | None = None
) -> Response:
    runtime, caller = context.runtime, context.caller
    events = await listing.events_of(runtime, caller, operation_id, cursor, _EVENTS_ON_A_PAGE)
    operation = await shown(context, operation_id)
    return await context.page(
        "operation",
        refusal,
        op=operation,
        task=await _open_task(context, operation),
        timeline=[(text, list(same)) for text, same in groupby(events["items"], timeline.sentence)],
        later=events["next_cursor"],
    )


@router.post("/operations/{id}")
async def act(context: Visiting, id: str) -> Response:
    """A refusal comes back on the operation's page, with what was typed still in the form."""
    try:
        operation = await _act(context, id)
    except Refused as refusal:
        return await _story(context, id, None, refusal)
    return go_to(f"/console/operations/{operation.id}")


async def _act(context: RequestContext, operation_id: str) -> Operation:
    on, form = (context.runtime, context.caller, operation_id), context.form
    name = form.get("act", "")
    operation = await access.find(*on)
    standing = choices.standing(documents.operation(context.runtime, operation, context.caller))
    if name in _ONLY_AS_SEEN and form.get("standing") != standing:
        raise Refused("wrong_state", "it has changed since that page was shown: read it again")
    match name:
        case "approve" | "reject":
            verdict = filled(Verdict, form, decision=name, expires_in=None)
            return await operator_actions.approve(*on, **verdict.model_dump(exclude={"expires_in"}))
        case "withdraw":
            return await operator_actions.withdraw(*on)
        case "resolve":
            nesting = context.runtime.setup.config.input_limits.nesting
            result = parse_json(form.get("result", "null").encode(), nesting)
            found = filled(Resolution, form, result=result).model_dump()
            return await operator_actions.resolve(
                *on, **{**found, "attempt_id": last_unknown_attempt(operation)}
            )
        case "review":
            read = parse_json(form.get("evidence_revision", "null").encode(), 1)
            review = filled(Review, form, evidence_revision=read)
            return await operator_actions.review(*on, review.evidence_revision, review.comment)
        case "compensate":
            return (await operator_actions.compensate(*on, filled(Note, form).reason)).operation
    if name not in _WITH_A_NOTE:
        raise malformed("the form names no act")
    return await _WITH_A_NOTE[name](*on, filled(Note, form).reason)
