"""Calls an MCP server's tools, each at most once.

Calls go through the library's session and not its client, which sends a call again when the server
asks for input or dislikes a header. A lost server is replaced only for the next call.
"""

import asyncio
import json
import logging
from contextlib import suppress
from pathlib import Path

from mcp import ClientSession, MCPError, types
from pydantic import TypeAdapter

from effectgate_adapters import backpressure
from effectgate_adapters.contract import Json, Outcome, Reply, ToolsUnavailable
from effectgate_adapters.kinds.mcp import failures
from effectgate_adapters.kinds.mcp.call import CallTrace, ToolCall, current_trace, read_result
from effectgate_adapters.kinds.mcp.diagnosis import NoLink, described, diagnosed
from effectgate_adapters.kinds.mcp.link import CLOSED, Link, is_modern
from effectgate_adapters.kinds.mcp.listing import list_tools
from effectgate_adapters.kinds.mcp.settings import McpSettings
from effectgate_adapters.kinds.mcp.streamable_http import Refused

_log = logging.getLogger(__name__)

_WIRE_FORM: TypeAdapter[Json] = TypeAdapter(dict[str, Json])
_PROBE_S = 5.0


class McpAdapter:
    def __init__(self, settings: McpSettings, folder: Path, max_reply_bytes: int) -> None:
        self._settings = settings
        self._secrets = settings.embedded_secrets()
        self._folder = folder.absolute()
        self._max_reply_bytes = max_reply_bytes
        self._link: Link | None = None
        self._links: set[Link] = set()
        self._calls: set[asyncio.Task[Json]] = set()
        self._closed = False
        self._changed = asyncio.Event()
        self._listed_version: int | None = None
        self._left_out: dict[str, str] = {}
        self.tools_version = 0
        self.tools_ttl_s: float | None = None

    async def send(self, request: ToolCall, *, timeout_s: float) -> Reply:
        now = asyncio.get_running_loop().time
        deadline = now() + timeout_s
        try:
            async with asyncio.timeout_at(deadline):
                link, session = await self._connected()
                # Over HTTP the newer protocol copies some arguments into headers, by their schema.
                stale = self._listed_version != self.tools_version
                if stale and self._settings.url and is_modern(session):
                    await self._list(link, session)
                await link.session()
        except Exception as error:
            return Reply(Outcome.NOT_SENT, f"no connection: {diagnosed(error, self._settings)}")

        trace, link.has_carried_a_call = CallTrace(timeout_s), True
        link.inbox.reservation = backpressure.current.get()
        # In a task of its own, so that telling the server of a timeout cannot delay the reply.
        call = asyncio.create_task(_call(session, request, trace))
        self._calls.add(call)
        call.add_done_callback(self._forget)
        with link.in_use():
            try:
                async with backpressure.timeout(deadline - now()):
                    return read_result(await asyncio.shield(call))
            except Exception as error:
                failure = error
            finally:
                trace.abandoned = True
                call.cancel()
            if trace.stage == "connecting":
                link.end("the server could not be reached")
                why = diagnosed(failure, self._settings)
                return Reply(Outcome.NOT_SENT, f"no connection: {why}")
            if failures.may_be_a_lost_session(trace):
                probe = await _probe(session, deadline, self._max_reply_bytes)
                if failures.was_about_the_session(failure, trace, probe):
                    return failures.session_lost(link)
            return failures.read_failure(failure, link, trace, is_modern(session))

    async def list_tools(self, timeout_s: float) -> list[dict[str, Json]]:
        try:
            async with asyncio.timeout(timeout_s):
                link, session = await self._connected()
                try:
                    return await self._list(link, session)
                except (MCPError, Refused):
                    if not link.ended:
                        raise
                return await self._list(*await self._connected())
        except Exception as error:
            last_log_line = self._link.last_log_line if self._link else ""
            said = f"; the last line of its stderr was: {last_log_line}" if last_log_line else ""
            was_answered = isinstance(error, MCPError | ValueError) and error.__cause__ is None
            why = described(error) if was_answered else diagnosed(error, self._settings)
            raise ToolsUnavailable(why + said) from None

    async def tools_changed(self, since: int) -> int:
        while self.tools_version == since:
            await self._changed.wait()
        return self.tools_version

    def secrets(self) -> frozenset[str]:
        return self._secrets

    async def close(self) -> None:
        self._closed = True
        for link in self._links:
            link.hang_up()
        await asyncio.gather(*(link.task for link in self._links), return_exceptions=True)
        await asyncio.gather(*self._calls, return_exceptions=True)

    async def _connected(self) -> tuple[Link, ClientSession]:
        if self._closed:
            raise NoLink(CLOSED)
        link = self._link
        if link is None or link.ended:
            link = Link(self._settings, self._folder, self._max_reply_bytes, self._note_change)
            self._link = link
            self._links.add(link)
            link.task.add_done_callback(lambda _: self._links.discard(link))
        return link, await link.session()

    async def _list(self, link: Link, session: ClientSession) -> list[dict[str, Json]]:
        version = self.tools_version
        with link.in_use():
            try:
                listing = await list_tools(session, self._max_reply_bytes)
            except (MCPError, Refused) as error:
                # A server at a URL may have restarted, and has many ways of saying so.
                if self._settings.url:
                    link.end(f"its tools could not be listed: {described(error)}")
                raise
        for name, why in listing.left_out.items() - self._left_out.items():
            _log.warning("the MCP tool %a is left out: %s", name[:80], why)
        self._listed_version, self._left_out = version, listing.left_out
        self.tools_ttl_s = listing.ttl_s
        return list(listing.tools.values())

    def _note_change(self) -> None:
        self.tools_version += 1
        self._changed.set()
        self._changed = asyncio.Event()

    def _forget(self, call: asyncio.Task[Json]) -> None:
        self._calls.discard(call)
        if not call.cancelled():
            call.exception()  # Marks it as seen: an abandoned call's failure is no news.


async def _probe(session: ClientSession, deadline: float, max_bytes: int) -> CallTrace:
    """Not a ping: a server that lacks it may refuse that in the words it has for any failure."""
    trace = CallTrace(_PROBE_S)
    reset = current_trace.set(trace)
    try:
        with suppress(Exception):
            async with asyncio.timeout_at(deadline), asyncio.timeout(_PROBE_S):
                await list_tools(session, max_bytes)
    finally:
        trace.abandoned = True
        current_trace.reset(reset)
    return trace


async def _call(session: ClientSession, request: ToolCall, trace: CallTrace) -> Json:
    current_trace.set(trace)
    arguments = json.loads(request.arguments_json)
    params = types.CallToolRequestParams(name=request.tool, arguments=arguments)
    return await session.send_request(types.CallToolRequest(params=params), _WIRE_FORM)
