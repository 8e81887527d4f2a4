"""Tasks: their budgets, their evidence, and claims that they are done."""

from fastapi import APIRouter, Response

from effectgate import wire
from effectgate.api import task_bodies as bodies
from effectgate.api.answers import answer, operation_answer
from effectgate.api.bodies import Name, Note
from effectgate.api.context import Visiting
from effectgate.api.openapi import KEY, WAIT, described
from effectgate.api.paging import DEFAULT_LIMIT, Cursor, Limit, Tenant
from effectgate.engine import access, operator_actions
from effectgate.tasks import acceptance, lifecycle
from effectgate.tasks.masking import masking_of
from effectgate.views import listing, task_documents
from effectgate_journal.model.limits import micros
from effectgate_journal.model.tasks import Observation, TaskState, Use

router = APIRouter(prefix="/v1", tags=["tasks"])

_ANY_ACT = ("forbidden", "not_found", "wrong_state", "halted")
_AT_OPENING = (*_ANY_ACT, "invalid_arguments", "idempotency_key_reused", "key_expired")


@router.post(
    "/tasks",
    **described(
        wire.Task, *_AT_OPENING, body=bodies.TaskOpening, headers=[KEY], status=201, repeatable=True
    ),
)
async def open_task(context: Visiting) -> Response:
    """Open a task. The same key gives the same task, with what is left of its budget, and 200."""
    body = await context.body(bodies.TaskOpening)
    opening = lifecycle.Opening(**dict(body), key=await context.idempotency_key())
    task, replayed = await lifecycle.open_task(context.runtime, context.caller, opening)
    return answer(
        await task_documents.task(context.runtime, task, context.caller), 200 if replayed else 201
    )


@router.get("/tasks", **described(wire.Page[wire.Task], "forbidden"))
async def list_tasks(
    context: Visiting,
    state: TaskState | None = None,
    kind: Name | None = None,
    tenant: Tenant = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Response:
    """Newest first. An agent sees only those it works on."""
    wanted = {"tenant": tenant, "kind": kind, "state": state}
    return answer(await listing.tasks(context.runtime, context.caller, wanted, cursor, limit))


@router.get("/tasks/{id}", **described(wire.Task, "not_found"))
async def get_task(context: Visiting, id: str) -> Response:
    """Its operations are at `/v1/operations?task_id=`."""
    task = await access.find_task(context.runtime, context.caller, id)
    (shown,) = await task_documents.as_read(context.runtime, [task], context.caller)
    return answer(shown)


@router.post("/tasks/{id}/usage", **described(wire.Task, *_ANY_ACT, body=bodies.UsageReport))
async def report_usage(context: Visiting, id: str) -> Response:
    """Add model tokens and spend. Reaching either cap exhausts the task."""
    body = await context.body(bodies.UsageReport)
    use = Use(tokens=body.tokens, spend_micros=micros(body.spend))
    task = await lifecycle.report_usage(context.runtime, context.caller, id, body.id, use)
    return answer(await task_documents.task(context.runtime, task, context.caller))


@router.post(
    "/tasks/{id}/observations",
    **described(
        wire.NewObservation,
        *_ANY_ACT,
        "limit_exceeded",
        body=bodies.ObservationReport,
        status=201,
        repeatable=True,
    ),
)
async def observe(context: Visiting, id: str) -> Response:
    """Add to the evidence. A duplicate changes nothing, and gets 200."""
    new = _observation(await context.body(bodies.ObservationReport), context.caller.subject)
    task, kept, duplicate = await lifecycle.observe(context.runtime, context.caller, id, new)
    shown: wire.NewObservation = {
        **task_documents.observation(await masking_of(context.runtime, task), kept),
        "duplicate": duplicate,
        "evidence_revision": task.evidence_revision,
    }
    return answer(shown, 200 if duplicate else 201)


def _observation(body: bodies.ObservationReport, by: str) -> Observation:
    return Observation(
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


@router.post("/tasks/{id}/answers", **described(wire.Task, *_ANY_ACT, body=bodies.QuestionAnswer))
async def answer_question(context: Visiting, id: str) -> Response:
    """For approvers and operators: settle one of the task's questions."""
    body = await context.body(bodies.QuestionAnswer)
    task = await lifecycle.answer(context.runtime, context.caller, id, body.question, body.answer)
    return answer(await task_documents.task(context.runtime, task, context.caller))


@router.post("/tasks/{id}/claims", **described(wire.Claim, *_ANY_ACT, body=bodies.CompletionClaim))
async def claim(context: Visiting, id: str) -> Response:
    """Say that the task is done. Answers 200 once its probes have run, so read `supported`."""
    body = await context.body(bodies.CompletionClaim)
    task, made = await acceptance.claim(context.runtime, context.caller, id, body.statement)
    return answer(
        task_documents.claim(await masking_of(context.runtime, task), made, context.caller)
    )


@router.post("/tasks/{id}/cancel", **described(wire.Task, *_ANY_ACT, body=Note))
async def cancel_task(context: Visiting, id: str) -> Response:
    """Cancel it and each of its unsettled operations, on any replica. It undoes nothing."""
    body = await context.body(Note)
    task = await lifecycle.cancel(context.runtime, context.caller, id, body.reason)
    return answer(await task_documents.task(context.runtime, task, context.caller))


@router.post(
    "/operations/{id}/review",
    **described(
        wire.Operation, *_ANY_ACT, "policy_unavailable", body=bodies.Review, headers=[WAIT]
    ),
)
async def review(context: Visiting, id: str) -> Response:
    """For approvers and operators: let a proposal go on, having read the evidence it predates."""
    body = await context.body(bodies.Review)
    operation = await operator_actions.review(
        context.runtime, context.caller, id, body.evidence_revision, body.comment
    )
    return await operation_answer(context, operation)
