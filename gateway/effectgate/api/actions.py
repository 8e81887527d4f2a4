"""What people do to an operation."""

from fastapi import APIRouter, Response

from effectgate import wire
from effectgate.api.answers import operation_answer, outcome_answer
from effectgate.api.bodies import Note, Resolution, Undoing, Verdict
from effectgate.api.context import Visiting
from effectgate.api.openapi import WAIT, described
from effectgate.api.operations import AT_ADMISSION
from effectgate.engine import operator_actions

router = APIRouter(prefix="/v1/operations/{id}", tags=["acting on an operation"])

_ANY_ACT = ("forbidden", "not_found", "wrong_state", "halted")
_DECIDED = (*_ANY_ACT, "policy_unavailable")


@router.post(
    "/approvals",
    **described(wire.Operation, *_DECIDED, "manifest_mismatch", body=Verdict, headers=[WAIT]),
)
async def approve(context: Visiting, id: str) -> Response:
    """Approve or reject exactly this manifest. With enough approvals it goes on by itself."""
    body = await context.body(Verdict)
    operation = await operator_actions.approve(
        context.runtime,
        context.caller,
        id,
        manifest_digest=body.manifest_digest,
        decision=body.decision,
        lifetime_ms=body.expires_in or operator_actions.DEFAULT_APPROVAL_MS,
        comment=body.comment,
    )
    return await operation_answer(context, operation)


@router.delete("/approvals", **described(wire.Operation, *_ANY_ACT))
async def withdraw_approval(context: Visiting, id: str) -> Response:
    """Take back your own approval. Once this answers, no new attempt rests on it."""
    return await operation_answer(
        context, await operator_actions.withdraw(context.runtime, context.caller, id)
    )


@router.post(
    "/resume", **described(wire.Operation, *_DECIDED, body=Note, headers=[WAIT], outcomes=True)
)
async def resume(context: Visiting, id: str) -> Response:
    """Judge it afresh and look again. An operator's resume also renews its attempts.

    It never permits a resend that the step's contract does not.
    """
    body = await context.body(Note)
    return await outcome_answer(
        context, await operator_actions.resume(context.runtime, context.caller, id, body.reason)
    )


@router.post("/cancel", **described(wire.Operation, *_ANY_ACT, body=Note, headers=[WAIT]))
async def cancel(context: Visiting, id: str) -> Response:
    """Stop further sends. It undoes nothing: what may have applied is still looked up."""
    body = await context.body(Note)
    operation = await operator_actions.cancel(context.runtime, context.caller, id, body.reason)
    return await operation_answer(context, operation)


@router.post("/revalidate", **described(wire.Operation, *_DECIDED, body=Note, headers=[WAIT]))
async def revalidate(context: Visiting, id: str) -> Response:
    """Run the pinned probes again. A verified operation whose probes now fail is reopened."""
    body = await context.body(Note)
    operation = await operator_actions.revalidate(context.runtime, context.caller, id, body.reason)
    return await operation_answer(context, operation)


@router.post(
    "/compensate",
    **described(wire.Operation, *AT_ADMISSION, body=Undoing, headers=[WAIT], outcomes=True),
)
async def compensate(context: Visiting, id: str) -> Response:
    """Propose the tool's declared undoing, and answer with that new operation.

    The caller needs a grant for the undoing tool. Asking twice replays it.
    """
    body = await context.body(Undoing)
    admission = await operator_actions.compensate(
        context.runtime, context.caller, id, body.reason, body.force
    )
    return await outcome_answer(context, admission.operation, admission.replayed)


@router.post("/handoff/accept", **described(wire.Operation, *_ANY_ACT, body=Note))
async def accept_handoff(context: Visiting, id: str) -> Response:
    """For operators: put your name to a handoff."""
    body = await context.body(Note)
    operation = await operator_actions.accept_handoff(
        context.runtime, context.caller, id, body.reason
    )
    return await operation_answer(context, operation)


@router.post("/resolve", **described(wire.Operation, *_DECIDED, body=Resolution, headers=[WAIT]))
async def resolve(context: Visiting, id: str) -> Response:
    """For operators: say what became of the open step. Only probes can verify it afterwards."""
    body = await context.body(Resolution)
    operation = await operator_actions.resolve(context.runtime, context.caller, id, **dict(body))
    return await operation_answer(context, operation)
