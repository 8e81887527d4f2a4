"""One connection to an MCP server, from its start to its end.

The library's client must be entered and left in one task, and a server's start must not depend on
the patience of whichever call came first. So a link lives in a task of its own.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from pathlib import Path
from typing import Any, Literal

from mcp import Client, ClientSession, MCPError
from mcp.shared.exceptions import ConnectionClosedError
from mcp.types import Implementation, ToolListChangedNotification
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from effectgate_adapters.answers import cause
from effectgate_adapters.contract import AdapterError
from effectgate_adapters.mcp.settings import McpSettings
from effectgate_adapters.mcp.stdio import StdioServer
from effectgate_adapters.mcp.streamable_http import HttpTransport, Refused

_log = logging.getLogger(__name__)

CLOSED = "the target is closed"

_START_S = 120.0
"""Long enough for `npx` or `uvx` to download a server."""
_SUBSCRIBE_S = 5.0
_CLIENT = Implementation(name="effectgate", version="1")


class NoLink(AdapterError):
    """The server could not be reached, so nothing was asked of it."""


class Link:
    def __init__(
        self,
        settings: McpSettings,
        folder: Path,
        max_reply_bytes: int,
        on_tools_changed: Callable[[], None],
    ) -> None:
        self._settings = settings
        self._folder = folder
        self._max_reply_bytes = max_reply_bytes
        self._on_tools_changed = on_tools_changed
        self._server: StdioServer | None = None
        self._http: HttpTransport | None = None
        self._session: ClientSession | None = None
        self._settled = asyncio.Event()
        self._unused = asyncio.Event()
        self._users = 0
        self.ended: str | None = None
        """Why this link takes no more calls."""
        self.last_words = ""
        self.has_carried_a_call = False
        """If so the server's last words are dropped: they may quote any tenant's arguments."""
        self.task = asyncio.create_task(self._run(), context=Context())
        self.task.add_done_callback(lambda _: self.end("the connection was closed"))

    async def session(self) -> ClientSession:
        """Wait for the handshake. Raises `NoLink`."""
        await self._settled.wait()
        if self._session is None or self.ended:
            raise NoLink(self.ended)
        return self._session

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

    def hang_up(self) -> None:
        self.end(CLOSED)
        self._unused.set()
        if self._session is None:
            self.task.cancel()

    async def _run(self) -> None:
        try:
            try:
                await self._serve("auto")
            except* MCPError:
                if self._session is not None or not self._settings.command or self.ended:
                    raise
                # Some older servers exit when the first message is not `initialize`.
                await self._serve("legacy")
        except Exception as error:
            status = self._http.last_status if self._http else None
            reason = f"HTTP {status}" if status and status >= 300 else described(error)
        else:
            reason = "the connection was closed"
        if self._server is not None and not self.has_carried_a_call:
            self.last_words = self._server.last_words()
        self.end(reason)
        if self._server is not None and self.ended != CLOSED:
            program = self._settings.command[0]
            said = self.last_words and f": {self.last_words}"
            _log.warning("MCP server %s ended (%s)%s", program, self.ended, said)

    async def _serve(self, mode: Literal["auto", "legacy"]) -> None:
        client = Client(
            self._transport(),
            mode=mode,
            client_info=_CLIENT,
            message_handler=self._on_message,
            cache=None,
            validate_tool_results=False,
        )
        async with asyncio.timeout(_START_S) as start, client, asyncio.TaskGroup() as group:
            subscribed = asyncio.Event()
            listener = group.create_task(self._listen(client, subscribed))
            await subscribed.wait()
            start.reschedule(None)
            self._session = client.session
            self._settled.set()
            await self._unused.wait()
            listener.cancel()

    def _transport(self) -> Any:
        if self._settings.url is not None:
            self._http = HttpTransport(
                self._settings.url, self._settings.headers, self._max_reply_bytes
            )
            return self._http.streams()
        self._server = StdioServer(
            self._settings, self._folder, self._max_reply_bytes, self._on_server_end
        )
        return self._server.streams()

    def _on_server_end(self, reason: str) -> None:
        # During the handshake, the failure surfaces in `_run`, which may try the older protocol.
        if self._session is not None:
            self.end(reason)

    async def _on_message(self, message: object) -> None:
        if isinstance(message, ToolListChangedNotification):
            self._on_tools_changed()

    async def _listen(self, client: Client, subscribed: asyncio.Event) -> None:
        """Under the newer protocol a server announces changes only to those who subscribe."""
        tools = client.server_capabilities.tools
        while tools and tools.list_changed and is_modern(client.session):
            with suppress(Exception):
                async with (
                    asyncio.timeout(_SUBSCRIBE_S) as answer,
                    client.listen(tools_list_changed=True) as events,
                ):
                    answer.reschedule(None)
                    if subscribed.is_set():  # Whatever was announced in the gap was missed.
                        self._on_tools_changed()
                    subscribed.set()
                    try:
                        async for _ in events:
                            pass  # `_on_message` hears of each one too.
                    finally:
                        if not self.ended:
                            self._on_tools_changed()
            subscribed.set()
            await asyncio.sleep(_SUBSCRIBE_S)
        subscribed.set()


def is_modern(session: ClientSession) -> bool:
    return session.protocol_version in MODERN_PROTOCOL_VERSIONS


def described(error: BaseException) -> str:
    """Why the library failed, in words that quote neither the server nor the request."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, MCPError) and error.__cause__ is not None:
        error = error.__cause__
    if isinstance(error, AdapterError | Refused):
        return str(error)
    if isinstance(error, ConnectionClosedError):
        return "the connection was closed"
    if isinstance(error, MCPError):
        return f"MCP error {error.code}"
    if isinstance(error, ValueError):
        return "the answer was not valid MCP"
    return cause(error)
