"""Gives one caller the notifications that belong to no call.

    async with notifications.stream(gateway) as stream:
        await stream.subscribe("file:///notes.txt")
        async for method, params in stream: ...

What a server says is only noted when it arrives. It is authorised and masked when the reader takes
it, under the configuration of that moment. A repeated change or update is noted once, and log
messages are dropped when too many wait, so a stream that nobody reads stays small.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self, TypeAlias

from mcp import MCPError, types
from msgspec.json import encode

from effectgate.config import Config
from effectgate.interface.gateway import Gateway
from effectgate.interface.mcp_servers import Server, ServerUnavailable, Source
from effectgate.mcp.list_changes import LISTS, ListChanges, ListName
from effectgate.mcp.offered import RESOURCES
from effectgate.mcp.routing import Route
from effectgate.mcp.server_reads import as_errors, missing, routed
from effectgate_journal.errors import JournalUnavailable, Refused
from effectgate_journal.model.operation import Json

log = logging.getLogger(__name__)

Notification: TypeAlias = tuple[str, dict[str, Json]]

_UPDATED = "notifications/resources/updated"
_PRIVATE = ("notifications/message", "notifications/elicitation/complete")
_CHANGED: Mapping[str, ListName] = {f"notifications/{each}/list_changed": each for each in LISTS}
_MOST_SUBSCRIPTIONS = 256
_LONGEST_URI = 8192
_MOST_WAITING = 1024
_MOST_WAITING_BYTES = 2**20
_RELOAD_POLL_S = 0.25
_REVIEW_S = 60.0
"""How often to look for what nothing announces: drift, and a server or policy that is back."""
_LEAST_BETWEEN_CHECKS_S = 0.2
"""Some servers announce a change whenever they are asked for their list."""


@dataclass(slots=True)
class _Subscription:
    route: Route
    undo: Callable[[], Awaitable[None]] | None
    """None while the caller may not read the resource, or its server cannot be reached."""

    def covers(self, target: str, uri: str) -> bool:
        """An update may name a part of the resource."""
        own = self.route.name
        is_part = uri.startswith((own.removesuffix("/") + "/", own + "#", own + "?"))
        return target == self.route.source.target and (uri == own or is_part)


@dataclass(slots=True)
class _Noted:
    method: str
    targets: set[str] = field(default_factory=set)
    """The servers that said it. A list may also change for the gateway's own reasons."""
    params: Mapping[str, Json] = field(default_factory=dict)
    size_bytes: int = 0


