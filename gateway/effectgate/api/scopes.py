"""The routes that show and clear scopes. A subject may hold a slash, so it is never in a path."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from effectgate import wire
from effectgate.api.answers import answer, whole_page
from effectgate.api.bodies import Name, ScopeClearing
from effectgate.api.context import Context
from effectgate.api.openapi import described
from effectgate.api.queries import DEFAULT_LIMIT, Limit, Tenant

router = APIRouter(prefix="/v1", tags=["scopes"])

Cursor = Annotated[str | None, Query(description="The `next_cursor` of the page before.")]

_CLEARING = described(wire.Scope, "forbidden", "not_found", "halted", body=ScopeClearing)


@router.get("/scopes", **described(wire.Page[wire.Scope], "forbidden", "not_found"))
async def list_scopes(
    context: Context,
    subject: Annotated[Name | None, Query(description="Only this subject's scope.")] = None,
    task_id: Annotated[Name | None, Query(description="Only this task's scope.")] = None,
    tenant: Tenant = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Response:
    """For approvers, operators and auditors: the scopes of subjects and of open tasks.

    With `subject` or `task_id`, the page has exactly that scope, even if it is empty.
    """
    if subject is None and task_id is None:
        return answer(await context.scopes_page(tenant, cursor, limit))
    return whole_page([await context.scope(subject=subject, task_id=task_id, tenant=tenant)])


@router.post("/scopes/clear", **_CLEARING)
async def clear_scope(context: Context) -> Response:
    """For operators: forget a scope's labels and trusted values, and answer with what is left.

    The labels of calls in flight stay. A call that waits for approval goes on waiting.
    """
    body = await context.body(ScopeClearing)
    return answer(await context.clear_scope(**dict(body)))
