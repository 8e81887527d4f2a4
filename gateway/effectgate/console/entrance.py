"""Signing in and out, and the files that every page loads."""

import re
from importlib.resources import files

from fastapi import APIRouter, Request, Response

from effectgate.console import sessions
from effectgate.console.rendering import page
from effectgate.console.visit import COOKIE, ConsoleRoute, Visiting, go_to, read_form
from effectgate_journal.errors import Refused

router = APIRouter(route_class=ConsoleRoute)

_STATIC = {"console.css": "text/css", "live.js": "text/javascript", "icon.svg": "image/svg+xml"}
_OWN_PAGE = re.compile(r"/console(/[\w-]+)*", re.ASCII)


@router.get("/static/{name}")
async def static_file(name: str) -> Response:
    if name not in _STATIC:
        raise Refused("not_found", "there is no such file")
    return Response((files(__package__) / "static" / name).read_bytes(), media_type=_STATIC[name])


@router.get("/sign-in")
async def sign_in_page(next: str = "", ended: bool = False) -> Response:
    return page("sign_in", next=next, ended=ended)


@router.post("/sign-in")
async def sign_in(request: Request) -> Response:
    form = await read_form(request)
    wanted = form.get("next", "")
    try:
        key = await sessions.sign_in(request.app.state.core, form.get("token", ""))
    except Refused as refusal:
        return page("sign_in", refusal, next=wanted, ended=False)
    response = go_to(wanted if _OWN_PAGE.fullmatch(wanted) else "/console")
    # Behind a proxy that ends TLS, only the browser knows that it spoke HTTPS.
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    response.set_cookie(
        COOKIE, key.cookie, sessions.LIFETIME_S, path="/console", secure=secure, httponly=True
    )
    return response


@router.post("/sign-out")
async def sign_out(visit: Visiting) -> Response:
    await sessions.sign_out(visit.core, visit.key)
    response = go_to("/console/sign-in")
    response.delete_cookie(COOKIE, path="/console")
    return response