class Stream:
    """An asynchronous iterator for one reader. It ends if the caller is no longer a principal."""

    def __init__(self, gateway: Gateway) -> None:
        self.is_wanted: Callable[[str, Mapping[str, Json]], bool] = lambda method, params: True
        """Its reader's filter. What the reader would drop must not label its scope."""
        self._gateway = gateway
        self._config: Config | None = None
        self._review_at_s = 0.0
        self._changes = ListChanges()
        self._checked_s: dict[ListName, float] = {}
        self._unchecked: set[str] = set()
        self._listening: dict[Hashable, Callable[[], None]] = {}
        self._subscriptions: dict[str, _Subscription] = {}
        self._subscribing = asyncio.Lock()
        self._waiting: dict[Hashable, _Noted] = {}
        self._waiting_bytes = 0
        self._arrived = asyncio.Event()
        self._is_closed = False

    async def subscribe(self, uri: str) -> None:
        """Raises `MCPError`."""
        route = await check_subscription(self._gateway, uri)
        async with self._subscribing:
            if uri in self._subscriptions or self._is_closed:
                return
            if len(self._subscriptions) >= _MOST_SUBSCRIPTIONS:
                message = f"A client may have at most {_MOST_SUBSCRIPTIONS} subscriptions."
                raise MCPError(types.INVALID_PARAMS, message)
            self._listen_to(route.source)
            # It is noted first, as a server may send an update before its answer.
            self._subscriptions[uri] = subscription = _Subscription(route, None)
            try:
                with as_errors():
                    subscription.undo = await _subscribe_for_client(route)
            except BaseException:
                del self._subscriptions[uri]
                raise

    async def unsubscribe(self, uri: str) -> None:
        async with self._subscribing:
            if (subscription := self._subscriptions.pop(uri, None)) and subscription.undo:
                await subscription.undo()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Notification:
        """Nothing is lost if it is cancelled."""
        time = asyncio.get_running_loop().time
        while not self._is_closed:
            if self._gateway.config is not self._config or time() >= self._review_at_s:
                await self._review()
            elif self._waiting:
                if notification := await self._take():
                    return notification
            else:
                self._arrived.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_RELOAD_POLL_S):
                        await self._arrived.wait()
        raise StopAsyncIteration

    async def begin(self) -> None:
        self._config = self._gateway.config
        self._review_at_s = asyncio.get_running_loop().time() + _REVIEW_S
        await self._listen()
        await self._changes.begin(self._gateway)

    def close(self) -> None:
        """It does not wait, since its reader may have been cancelled."""
        self._is_closed = True
        while self._listening:
            self._listening.popitem()[1]()
        if self._subscriptions:
            self._gateway.keep_running(asyncio.create_task(self._unsubscribe_all()))

    async def _unsubscribe_all(self) -> None:
        async with self._subscribing:
            undoings = [each.undo for each in self._subscriptions.values() if each.undo]
            self._subscriptions.clear()
            await asyncio.gather(*(each() for each in undoings))

    async def _review(self) -> None:
        """Follow the caller's roles and grants, and the servers, as they are now."""
        config = self._gateway.config
        if (caller := config.directory.current(self._gateway.caller)) is None:
            self.close()
            return
        self._gateway = replace(self._gateway, caller=caller)
        # A failure lasts until the next review, since each delivery is authorised anyway.
        with suppress(Refused, JournalUnavailable):
            await self._listen()
            await self._renew_subscriptions()
        for method, name in _CHANGED.items():
            if config is not self._config or name == "tools" or method in self._unchecked:
                self._note(method, _Noted(method))
        self._config = config
        self._review_at_s = asyncio.get_running_loop().time() + _REVIEW_S

    async def _listen(self) -> None:
        servers = [each for each in self._gateway.servers() if await each.is_granted()]
        for opened in self._listening.keys() - {each.opened for each in servers}:
            self._listening.pop(opened)()
        for server in servers:
            self._listen_to(server)

    def _listen_to(self, server: Server) -> None:
        if server.opened not in self._listening and not self._is_closed:
            self._listening[server.opened] = server.listen(partial(self._hear, server.target))

    async def _renew_subscriptions(self) -> None:
        async with self._subscribing:
            down: set[str] = set()
            for each in self._subscriptions.values():
                source = await self._reader_of(each.route.source.target, each.route.name)
                if each.undo and not (source and source.opened is each.route.source.opened):
                    undo, each.undo = each.undo, None
                    await undo()
                if source and not each.undo and source.target not in down:
                    each.route = replace(each.route, source=source)
                    try:
                        each.undo = await source.subscribe(each.route.name)
                    except ServerUnavailable as error:
                        log.warning("a subscription was not renewed: %s", error)
                        down.add(source.target)

    async def _reader_of(self, target: str, uri: str) -> Source | None:
        for source in await self._gateway.sources("resources"):
            if source.target == target and await source.allows({"uri": uri}, at_once=True):
                return source
        return None

    def _hear(self, target: str, is_own: bool, method: str, params: Mapping[str, Json]) -> None:
        if method in _CHANGED:
            self._note(method, _Noted(method, {target}))
        elif method == _UPDATED and isinstance(uri := params.get("uri"), str):
            subscribed = (each for each in self._subscriptions.values() if each.covers(target, uri))
            for prefix in {each.route.prefix for each in subscribed}:
                # Anything else in it may have been meant for another subscriber.
                said = {"uri": uri, "prefix": prefix}
                self._note((target, prefix, uri), _Noted(method, {target}, said, len(uri)))
        elif method in _PRIVATE and is_own:
            self._note(object(), _Noted(method, {target}, params, len(encode(params))))

    def _note(self, key: Hashable, noted: _Noted) -> None:
        share = 2 if noted.method in _PRIVATE else 1  # messages leave room for updates
        has_room = (
            len(self._waiting) < _MOST_WAITING // share
            and self._waiting_bytes + noted.size_bytes <= _MOST_WAITING_BYTES // share
        )
        if key in self._waiting:
            self._waiting[key].targets |= noted.targets
        elif has_room or noted.method in _CHANGED:
            self._waiting[key] = noted
            self._waiting_bytes += noted.size_bytes
            self._arrived.set()

    async def _take(self) -> Notification | None:
        key = next(iter(self._waiting))
        noted = self._waiting.pop(key)
        self._waiting_bytes -= noted.size_bytes
        try:
            params = await self._authorised(noted)
        except (Refused, JournalUnavailable):
            self._unchecked |= {noted.method} & _CHANGED.keys()
            return None
        except asyncio.CancelledError:
            self._note(key, noted)
            if key in self._waiting:  # it keeps its turn
                self._waiting = {key: self._waiting[key], **self._waiting}
            raise
        self._unchecked.discard(noted.method)
        is_told = params is not None and self.is_wanted(noted.method, params)
        return (noted.method, params or {}) if is_told else None

    async def _authorised(self, noted: _Noted) -> dict[str, Json] | None:
        """The params to deliver, or None if this caller is not to be told."""
        if name := _CHANGED.get(noted.method):
            time = asyncio.get_running_loop().time
            await asyncio.sleep(self._checked_s.get(name, 0) + _LEAST_BETWEEN_CHECKS_S - time())
            self._checked_s[name] = time()
            return (
                {} if await self._changes.has_changed(self._gateway, name, noted.targets) else None
            )
        (target,) = noted.targets
        if noted.method == _UPDATED:
            uri = noted.params["uri"]
            source = await self._reader_of(target, uri)
            if not source or await source.why_halted(source.tool):
                return None
            covering = [each for each in self._subscriptions.values() if each.covers(target, uri)]
            if covering:
                if all(each.route.name != uri for each in covering):  # the server wrote the rest
                    await source.label()
                return {"uri": noted.params["prefix"] + source.masked(uri)}
            return None
        for server in self._gateway.servers():
            is_safe = server.target == target and not server.may_echo_secrets
            is_due = is_safe and self.is_wanted(noted.method, noted.params)
            if is_due and await server.may_be_heard():
                await server.label_for_message()
                return dict(server.masked(dict(noted.params)))
        return None


