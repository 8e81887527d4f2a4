"""The `/mcp` endpoint. A request passes the REST API's checks before it is read as MCP."""

import asyncio
import codecs
import re
from importlib import import_module
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from effectgate.api.context import authenticate, parse_body, read_body
from effectgate.interface.gateway import Gateway
from effectgate.runtime.pacing import give_way
from effectgate.runtime.runtime import Runtime
from effectgate_journal.errors import Refused

if TYPE_CHECKING:
    from effectgate.mcp.protocol import Protocol

_LOOPBACK = r"(?:localhost|127\.0\.0\.1|\[::1\])(?::[0-9]+)?"
_LOCAL_PAGE = re.compile(rf"https?://{_LOOPBACK} {_LOOPBACK}", re.IGNORECASE)


class Endpoint:
    """An ASGI application. A refusal that it raises is answered in the same way as over REST."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._protocol: Protocol | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        runtime, request = self._runtime, Request(scope, receive)
        setup = runtime.setup
        caller = await authenticate(runtime, request)
        _refuse_web_pages(request)
        protocol = self._protocol or await self._start()
        limits, raw, message = setup.config.input_limits, b"", None
        try:
            if request.method == "POST":
                raw = await read_body(request, limits.body_bytes, caller)
                raw = raw.removeprefix(codecs.BOM_UTF8)
                # Arguments lie one level deeper here than in a REST body.
                message = await parse_body(request, caller, raw, limits, envelope_levels=1)
        except Refused as refusal:
            await Gateway(runtime, caller).journal_refusal(refusal)
            await give_way(len(raw))
            return await protocol.unreadable(raw, refusal)(scope, receive, send)
        await give_way(len(raw))
        if setup is not runtime.setup or caller.may_lapse:  # a body can take a while
            caller = await authenticate(runtime, request)
        scope["user"] = Gateway(runtime, caller)
        return await protocol.answer(request, message, send)

    async def _start(self) -> "Protocol":
        # The library takes a second to load, which leases and other callers must not wait for.
        module = await asyncio.to_thread(import_module, "effectgate.mcp.protocol")
        self._protocol = self._protocol or module.Protocol(self._runtime)
        return self._protocol


def _refuse_web_pages(request: Request) -> None:
    """Refuse requests from web pages other than local ones, which stops DNS rebinding.

    A browser names its page in `Origin` on every POST. A request without one comes from a program,
    which may use any `Host`, so no list of the gateway's names is needed.
    """
    if origins := request.headers.getlist("origin"):
        names = " ".join([*origins, *request.headers.getlist("host")])
        if not _LOCAL_PAGE.fullmatch(names):
            raise Refused("forbidden", "if Origin is sent, both it and Host must be localhost")
