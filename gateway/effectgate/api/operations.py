"""The routes for proposing calls, reading what became of them, and the operator actions."""

from dataclasses import replace
from functools import partial

from fastapi import APIRouter, Request, Response

from effectgate import wire
from effectgate.actions import ACTIONS, REFUSALS_OF_A_CALL, Action
from effectgate.api import bodies
from effectgate.api.answers import answer, whole_page
from effectgate.api.context import Context, context_of, hang_up
from effectgate.api.openapi import KEY, REFUSALS_OF_AN_ACTION, WAIT, described
from effectgate.api.queries import DEFAULT_LIMIT, ONE_PAGE, Cursor, Limit, Tenant, Wanted
from effectgate.interface.gateway import Proposal
from effectgate.views import documents, statuses
from effectgate_journal.model.operation import Operation

router = APIRouter(prefix="/v1", tags=["operations"])
actions_router = APIRouter(prefix="/v1/operations/{id}", tags=["operator actions"])

_DEFAULT_WAIT_S = 25
_BEFORE_A_DECISION = (
    *("forbidden", "unknown_tool", "not_found"),
    *("manifest_mismatch", "invalid_arguments", "policy_unavailable"),
)
_PROPOSING = described(
    wire.Operation, *REFUSALS_OF_A_CALL, body=bodies.Proposal, headers=[KEY, WAIT], outcomes=True
)


async def _operation_answer(context: Context, operation: Operation) -> Response:
    """200 in any state."""
    wait_s, gone = context.wait_s(0), partial(hang_up, context.request)
    return answer(context.shown(await context.wait(operation, wait_s, gone)))


async def _outcome_answer(
    context: Context, operation: Operation, replayed: bool = False, *, is_call: bool = False
) -> Response:
    """200 only if the call worked."""
    wait_s, gone = context.wait_s(_DEFAULT_WAIT_S), partial(hang_up, context.request)
    wait = context.wait_for_call if is_call else context.wait
    operation = await wait(operation, wait_s, gone)
    status = statuses.status_of(operation)
    pending = {"Location": f"/v1/operations/{operation.id}", "Retry-After": "1"}
    shown = context.shown(operation, replayed=replayed)
    return answer(shown, status, pending if status == 202 else None)


def _proposal(body: bodies.Proposal, key: str | None = None, waits: bool = True) -> Proposal:
    return Proposal(**vars(body), key=key, waits=waits)


@router.post("/operations", **_PROPOSING)
async def propose(context: Context) -> Response:
    """Ask for a tool to be called. Closing the connection cancels nothing."""
    body, key = await context.body(bodies.Proposal), await context.idempotency_key()
    proposal = _proposal(body, key, waits=context.wait_s(_DEFAULT_WAIT_S) > 0)
    admission = await context.propose(proposal)
    return await _outcome_answer(context, admission.operation, admission.replayed, is_call=True)


async def propose_directly(request: Request) -> Response:
    """The same route without the framework's injection, which costs as much as a decision."""
    return await propose(await context_of(request))


@router.post(
    "/operations/{id}/repeat",
    **described(wire.Operation, *REFUSALS_OF_A_CALL, headers=[KEY, WAIT], outcomes=True),
)
async def repeat(context: Context, id: str) -> Response:
    """Make one of your own calls again, on purpose, without sending its arguments again."""
    await context.body(bodies.Body)  # any field would be ignored, so it is refused
    key = await context.idempotency_key()
    async with context.refusals_journaled(about=await context.find(id)):
        proposal = await context.repeat_of(id, key, None)
    proposal = replace(proposal, waits=context.wait_s(_DEFAULT_WAIT_S) > 0)
    admission = await context.propose(proposal)
    return await _outcome_answer(context, admission.operation, admission.replayed, is_call=True)


@router.post("/decisions", **described(wire.DryRun, *_BEFORE_A_DECISION, body=bodies.Proposal))
async def dry_run(context: Context) -> Response:
    """See the manifest and the decision that a proposal would get. Nothing is sent or held."""
    proposal = _proposal(await context.body(bodies.Proposal))
    return answer(await context.dry_run(proposal))


@router.get("/operations", **described(wire.Page[wire.Operation], "forbidden"))
async def list_operations(
    context: Context, wanted: Wanted, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Response:
    """Newest first. An agent sees only its own."""
    return answer(await context.operations(wanted, cursor, limit))


@router.get("/operations/{id}", **described(wire.Operation, "not_found", headers=[WAIT]))
async def get_operation(context: Context, id: str) -> Response:
    """Answers 200 in any state, so read `verified` or `state`."""
    return await _operation_answer(context, await context.find(id))


@router.get("/operations/{id}/events", **described(wire.Page[wire.Event], "not_found"))
async def list_operation_events(
    context: Context, id: str, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Response:
    """Every decision, attempt, lookup, probe and operator action, oldest first."""
    return answer(await context.events_of(id, cursor, limit))


@router.get("/events", **described(wire.Page[wire.Event], "forbidden"))
async def list_events(
    context: Context, tenant: Tenant = None, cursor: Cursor = None, limit: Limit = DEFAULT_LIMIT
) -> Response:
    """For operators and auditors: the journal in commit order. Paging misses no event."""
    return answer(await context.feed(tenant, cursor, limit))


@router.get(
    "/tools", dependencies=ONE_PAGE, **described(wire.Page[wire.Tool], "policy_unavailable")
)
async def list_tools(context: Context) -> Response:
    """The tools that this caller has a grant for, in one page."""
    return whole_page([documents.tool(each) for each in await context.tools()])


def _add_action_route(action: Action) -> None:
    body = bodies.action_body(action.body) if action.body else None

    async def perform(context: Context, id: str) -> Response:
        fields = dict(await context.body(body)) if body else {}
        performed = await context.perform(action, id, fields)
        if action.done:
            return await _operation_answer(context, performed.operation)
        return await _outcome_answer(context, performed.operation, performed.replayed)

    refusals = (*REFUSALS_OF_AN_ACTION, *action.refusals)
    actions_router.add_api_route(
        f"/{action.path}",
        perform,
        methods=[action.method],
        name=action.handler,
        description=action.help,
        **described(wire.Operation, *refusals, body=body, headers=[WAIT], outcomes=not action.done),
    )


for _action in {each.handler: each for each in ACTIONS.values()}.values():
    _add_action_route(_action)
