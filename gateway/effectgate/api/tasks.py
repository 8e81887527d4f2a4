"""The routes for tasks: their budgets, their evidence, and claims that they are done."""

from fastapi import APIRouter, Response

from effectgate import wire
from effectgate.api import bodies
from effectgate.api.answers import answer
from effectgate.api.context import Context
from effectgate.api.openapi import KEY, described
from effectgate.api.openapi import REFUSALS_OF_AN_ACTION as _REFUSALS
from effectgate.api.queries import DEFAULT_LIMIT, Cursor, Limit, Tenant
from effectgate_journal.model.limits import micros
from effectgate_journal.model.tasks import Observation, TaskState, Use

router = APIRouter(prefix="/v1", tags=["tasks"])

_AT_OPENING = (*_REFUSALS, "invalid_arguments", "idempotency_key_reused", "key_expired")
_OPENING = described(
    wire.Task, *_AT_OPENING, body=bodies.TaskOpening, headers=[KEY], creates="once"
)
_ISSUING = described(
    wire.TaskToken,
    *(*_REFUSALS, "invalid_arguments", "limit_exceeded"),
    body=bodies.TokenOrder,
    creates="always",
)
_OBSERVING = described(
    wire.NewObservation, *_REFUSALS, "limit_exceeded", body=bodies.ObservationReport, creates="once"
)


@router.post("/tasks", **_OPENING)
async def open_task(context: Context) -> Response:
    """Open a task. The same key gives the same task, with what is left of its budget, and 200."""
    body = await context.body(bodies.TaskOpening)
    task, replayed = await context.open_task(**dict(body), key=await context.idempotency_key())
    return answer(task, 200 if replayed else 201)


@router.get("/tasks", **described(wire.Page[wire.Task], "forbidden"))
async def list_tasks(
    context: Context,
    state: TaskState | None = None,
    kind: bodies.Name | None = None,
    tenant: Tenant = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Response:
    """Newest first. An agent sees only those it works on."""
    wanted = {"tenant": tenant, "kind": kind, "state": state}
    return answer(await context.tasks_page(wanted, cursor, limit))


@router.get("/tasks/{id}", **described(wire.Task, "not_found"))
async def get_task(context: Context, id: str) -> Response:
    """Its operations are at `/v1/operations?task_id=`."""
    return answer(await context.task(id, to_work_on=True))


@router.post("/tasks/{id}/tokens", **_ISSUING)
async def issue_token(context: Context, id: str) -> Response:
    """For operators: make a token for an agent, whose every call belongs to this task."""
    body = await context.body(bodies.TokenOrder)
    made = await context.issue_token(id, body.subject, body.expires_in)
    return answer(made, 201, {"Cache-Control": "no-store"})


@router.post("/tasks/{id}/usage", **described(wire.Task, *_REFUSALS, body=bodies.UsageReport))
async def report_usage(context: Context, id: str) -> Response:
    """Add model tokens and spend. Reaching either cap exhausts the task."""
    body = await context.body(bodies.UsageReport)
    use = Use(tokens=body.tokens, spend_micros=micros(body.spend))
    return answer(await context.report_usage(id, body.id, use))


@router.post("/tasks/{id}/observations", **_OBSERVING)
async def observe(context: Context, id: str) -> Response:
    """Add to the evidence. A duplicate changes nothing, and gets 200."""
    body, by = await context.body(bodies.ObservationReport), context.caller.subject
    new = Observation(
        id=body.id or "",
        by=by,
        source=body.source or by,
        statement=body.statement,
        observed_ms=None if body.observed_at is None else bodies.unix_ms(body.observed_at),
        supports=tuple(sorted(set(body.supports))),
        contradicts=tuple(sorted(set(body.contradicts))),
        derived_from=tuple(sorted(set(body.derived_from))),
        material=body.material,
    )
    shown = await context.observe(id, new)
    return answer(shown, 200 if shown["duplicate"] else 201)


@router.post("/tasks/{id}/answers", **described(wire.Task, *_REFUSALS, body=bodies.QuestionAnswer))
async def answer_question(context: Context, id: str) -> Response:
    """For approvers and operators: answer one of the task's questions."""
    body = await context.body(bodies.QuestionAnswer)
    return answer(await context.answer_question(id, body.question, body.answer))


@router.post("/tasks/{id}/claims", **described(wire.Claim, *_REFUSALS, body=bodies.CompletionClaim))
async def claim(context: Context, id: str) -> Response:
    """Claim that the task is done. Answers 200 once its probes have run, so read `supported`."""
    body = await context.body(bodies.CompletionClaim)
    return answer(await context.claim(id, body.statement))


@router.post("/tasks/{id}/cancel", **described(wire.Task, *_REFUSALS, body=bodies.Note))
async def cancel_task(context: Context, id: str) -> Response:
    """Cancel it and each of its unsettled operations, on any replica. It undoes nothing."""
    body = await context.body(bodies.Note)
    return answer(await context.cancel_task(id, **dict(body)))
