"""The pages that list scopes, and that show one with the form that clears it."""

from urllib.parse import urlencode

from fastapi import APIRouter, Response

from effectgate.api.bodies import Name, ScopeClearing
from effectgate.api.scopes import Cursor
from effectgate.console.context import ConsoleRoute, Context, filled, go_to

router = APIRouter(route_class=ConsoleRoute)

_PAGE = 50


@router.get("/scopes")
async def list_scopes(context: Context, cursor: Cursor = None) -> Response:
    return await context.page("scopes", found=await context.scopes_page(None, cursor, _PAGE))


@router.get("/scope")
async def show_scope(
    context: Context,
    subject: Name | None = None,
    task_id: Name | None = None,
    tenant: Name | None = None,
) -> Response:
    found = await context.scope(subject=subject, task_id=task_id, tenant=tenant)
    return await context.page("scope", found=found)


@router.post("/scope")
async def clear_scope(context: Context) -> Response:
    body = filled(ScopeClearing, context.form)
    await context.clear_scope(**dict(body))
    named = body.model_dump(exclude={"reason"}, exclude_none=True)
    return go_to(f"/console/scope?{urlencode(named)}")
