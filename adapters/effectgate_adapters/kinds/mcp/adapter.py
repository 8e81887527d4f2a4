"""Calls an MCP server's tools, each at most once, and asks it what else it offers."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from mcp import ClientSession, MCPError

from effectgate_adapters.contract import Json, Outcome, Reply, ToolsUnavailable
from effectgate_adapters.conversation import (
    current_conversation,
    current_older_client,
    current_party,
)
from effectgate_adapters.credentials import (
    CredentialRefused,
    CredentialUnavailable,
    NotSignedIn,
    Token,
    TokenRefused,
    User,
)
from effectgate_adapters.kinds.http.signing_in import send_with_own_token, token_source
from effectgate_adapters.kinds.mcp import failures, offers
from effectgate_adapters.kinds.mcp.call import CallTrace, current_trace, is_modern
from effectgate_adapters.kinds.mcp.diagnosis import NoLink, described, diagnosed
from effectgate_adapters.kinds.mcp.generations import NewestView
from effectgate_adapters.kinds.mcp.link import Link
from effectgate_adapters.kinds.mcp.links import Links
from effectgate_adapters.kinds.mcp.listing import list_tools
from effectgate_adapters.kinds.mcp.request import Read, Request, ToolCall
from effectgate_adapters.kinds.mcp.results import as_read
from effectgate_adapters.kinds.mcp.roots import NotYet
from effectgate_adapters.kinds.mcp.sending import Sending, has_lost_the_session
from effectgate_adapters.kinds.mcp.settings import McpSettings
from effectgate_adapters.kinds.mcp.streamable_http import Refused
from effectgate_adapters.mcp_server import Listener, ServerRefused

_log = logging.getLogger(__name__)

_MOST_SUBSCRIPTIONS = 256
"""In one session. Under the newer protocol each is a stream."""
_LONGEST_URI = 8192

_T = TypeVar("_T")
_Work = Callable[[Link, ClientSession], Awaitable[_T]]


class McpAdapter:
    def __init__(self, settings: McpSettings, folder: Path, max_reply_bytes: int) -> None:
        self._settings = settings
        self._secrets = settings.embedded_secrets()
        self._folder = folder.absolute()
        self._max_reply_bytes = max_reply_bytes
        self.tokens = token_source(settings, self._folder, None)
        link = partial(Link, settings, self._folder, max_reply_bytes, self._note_change, self._tell)
        self._links = Links(settings, link, self._token_for)
        self._listeners: dict[object, Listener] = {}
        self._changed = asyncio.Event()
        self._left_out: dict[str, str] = {}
        self.has_sessions_per_caller = self._links.is_per_caller
        self.tools_version = 0
        self.tools_ttl_s: float | None = None

    async def send(
        self, request: Request, *, timeout_s: float, token: Token | None = None
    ) -> Reply:
        if self.tokens and not token and not self._links.is_closed:
            return await send_with_own_token(self, self.tokens, request, timeout_s)
        deadline, trace = asyncio.get_running_loop().time() + timeout_s, CallTrace(timeout_s, token)
        try:
            link = self._link(token, is_call=True)
            if link.wants_older:
                async with asyncio.timeout_at(deadline):
                    link = await self._in_its_generation(link, token, is_call=True)
        except (NoLink, TimeoutError) as error:
            why = error if isinstance(error, NoLink) else diagnosed(error, self._settings)
            return Reply(Outcome.NOT_SENT, f"no connection: {why}")
        with link.in_use():
            reply = await self._send(request, link, trace, deadline)
        if isinstance(request, Read):
            reply = as_read(reply)
        was_turned_away = trace.status == 401 or reply.outcome is Outcome.NOT_SENT
        if token and reply.outcome is Outcome.NOT_SENT and link.is_denied:
            # It is no outage, which would open the breaker for users whom the server accepts.
            reply = Reply(Outcome.REJECTED, reply.detail)
        return TokenRefused.of(reply) if was_turned_away and link.has_refused(token) else reply

    async def _send(self, request: Request, link: Link, trace: CallTrace, deadline: float) -> Reply:
        try:
            async with asyncio.timeout_at(deadline):
                session = await link.session()
                if is_modern(session):
                    # Over HTTP this protocol copies some arguments into headers, by their schema.
                    stale = link.listed_version != self.tools_version
                    if stale and self._settings.url and isinstance(request, ToolCall):
                        with link.in_flight.request(current_party()):
                            await self._list_tools(link, session)
                elif self._settings.roots:
                    await link.roots.before_call(session, current_conversation.get())
                await link.session()
        except NotYet as error:
            return Reply(Outcome.NOT_SENT, str(error))
        except Exception as error:
            return Reply(Outcome.NOT_SENT, f"no connection: {diagnosed(error, self._settings)}")
        return await Sending(link, session, request, deadline, self._renewed).reply(trace)

    def _link(self, token: Token | None, *, is_call: bool, may_borrow: bool = True) -> Link:
        """The first call on a link chooses its generation. Raises `NoLink`.

        An older client's call chooses as soon as its tool is compared with the lock, so that the
        process which is compared is the one which gets the call.
        """
        link = self._links.of(token, may_borrow=may_borrow)
        if link.wants_older is None:
            may_choose = self._settings.protocol == "auto" and link.owner.caller is not None
            if may_choose and not current_older_client.get().isdisjoint(link.allowed):
                link.wants_older = True
            elif is_call:
                link.wants_older = False
        return link

    async def _in_its_generation(self, link: Link, token: Token | None, *, is_call: bool) -> Link:
        """This link, or the one that it gives way to. Raises `NoLink`."""
        if not link.wants_older:
            return link
        # If this fails, so will the work that the link is wanted for, which then says why.
        with suppress(Exception), link.in_use(), link.in_flight.request(None):
            if is_modern(session := await link.session()):
                tools = {each["name"]: each for each in await self._list_tools(link, session)}
                link.give_way(NewestView(tools, offers.declared(session.server_capabilities)))
        link.wants_older = False
        return self._link(token, is_call=is_call) if link.handover else link

    async def list_tools(self, timeout_s: float, user: User | None = None) -> list[dict[str, Json]]:
        return await self._ask(self._list_tools, timeout_s, user)

    async def tools_changed(self, since: int) -> int:
        while self.tools_version == since:
            await self._changed.wait()
        return self.tools_version

    async def describe(self, timeout_s: float, user: User | None = None) -> dict[str, Json]:
        async def work(link: Link, session: ClientSession) -> dict[str, Json]:
            said = await offers.describe(session)
            return link.newest_view.description(said) if link.newest_view else said

        return await self._ask(work, timeout_s, user)

    async def list_all(self, method: str, timeout_s: float, user: User | None = None) -> list[Json]:
        def work(_: Link, session: ClientSession) -> Awaitable[list[Json]]:
            return offers.list_all(session, method, self._max_reply_bytes)

        return await self._ask(_watching_the_session(work, timeout_s), timeout_s, user)

    async def subscribe(self, uri: str, timeout_s: float, user: User | None = None) -> None:
        async def work(link: Link, session: ClientSession) -> None:
            counts = link.owner.subscriptions
            if len(uri) > _LONGEST_URI or (
                uri not in counts and len(counts) >= _MOST_SUBSCRIPTIONS
            ):
                raise ToolsUnavailable(
                    f"a session takes at most {_MOST_SUBSCRIPTIONS} subscriptions, "
                    f"to URIs of at most {_LONGEST_URI} characters"
                )
            link.has_carried_a_call = True
            link.in_flight.note_caller(current_party())
            counts[uri] += 1
            try:
                await link.subscriptions.update(session, uri)
            except BaseException:
                link.owner.unsubscribe(uri)
                raise

        await self._ask(_watching_the_session(work, timeout_s), timeout_s, user, may_borrow=False)

    async def unsubscribe(self, uri: str, timeout_s: float, user: User | None = None) -> None:
        acts_for_users = self.tokens is not None and self.tokens.acts_for_users
        if (link := self._links.latest(user if acts_for_users else None)) is None:
            return
        link.owner.unsubscribe(uri)
        # If this fails, the server only goes on announcing what nobody wants.
        with suppress(Exception), link.in_use(), link.in_flight.request(current_party()):
            async with asyncio.timeout(timeout_s):
                await link.subscriptions.update(await link.session(), uri)

    def roots_changed(self) -> None:
        for link in self._links.of_caller():
            link.owner.roots.client = None

    def listen(self, listener: Listener) -> Callable[[], None]:
        self._listeners[key := object()] = listener

        def stop() -> None:
            self._listeners.pop(key, None)

        return stop

    def secrets(self) -> frozenset[str]:
        return self._secrets

    async def close(self) -> None:
        await self._links.close()
        if self.tokens:
            await self.tokens.close()

    async def _ask(
        self, work: _Work[_T], timeout_s: float, user: User | None, *, may_borrow: bool = True
    ) -> _T:
        """Do work that is safe to repeat, again on a new link if the first is lost."""
        link, is_connected = None, False

        async def link_for(token: Token | None) -> Link:
            found = self._link(token, is_call=False, may_borrow=may_borrow)
            return await self._in_its_generation(found, token, is_call=False)

        async def on(link: Link) -> _T:
            nonlocal is_connected
            with link.in_use():
                session, is_connected = await link.session(), True
                with link.in_flight.request(current_party()):
                    return await work(link, session)

        try:
            async with asyncio.timeout(timeout_s):
                token = await self._token_for(user)
                link = await link_for(token)
                try:
                    return await on(link)
                except (MCPError, NoLink, Refused):
                    if not (link.ended if is_connected else link.has_refused(token)):
                        raise
                link = await link_for(await self._token_for(user))
                return await on(link)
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
            if is_connected and (own := failures.as_answered(error)):
                raise ServerRefused(why + said, own) from None
            raise ToolsUnavailable(why + said) from None

    async def _token_for(self, user: User | None) -> Token | None:
        if self.tokens is None:
            return None
        return await (self.tokens.fetch(user) if user else self.tokens.fetch_for_listing())

    async def _renewed(self, token: Token) -> Token:
        with suppress(CredentialUnavailable):
            return await self.tokens.fetch(token.user) if self.tokens else token
        return token

    async def _list_tools(self, link: Link, session: ClientSession) -> list[dict[str, Json]]:
        version = self.tools_version
        try:
            listing = await list_tools(session, self._max_reply_bytes)
        except (MCPError, Refused) as error:
            if offers.has_no_tools(session, error):
                return []
            # A server at a URL may have restarted, and has many ways of saying so.
            if self._settings.url:
                link.end(f"its tools could not be listed: {described(error)}")
            raise
        for name, why in listing.left_out.items() - self._left_out.items():
            _log.warning("the MCP tool %a is left out: %s", name[:80], why)
        link.listed_version, self._left_out = version, listing.left_out
        self.tools_ttl_s = listing.ttl_s
        view = link.newest_view
        return [view.tool(each) if view else each for each in listing.tools.values()]

    def _note_change(self) -> None:
        self.tools_version += 1
        self._changed.set()
        self._changed = asyncio.Event()

    def _tell(self, caller: str | None, method: str, params: Mapping[str, Json]) -> None:
        for listener in list(self._listeners.values()):
            listener(caller, method, params)


def _watching_the_session(work: _Work[_T], timeout_s: float) -> _Work[_T]:
    """End the link if the work fails because the server has forgotten it, or refuses its token."""

    async def watched(link: Link, session: ClientSession) -> _T:
        deadline = asyncio.get_running_loop().time() + timeout_s
        trace = CallTrace(timeout_s, link.token)
        reset = current_trace.set(trace)
        try:
            return await work(link, session)
        except MCPError as error:
            if link.has_refused(trace.token):
                link.end("the server refused its token")
            elif await has_lost_the_session(link, session, error, trace, deadline):
                failures.session_lost(link)
            raise
        finally:
            trace.abandoned = True
            current_trace.reset(reset)

    return watched
