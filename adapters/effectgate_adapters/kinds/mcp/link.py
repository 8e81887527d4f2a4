"""Holds one connection to an MCP server, from its start to its end.

The library's client must be entered and left in one task, and a server's start must not depend on
the timeout of whichever call came first. So a link lives in a task of its own.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import Context
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from mcp import Client, ClientSession, MCPError
from mcp.types import Implementation

from effectgate_adapters.contract import Json
from effectgate_adapters.credentials import Token
from effectgate_adapters.kinds.mcp.call import is_modern, send_request
from effectgate_adapters.kinds.mcp.capabilities import allowed_by
from effectgate_adapters.kinds.mcp.diagnosis import NoLink, described, diagnosed
from effectgate_adapters.kinds.mcp.generations import NewestView
from effectgate_adapters.kinds.mcp.in_flight import InFlight
from effectgate_adapters.kinds.mcp.inbox import Inbox
from effectgate_adapters.kinds.mcp.listing import list_tools, take_pages
from effectgate_adapters.kinds.mcp.notifications import Notifications
from effectgate_adapters.kinds.mcp.owner import Owner
from effectgate_adapters.kinds.mcp.roots import Roots
from effectgate_adapters.kinds.mcp.router import Router
from effectgate_adapters.kinds.mcp.settings import McpSettings
from effectgate_adapters.kinds.mcp.sse import NotSse, sse_streams
from effectgate_adapters.kinds.mcp.stdio import StdioServer
from effectgate_adapters.kinds.mcp.streamable_http import HttpTransport
from effectgate_adapters.kinds.mcp.subscriptions import Subscriptions
from effectgate_adapters.mcp_server import Listener

_log = logging.getLogger(__name__)

CLOSED = "the target is closed"
_GAVE_WAY = "it gave way to a session of the older protocol"

_START_S = 120.0
"""Long enough for `npx` or `uvx` to download a server."""
_SPARE_START_S = 10.0
"""A server that has only the newest protocol may ignore `initialize`. It gets this long to answer,
on top of twice the time that its first start took."""
_SET_LEVEL_S = 1.0
_CLIENT = Implementation(name="effectgate", version="1")
_NOT_STREAMABLE = frozenset({400, 404, 405, 406, 415, 422, 501})
"""How a server that has only HTTP+SSE may answer a POST to its stream's address."""


@dataclass(frozen=True, slots=True)
class Handover:
    """What a link leaves to the one that replaces it in order to speak the older protocol."""

    view: NewestView
    closing: asyncio.Task[None]
    start_s: float


