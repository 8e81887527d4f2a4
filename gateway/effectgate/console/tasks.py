"""Tasks: their budgets, their evidence with what speaks against it, and their open questions."""

from fastapi import APIRouter, Response

from effectgate.api.bodies import Note
from effectgate.api.paging import Cursor
from effectgate.api.task_bodies import QuestionAnswer
from effectgate.console.context import ConsoleRoute, RequestContext, Visiting, filled, go_to
from effectgate.engine import access
from effectgate.tasks import lifecycle
from effectgate.views import listing, task_documents
from effectgate_journal.errors import Refused
from effectgate_journal.model.tasks import TaskState
from effectgate_journal.reads import Filter

router = APIRouter(route_class=ConsoleRoute)

_PAGE = 50


@router.get("/tasks")
async def list_tasks(
    context: Visiting, state: TaskState | None = None, cursor: Cursor = None
) -> Response:
    wanted = {"tenant": None, "state": state}
    found = await listing.tasks(context.runtime, context.caller, wanted, cursor, _PAGE)
    return await context.page("tasks", found=found, state=state)


@router.get("/tasks/{id}")
async def show_task(context: Visiting, id: str) -> Response:
    return await _task(context, id)


async def _task(context: RequestContext, task_id: str, refusal: Refused | None = None) -> Response:
    runtime, caller = context.runtime, context.caller
    task = await task_documents.task(
        runtime, await access.find_task(runtime, caller, task_id), caller
    )
    operations = await listing.operations(runtime, caller, Filter(task_id=task_id), None, _PAGE)
    return await context.page("task", refusal, task=task, operations=operations)


@router.post("/tasks/{id}")
async def act(context: Visiting, id: str) -> Response:
    on = (context.runtime, context.caller, id)
    try:
        if context.form.get("act") == "cancel":
            await lifecycle.cancel(*on, filled(Note, context.form).reason)
        else:
            body = filled(QuestionAnswer, context.form)
            await lifecycle.answer(*on, body.question, body.answer)
    except Refused as refusal:
        return await _task(context, id, refusal)
    return go_to(f"/console/tasks/{id}")
