"""The pages that list tasks, and that show one task's budget, evidence and open questions."""

from fastapi import APIRouter, Response

from effectgate.api.bodies import Note, QuestionAnswer
from effectgate.api.queries import Cursor
from effectgate.console.context import ConsoleRoute, Context, RequestContext, filled, go_to
from effectgate.views.filters import Filter
from effectgate_journal.errors import Refused
from effectgate_journal.model.tasks import TaskState

router = APIRouter(route_class=ConsoleRoute)

_PAGE = 50


@router.get("/tasks")
async def list_tasks(
    context: Context, state: TaskState | None = None, cursor: Cursor = None
) -> Response:
    wanted = {"tenant": None, "state": state}
    found = await context.tasks_page(wanted, cursor, _PAGE)
    return await context.page("tasks", found=found, state=state)


@router.get("/tasks/{id}")
async def show_task(context: Context, id: str) -> Response:
    return await _task(context, id)


async def _task(context: RequestContext, task_id: str, refusal: Refused | None = None) -> Response:
    task = await context.task(task_id)
    operations = await context.operations(Filter(task_id=task_id), None, _PAGE)
    return await context.page("task", refusal, task=task, operations=operations)


@router.post("/tasks/{id}")
async def change_task(context: Context, id: str) -> Response:
    try:
        if context.form.get("action") == "cancel":
            await context.cancel_task(id, **dict(filled(Note, context.form)))
        else:
            body = filled(QuestionAnswer, context.form)
            await context.answer_question(id, body.question, body.answer)
    except Refused as refusal:
        return await _task(context, id, refusal)
    return go_to(f"/console/tasks/{id}")
