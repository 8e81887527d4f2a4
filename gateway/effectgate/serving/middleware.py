"""Paces incoming requests, and releases the memory reserved for their bodies afterwards.

Only a few of one party's requests start in each turn of the event loop, and all callers without a
credential count as one party. That keeps turns short, which matters because a halt takes several.
"""

import asyncio
import re
from contextlib import suppress

from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from effectgate.api.answers import problem_answer
from effectgate.api.context import CALLER, HOLDER, authenticate
from effectgate.console.context import COOKIE
from effectgate.identity import Principal
from effectgate.interface.sessions import Key
from effectgate.runtime.pacing import give_way_or_refuse
from effectgate.runtime.runtime import Runtime
from effectgate_journal.errors import JournalUnavailable, Refused
from effectgate_journal.parties import Places, party

_AT_ONCE = 32
_LONG_BYTES = 2 * 2**10
_SESSION = re.compile(rf"{COOKIE}=([0-9a-f]{{64}})")


class Middleware:
    def __init__(self, app: ASGIApp, runtime: Runtime) -> None:
        self._app, self._runtime = app, runtime
        self._places = Places(_AT_ONCE)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request, is_console = Request(scope), scope["path"].startswith("/console")
        cookies, caller = request.headers.get("cookie", ""), None
        if not is_console:
            party.set("unauthenticated")  # checking a task token takes a read of the journal
            with suppress(Refused, JournalUnavailable):
                caller = await authenticate(self._runtime, request)
        elif offered := _SESSION.search(cookies):
            caller = self._runtime.load.sessions.get(Key(offered[1]).session_id)
        party.set((caller.tenant, caller.subject) if caller else "unauthenticated")
        places = self._places.own()
        is_long = len(scope["path"]) + len(scope["query_string"]) + len(cookies) > _LONG_BYTES
        if not (is_console or is_long or places.locked()):  # it could be revoked while it waits
            scope[CALLER] = caller
        if not (caller and _may_be_a_halt(caller, scope)):
            await places.acquire()
            asyncio.get_running_loop().call_soon(places.release)
        if is_long:
            try:
                await give_way_or_refuse()
            except Refused as refusal:
                return await problem_answer(refusal)(scope, receive, send)
        holder = scope[HOLDER] = object()
        load = self._runtime.load
        try:
            return await self._app(scope, receive, send)
        finally:
            for budget in load.bodies, load.parsed, load.forms:
                budget.release(holder)


def _may_be_a_halt(caller: Principal, scope: Scope) -> bool:
    is_halt_route = scope["method"] == "POST" and scope["path"] in ("/v1/halts", "/console")
    return is_halt_route and "operator" in caller.roles
