"""Proposing calls, and reading what became of them."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from effectgate import wire
from effectgate.api import bodies
from effectgate.api.answers import DEFAULT_WAIT_S, answer, operation_answer, outcome_answer
from effectgate.api.context import Visiting, context_of
from effectgate.api.openapi import KEY, WAIT, described
from effectgate.api.paging import DEFAULT_LIMIT, ONE_PAGE, Cursor, Limit, Tenant
from effectgate.engine import access
from effectgate.engine.proposals import Proposal
from effectgate.interface import calls
from effectgate.views import documents, listing
from effectgate_journal.model.states import State
from effectgate_journal.reads import Filter

router = APIRouter(prefix="/v1", tags=["operations"])

_BEFORE_A_DECISION = (
    *("forbidden", "unknown_tool", "not_found"),
    *("manifest_mismatch", "invalid_arguments", "policy_unavailable"),
)
AT_ADMISSION = (
    *_BEFORE_A_DECISION,
    *("effect_conflict", "possible_duplicate", "wrong_state", "key_expired"),
    *("idempotency_key_reused", "limit_exceeded", "budget_exhausted", "queue_full"),
    *("halted", "quarantined"),
)


def _proposal(body: bodies.Proposal, key: str | None = None, waits: bool = True) -> Proposal:
    return Proposal(
        body.tool,
        body.arguments,
        key,
        body.task_id,
        body.repeat_of,
        body.manifest_digest,
        waits=waits,
    )


@router.post(
    "/operations",
    **described(
        wire.Operation, *AT_ADMISSION, body=bodies.Proposal, headers=[KEY, WAIT], outcomes=True
    ),
)
async def propose(context: Visiting) -> Response:
    """Ask for a tool to be called. Hanging up cancels nothing."""
    body, key = await context.body(bodies.Proposal), await context.idempotency_key()
    proposal = _proposal(body, key, waits=context.wait_s(DEFAULT_WAIT_S) > 0)
    admission = await calls.propose(context.runtime, context.caller, proposal)
    return await outcome_answer(context, admission.operation, admission.replayed, is_call=True)


async def propose_directly(request: Request) -> Response:
    """The same route without the framework's injection, which costs as much as a decision."""
    return await propose(await context_of(request))


@router.post("/decisions", **described(wire.DryRun, *_BEFORE_A_DECISION, body=bodies.Proposal))
async def dry_run(context: Visiting) -> Response:
    """See the manifest and the decision that a proposal would get. Nothing is sent or held."""
    proposal = _proposal(await context.body(bodies.Proposal))
    return answer(await calls.dry_run(context.runtime, context.caller, proposal))


@router.get("/operations", **described(wire.Page[wire.Operation], "forbidden"))
async def list_operations(
    context: Visiting,
    state: State | None = None,
    tool: str | None = None,
    service: str | None = None,
    task_id: str | None = None,
    subject: str | None = None,
    unresolved: Annotated[bool | None, Query(description="Those that have not ended.")] = None,
    tenant: Tenant = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Response:
    """Newest first. An agent sees only its own."""
    wanted = Filter(tenant, subject, state, tool, service, task_id, unresolved)
    return answer(await listing.operations(context.runtime, context.caller, wanted, cursor, limit))


@router.get("/operations/{id}", **described(wire.Operation, "not_found", headers=[WAIT]))
async def get_operation(context: Visiting, id: str) -> Response:
    """Answers 200 in any state, so read `verified` or `state`."""
    return await operation_answer(context, await access.find(context.runtime, context.caller, id))


@router.get("/operations/{id}/events", **described(wire.Page[wire.Event], "not_found"))
async def list_operation_events(
    context: Visiting, id: str, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Response:
    """Every decision, attempt, lookup, probe and act, oldest first."""
    return answer(await listing.events_of(context.runtime, context.caller, id, cursor, limit))


@router.get("/events", **described(wire.Page[wire.Event], "forbidden"))
async def list_events(
    context: Visiting, tenant: Tenant = None, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Response:
    """For operators and auditors: the journal in commit order. Following it skips nothing."""
    return answer(await listing.feed(context.runtime, context.caller, tenant, cursor, limit))


@router.get(
    "/tools", dependencies=ONE_PAGE, **described(wire.Page[wire.Tool], "policy_unavailable")
)
async def list_tools(context: Visiting) -> Response:
    """The tools that this caller has a grant for, in one page."""
    tools = await listing.tools(context.runtime, context.caller)
    return answer({"items": [documents.tool(each) for each in tools], "next_cursor": None})