async def _subscribe_for_client(route: Route) -> Callable[[], Awaitable[None]]:
    try:
        return await route.source.subscribe(route.name)
    except ServerUnavailable:  # the client is shown the server's error
        await route.source.label()
        raise


@asynccontextmanager
async def stream(gateway: Gateway) -> AsyncIterator[Stream]:
    """Raises `MCPError` on entry if the policy is unavailable."""
    opened = Stream(gateway)
    try:
        with as_errors():
            await opened.begin()
        yield opened
    finally:
        opened.close()


async def check_subscription(gateway: Gateway, uri: str) -> Route:
    """A caller may subscribe to what it can read with no approval. Raises `MCPError`."""
    if len(uri) > _LONGEST_URI:
        raise MCPError(types.INVALID_PARAMS, f"A URI may have at most {_LONGEST_URI} characters.")
    route = await routed(gateway, RESOURCES, uri)
    with as_errors():
        if not await route.source.allows({"uri": route.name}, at_once=True):
            raise missing(RESOURCES, uri)
    if "subscribe" not in route.source.pin.capabilities:
        raise MCPError(types.INVALID_PARAMS, "This resource's server offers no subscriptions.")
    return route


async def roots_changed(gateway: Gateway) -> None:
    """Tell the caller's own sessions. It starts none, so it needs no grant."""
    for server in gateway.servers():
        server.roots_changed()