class Link:
    def __init__(
        self,
        settings: McpSettings,
        folder: Path,
        max_reply_bytes: int,
        on_tools_changed: Callable[[], None],
        listener: Listener,
        owner: Owner,
        handover: Handover | None,
    ) -> None:
        self.settings = settings
        self._folder = folder
        self.max_reply_bytes = max_reply_bytes
        self._on_tools_changed = on_tools_changed
        self.owner, self.allowed = owner, allowed_by(settings)
        self.inbox = Inbox(self._on_server_end)
        self.in_flight = InFlight()
        self.notifications = Notifications(owner, self.in_flight, listener, on_tools_changed)
        self.subscriptions = Subscriptions(owner, self.notifications)
        self.roots = Roots(owner.roots, self.in_flight)
        self._router = Router(self.allowed, self.in_flight, self.notifications, self.roots)
        self._calls: set[asyncio.Task[Json]] = set()
        self._server: StdioServer | None = None
        self._http: HttpTransport | None = None
        self._session: ClientSession | None = None
        self._settled = asyncio.Event()
        self._unused = asyncio.Event()
        self._users = 0
        self.ended: str | None = None
        """Why this link takes no more calls."""
        self.token: Token | None = None
        """The latest that it was used with. All of a link's tokens are one user's."""
        self.listed_version: int | None = None
        self.last_log_line = ""
        self.has_carried_a_call = False
        """If so, the server's stderr is not shown, since it may quote any tenant's arguments."""
        self.wants_older: bool | None = None if handover is None else False
        """Whether it must give way before it carries a call. None until its first call decides."""
        self.handover: Handover | None = None
        """Set once it has given way."""
        self.newest_view: NewestView | None = None
        """Set if it speaks the older protocol in place of a link that gave way."""
        self._start_s = 0.0
        self.task = asyncio.create_task(self._run(handover), context=Context())
        self.task.add_done_callback(lambda _: self.end("the connection was closed"))

    async def session(self) -> ClientSession:
        """Wait for the handshake. Raises `NoLink`."""
        await self._settled.wait()
        if self._session is None or self.ended:
            raise NoLink(self.ended)
        return self._session

    def has_refused(self, token: Token | None) -> bool:
        """Whether the server answered this token with 401, so that it was dropped."""
        return self._http is not None and token in self._http.refused

    @property
    def is_denied(self) -> bool:
        """Whether the server answered its latest request with 401 or 403."""
        answer = self._http.last_answer if self._http else None
        return answer is not None and answer.status_code in (401, 403)

    @property
    def is_busy(self) -> bool:
        return self._users > 0

    def spawn(self, call: Coroutine[None, None, Json]) -> asyncio.Task[Json]:
        """Run a request that may outlast its sender. `closed` waits for it."""
        task = asyncio.create_task(call)
        self._calls.add(task)
        task.add_done_callback(self._forget)
        return task

    async def closed(self) -> None:
        await asyncio.wait([self.task])
        await asyncio.gather(*self._calls, return_exceptions=True)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if self.ended and not self._users:
                self._unused.set()

    def end(self, reason: str) -> None:
        """Take no more calls, and hang up once those under way are done."""
        if self.ended is None:
            self.ended = reason
            if self._session is not None:
                self._on_tools_changed()
        self._settled.set()
        if not self._users:
            self._unused.set()

    def give_way(self, view: NewestView) -> None:
        """End, so that the next link of its owner tries the older protocol."""
        if self.wants_older and not self.ended:
            self.handover = Handover(view, self.task, min(2 * self._start_s, _START_S))
            self.end(_GAVE_WAY)

    def hang_up(self) -> None:
        self.end(CLOSED)
        self._unused.set()
        if self._session is None:
            self.task.cancel()

    async def _run(self, handover: Handover | None) -> None:
        reason = "the connection was closed"
        try:
            if not (handover and await self._serve_older(handover)):
                await self._negotiate()
        except Exception as error:
            if self._session is None:
                answer = self._http.last_answer if self._http else None
                reason = diagnosed(error, self.settings, answer)
            else:
                reason = described(error)
        if self._server is not None and not self.has_carried_a_call:
            self.last_log_line = self._server.last_log_line()
        self.end(reason)
        if self._server is not None and self.ended not in (CLOSED, _GAVE_WAY):
            program = self.settings.command[0]
            said = self.last_log_line and f": {self.last_log_line}"
            _log.warning("MCP server %s ended (%s)%s", program, self.ended, said)

    async def _serve_older(self, handover: Handover) -> bool:
        """False if the server is no use under the older protocol. No call has been sent then."""
        await asyncio.wait([handover.closing])  # Two processes of it may not be able to run.
        self.newest_view = handover.view
        try:
            await self._serve(self._transport(), "legacy", handover.start_s + _SPARE_START_S)
        except Exception as error:
            if self._session is not None or self.ended:
                raise
            _log.info("an MCP session keeps the newest protocol: %s", described(error))
            self.newest_view = None
            return False
        return True

    async def _check_older(self, session: ClientSession, view: NewestView) -> None:
        """Raises `NoLink`, and whatever the library does."""
        if view.tools:
            listing = await list_tools(session, self.max_reply_bytes)
            if not view.is_kept_by(listing.tools):
                raise NoLink("the server has other tools under the older one")
        answer = self._http.last_answer if self._http else None
        if answer and "mcp-session-id" not in {*answer.headers, *answer.request.headers}:
            raise NoLink("the server keeps no session in which to ask under the older one")

    async def _negotiate(self) -> None:
        """Serve the connection with the newest protocol that is allowed and understood."""
        is_newest = self.settings.protocol != "older"
        try:
            await self._serve(self._transport(), "auto" if is_newest else "legacy")
        except Exception as error:
            if self._session is not None or self.ended:
                raise
            if (http := self._http) is None:
                if not is_newest or ExceptionGroup("", [error]).subgroup(MCPError) is None:
                    raise
                # Some older servers exit when the first message is not `initialize`.
                await self._serve(self._transport(), "legacy")
            elif http.last_answer and http.last_answer.status_code in _NOT_STREAMABLE:
                try:
                    await self._serve(sse_streams(self._new_http(), self.inbox), "legacy")
                except NotSse:
                    self._http = http
                    raise error from None
            else:
                raise

    async def _serve(
        self, transport: Any, mode: Literal["auto", "legacy"], start_s: float = _START_S
    ) -> None:
        began_s = time.monotonic()
        client = Client(
            self._router.around(transport),
            mode=mode,
            client_info=_CLIENT,
            middleware=[take_pages],
            cache=None,
            validate_tool_results=False,
        )
        async with asyncio.timeout(start_s) as start, client:
            try:
                if self.newest_view:
                    await self._check_older(client.session, self.newest_view)
                await self._ask_for_logs(client.session)
                await self.subscriptions.start(client.session)
                start.reschedule(None)
                self._session, self._start_s = client.session, time.monotonic() - began_s
                self._settled.set()
                await self._unused.wait()
            finally:
                await self.subscriptions.stop()

    async def _ask_for_logs(self, session: ClientSession) -> None:
        """Some servers send none until a level is set. The gateway filters them for each client."""
        has = session.server_capabilities
        if has and has.logging is not None and not is_modern(session):
            setting = self.spawn(send_request(session, "logging/setLevel", {"level": "debug"}))
            await asyncio.wait([setting], timeout=_SET_LEVEL_S)

    def _forget(self, call: asyncio.Task[Json]) -> None:
        self._calls.discard(call)
        if not call.cancelled():
            call.exception()  # Marks it as seen: an abandoned call's failure is no news.

    def _transport(self) -> Any:
        if self.settings.url is not None:
            return self._new_http().streams()
        self._server = StdioServer(self.settings, self._folder, self.max_reply_bytes)
        return self._server.streams(self.inbox)

    def _new_http(self) -> HttpTransport:
        self._http = HttpTransport(self.settings, self.max_reply_bytes, lambda: self.token)
        return self._http

    def _on_server_end(self, reason: str) -> None:
        # During the handshake, the failure surfaces in `_run`, which may try the older protocol.
        if self._session is not None:
            self.end(reason)
