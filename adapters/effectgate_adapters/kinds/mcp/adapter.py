"""Calls an MCP server's tools, each at most once.

Calls go through the library's session and not its client, which sends a call again when the server
asks for input or dislikes a header. A lost server is replaced only for the next call.
"""

import asyncio
import logging
from contextlib import suppress
from functools import partial
from pathlib import Path

from mcp import ClientSession, MCPError, types
from pydantic import TypeAdapter

from effectgate_adapters import backpressure
from effectgate_adapters.contract import Json, Outcome, Reply, ToolsUnavailable
from effectgate_adapters.credentials import (
    CredentialRefused,
    CredentialUnavailable,
    NotSignedIn,
    Token,
    TokenRefused,
    User,
)
from effectgate_adapters.kinds.http.connections import PROXY_WANTS_A_PASSWORD
from effectgate_adapters.kinds.http.signing_in import send_with_own_token, token_source
from effectgate_adapters.kinds.mcp import failures
from effectgate_adapters.kinds.mcp.call import CallTrace, current_trace
from effectgate_adapters.kinds.mcp.diagnosis import NoLink, described, diagnosed
from effectgate_adapters.kinds.mcp.link import CLOSED, Link, is_modern
from effectgate_adapters.kinds.mcp.links import Links
from effectgate_adapters.kinds.mcp.listing import list_tools
from effectgate_adapters.kinds.mcp.request import Read, Request
from effectgate_adapters.kinds.mcp.results import as_read, read_result
from effectgate_adapters.kinds.mcp.settings import McpSettings
from effectgate_adapters.kinds.mcp.streamable_http import Refused

_log = logging.getLogger(__name__)

_WIRE_FORM: TypeAdapter[Json] = TypeAdapter(dict[str, Json])
_PROBE_S = 5.0


class McpAdapter:
    def __init__(self, settings: McpSettings, folder: Path, max_reply_bytes: int) -> None:
        self._settings = settings
        self._secrets = settings.embedded_secrets()
        self._is_https = (settings.url or "").lower().startswith("https:")
        self._folder = folder.absolute()
        self._max_reply_bytes = max_reply_bytes
        self.tokens = token_source(settings, self._folder, None)
        self._links = Links(
            partial(Link, settings, self._folder, max_reply_bytes, self._note_change)
        )
        self._calls: set[asyncio.Task[Json]] = set()
        self._changed = asyncio.Event()
        self._left_out: dict[str, str] = {}
        self.tools_version = 0
        self.tools_ttl_s: float | None = None

    async def send(
        self, request: Request, *, timeout_s: float, token: Token | None = None
    ) -> Reply:
        if self._links.is_closed:
            return Reply(Outcome.NOT_SENT, f"no connection: {CLOSED}")
        if self.tokens and not token:
            return await send_with_own_token(self, self.tokens, request, timeout_s)
        link, trace = self._links.of(token), CallTrace(timeout_s, token)
        reply = await self._send(request, link, trace)
        if isinstance(request, Read):
            reply = as_read(reply)
        was_turned_away = trace.status == 401 or reply.outcome is Outcome.NOT_SENT
        if token and reply.outcome is Outcome.NOT_SENT and link.is_denied:
            # It is no outage, which would open the breaker for users whom the server accepts.
            reply = Reply(Outcome.REJECTED, reply.detail)
        return TokenRefused.of(reply) if was_turned_away and link.has_refused(token) else reply

    async def _send(self, request: Request, link: Link, trace: CallTrace) -> Reply:
        now = asyncio.get_running_loop().time
        deadline = now() + trace.timeout_s
        try:
            async with asyncio.timeout_at(deadline):
                session = await link.session()
                # Over HTTP the newer protocol copies some arguments into headers, by their schema.
                stale = link.listed_version != self.tools_version
                if stale and self._settings.url and is_modern(session):
                    await self._list(link, session)
                await link.session()
        except Exception as error:
            return Reply(Outcome.NOT_SENT, f"no connection: {diagnosed(error, self._settings)}")

        link.has_carried_a_call = True
        link.inbox.reservation = backpressure.current.get()
        # In a task of its own, so that telling the server of a timeout cannot delay the reply.
        call = asyncio.create_task(_call(session, request, trace))
        self._calls.add(call)
        call.add_done_callback(self._forget)
        with link.in_use():
            try:
                async with backpressure.timeout(deadline - now()):
                    return read_result(request.method, await asyncio.shield(call))
            except Exception as error:
                failure = error
            finally:
                trace.abandoned = True
                call.cancel()
            if trace.stage == "connecting":
                link.end("the server could not be reached")
                why = diagnosed(failure, self._settings)
                return Reply(Outcome.NOT_SENT, f"no connection: {why}")
            if trace.status == 407 and self._settings.proxy and not self._is_https:
                return PROXY_WANTS_A_PASSWORD
            if failures.may_be_a_lost_session(trace):
                probe = await _probe(session, deadline, self._max_reply_bytes)
                if failures.was_about_the_session(failure, trace, probe):
                    return failures.session_lost(link)
            return failures.read_failure(failure, link, trace, is_modern(session))

    async def list_tools(self, timeout_s: float, user: User | None = None) -> list[dict[str, Json]]:
        link = None
        try:
            async with asyncio.timeout(timeout_s):
                token = await self._token_for_listing(user)
                link, is_connected = self._links.of(token), False
                try:
                    session, is_connected = await link.session(), True
                    return await self._list(link, session)
                except (MCPError, NoLink, Refused):
                    if not (link.ended if is_connected else link.has_refused(token)):
                        raise
                link = self._links.of(await self._token_for_listing(user))
                return await self._list(link, await link.session())
        except CredentialUnavailable as error:
            is_refused = isinstance(error, CredentialRefused)
            raise NotSignedIn(f"no credential: {error}", is_refused=is_refused) from None
        except Exception as error:
            last_log_line = link.last_log_line if link else ""
            said = f"; the last line of its stderr was: {last_log_line}" if last_log_line else ""
            was_answered = isinstance(error, MCPError | ValueError) and error.__cause__ is None
            why = described(error) if was_answered else diagnosed(error, self._settings)
            if self.tokens and link and link.is_denied:
                raise NotSignedIn(why, is_refused=True) from None
            raise ToolsUnavailable(why + said) from None

    async def tools_changed(self, since: int) -> int:
        while self.tools_version == since:
            await self._changed.wait()
        return self.tools_version

    def secrets(self) -> frozenset[str]:
        return self._secrets

    async def close(self) -> None:
        await self._links.close()
        await asyncio.gather(*self._calls, return_exceptions=True)
        if self.tokens:
            await self.tokens.close()

    async def _token_for_listing(self, user: User | None) -> Token | None:
        if self.tokens is None:
            return None
        return await (self.tokens.fetch(user) if user else self.tokens.fetch_for_listing())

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
        link.listed_version, self._left_out = version, listing.left_out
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


async def _call(session: ClientSession, request: Request, trace: CallTrace) -> Json:
    current_trace.set(trace)
    message = types.Request[Json, str](method=request.method, params=request.params())
    return await session.send_request(message, _WIRE_FORM)
