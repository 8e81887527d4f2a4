"""The approval inbox, the list of operations, one operation's story, and acting on it."""

from itertools import groupby

from fastapi import APIRouter, Response
from msgspec.json import encode

from effectgate import story, wire
from effectgate.api.bodies import Note, Resolution, Verdict
from effectgate.api.paging import Cursor
from effectgate.api.task_bodies import Review
from effectgate.console import choices
from effectgate.console.visit import ConsoleRoute, Visit, Visiting, filled, go_to
from effectgate.engine import access, acts, listing, task_views, views
from effectgate.intake import malformed, parse_json
from effectgate_journal.attention import Need
from effectgate_journal.commands.people import attempt_in_doubt
from effectgate_journal.errors import Refused
from effectgate_journal.operation import Operation
from effectgate_journal.queries import Filter
from effectgate_journal.states import State

router = APIRouter(route_class=ConsoleRoute)

_PAGE = 50
_EVENTS_ON_A_PAGE = 500
_LARGEST_ROW_BYTES = 128 * 2**10
_ONLY_AS_SEEN = ("resolve", "resume", "compensate")
"""An approval names its digest and a review its revision. These name nothing by themselves."""
_WITH_A_NOTE = {
    "accept": acts.accept_handoff,
    "resume": acts.resume,
    "cancel": acts.cancel,
    "revalidate": acts.revalidate,
}


async def shown(visit: Visit, operation_id: str) -> wire.Operation:
    operation = await access.find(visit.core, visit.caller, operation_id)
    return views.operation(visit.core, operation, visit.caller)


async def listed(visit: Visit, need: Need) -> wire.Operation | None:
    """None for a large one. It gets only a link, so it neither swells a list nor hides others."""
    return await shown(visit, need.operation_id) if need.size_bytes <= _LARGEST_ROW_BYTES else None


async def _open_task(visit: Visit, operation: wire.Operation) -> wire.Task | None:
    """The task whose evidence bears on what is still to be decided."""
    if operation["task_id"] is None or operation["terminal"]:
        return None
    task = await access.find_task(visit.core, visit.caller, operation["task_id"])
    return await task_views.task(visit.core, task, visit.caller)


@router.get("/approvals")
async def inbox(visit: Visiting) -> Response:
    waiting = [need for need in await visit.needs() if need.kind == "approval"]
    calls = []
    for need in waiting[:_PAGE]:
        operation = await listed(visit, need)
        task = await _open_task(visit, operation) if operation else None
        fits = len(encode(task)) <= _LARGEST_ROW_BYTES
        calls.append((need, operation, task) if fits else (need, None, None))
    return await visit.page("approvals", calls=calls, total=len(waiting))


@router.get("/operations")
async def list_operations(
    visit: Visiting, state: str = "", service: str = "", cursor: Cursor = None
) -> Response:
    wanted = Filter(
        state=next((each for each in State if each == state), None),
        unresolved=state == "unresolved" or None,
        service=service.strip() or None,
    )
    found = await listing.operations(visit.core, visit.caller, wanted, cursor, _PAGE)
    return await visit.page("operations", found=found, state=state, service=service)


@router.get("/operations/{id}")
async def show_operation(visit: Visiting, id: str, cursor: Cursor = None) -> Response:
    return await _story(visit, id, cursor)


async def _story(
    visit: Visit, operation_id: str, cursor: int | None, refusal: Refused | None = None
) -> Response:
    core, caller = visit.core, visit.caller
    events = await listing.events_of(core, caller, operation_id, cursor, _EVENTS_ON_A_PAGE)
    operation = await shown(visit, operation_id)
    return await visit.page(
        "operation",
        refusal,
        op=operation,
        task=await _open_task(visit, operation),
        timeline=[(text, list(same)) for text, same in groupby(events["items"], story.sentence)],
        later=events["next_cursor"],
    )


@router.post("/operations/{id}")
async def act(visit: Visiting, id: str) -> Response:
    """A refusal comes back on the operation's page, with what was typed still in the form."""
    try:
        operation = await _act(visit, id)
    except Refused as refusal:
        return await _story(visit, id, None, refusal)
    return go_to(f"/console/operations/{operation.id}")


async def _act(visit: Visit, operation_id: str) -> Operation:
    on, form = (visit.core, visit.caller, operation_id), visit.form
    name = form.get("act", "")
    operation = await access.find(*on)
    standing = choices.standing(views.operation(visit.core, operation, visit.caller))
    if name in _ONLY_AS_SEEN and form.get("standing") != standing:
        raise Refused("wrong_state", "it has changed since that page was shown: read it again")
    match name:
        case "approve" | "reject":
            verdict = filled(Verdict, form, decision=name, expires_in=None)
            return await acts.approve(*on, **verdict.model_dump(exclude={"expires_in"}))
        case "withdraw":
            return await acts.withdraw(*on)
        case "resolve":
            nesting = visit.core.setup.config.input_limits.nesting
            result = parse_json(form.get("result", "null").encode(), nesting)
            found = filled(Resolution, form, result=result).model_dump()
            return await acts.resolve(*on, **{**found, "attempt_id": attempt_in_doubt(operation)})
        case "review":
            read = parse_json(form.get("evidence_revision", "null").encode(), 1)
            review = filled(Review, form, evidence_revision=read)
            return await acts.review(*on, review.evidence_revision, review.comment)
        case "compensate":
            return (await acts.compensate(*on, filled(Note, form).reason)).operation
    if name not in _WITH_A_NOTE:
        raise malformed("the form names no act")
    return await _WITH_A_NOTE[name](*on, filled(Note, form).reason)
