"""Signing in and out, and the files that every page loads."""

import re
from contextlib import suppress
from importlib.resources import files

from fastapi import APIRouter, Request, Response

from effectgate.console.context import COOKIE, ConsoleRoute, go_to, key_and_form, read_form
from effectgate.console.rendering import page
from effectgate.interface import sessions
from effectgate_journal.errors import JournalUnavailable, Refused

router = APIRouter(route_class=ConsoleRoute)

_STATIC = {"console.css": "text/css", "live.js": "text/javascript", "icon.svg": "image/svg+xml"}
_OWN_PAGE = re.compile(r"/console/(approvals|report|(operations|tasks)(/\w+)?)", re.ASCII)


@router.get("/static/{name}")
async def static_file(name: str) -> Response:
    if name not in _STATIC:
        raise Refused("not_found", "there is no such file")
    return Response((files(__package__) / "static" / name).read_bytes(), media_type=_STATIC[name])


@router.get("/sign-in")
async def sign_in_page(next: str = "", after: str = "") -> Response:
    return page("sign_in", next=next, after=after)


@router.post("/sign-in")
async def sign_in(request: Request) -> Response:
    form = await read_form(request)
    runtime, wanted = request.app.state.runtime, form.get("next", "")
    try:
        key = await sessions.sign_in(runtime, form.get("token", ""))
    except Refused as refusal:
        return page("sign_in", refusal, next=wanted, after="")
    with suppress(Refused):  # with no earlier session, there is none to end
        await sessions.sign_out(runtime, sessions.Key.offered(request.cookies.get(COOKIE, "")))
    response = go_to(wanted if _OWN_PAGE.fullmatch(wanted) else "/console")
    # Behind a proxy that ends TLS, only the browser knows that it spoke HTTPS.
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(
        COOKIE, key.cookie, sessions.LIFETIME_S, path="/console", secure=secure, httponly=True
    )
    return response


@router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    """It takes no valid token: one that this replica refuses may still be good at another."""
    if COOKIE not in request.cookies:
        return go_to("/console/sign-in")
    key, _ = await key_and_form(request)
    try:
        await sessions.sign_out(request.app.state.runtime, key)
        response = go_to("/console/sign-in")
    except JournalUnavailable:
        cause = "the journal is unavailable, so only this browser has been signed out"
        response = page("refused", Refused("journal_unavailable", cause))
    response.delete_cookie(COOKIE, path="/console")
    return response


@router.get("/{unknown:path}")
async def no_such_page() -> Response:
    raise Refused("not_found", "there is no such page")
