"""Remembers what a client from before 2026-07-28 has set up: its log level and its subscriptions.

Only this process knows them, and no request needs them, so a session is stored only once it has
some. A session's notifications are collected while it has a `GET` stream, and for a short while
without one, so that a client that reconnects misses nothing.
"""

import asyncio
from collections import Counter, OrderedDict
from contextlib import AsyncExitStack, suppress
from typing import TypeAlias

from mcp import MCPError, types

from effectgate.interface.gateway import Gateway
from effectgate.mcp import notifications
from effectgate.mcp.cancellation import leave
from effectgate.mcp.clients import Client
from effectgate.mcp.exchange import Exchange

_MOST_SESSIONS = 4096
_MOST_FOR_ONE_CALLER = 512
_MOST_ENDED = 4096
_MOST_URIS_BYTES = 64 * 2**10
COLLECTS_FOR_S = 60

_Key: TypeAlias = tuple[tuple[str, str], str | None, str]


class Session:
    def __init__(self) -> None:
        self.log_level: str | None = None
        self.reader: Exchange | None = None
        """The `GET` request that takes its notifications."""
        self.reading = asyncio.Lock()
        self._uris: set[str] = set()
        self._collecting: tuple[Gateway, notifications.Stream] | None = None
        self._stack, self._changing = AsyncExitStack(), asyncio.Lock()
        self._timer: asyncio.TimerHandle | None = None

    async def stream(self, gateway: Gateway) -> notifications.Stream:
        """Return its notifications. They are authorised for the credential of this request."""
        async with self._changing:
            return await self._stream(gateway)

    async def subscribe(self, gateway: Gateway, uri: str) -> None:
        """Raises `MCPError`."""
        async with self._changing:
            if sum(len(each.encode()) for each in self._uris | {uri}) > _MOST_URIS_BYTES:
                raise MCPError(types.INVALID_PARAMS, "this session has too many subscriptions")
            in_use = self._collecting if self.reading.locked() else None
            stream = in_use[1] if in_use else await self._stream(gateway)
            await stream.subscribe(uri)
            self._uris.add(uri)

    async def unsubscribe(self, uri: str) -> None:
        async with self._changing:
            self._uris.discard(uri)
            if self._collecting:
                await self._collecting[1].unsubscribe(uri)

    def rest_after(self, delay_s: float) -> None:
        """Stop collecting notifications, unless the session has a reader by then."""
        if self._timer:
            self._timer.cancel()
        if self._collecting:
            keep_running = self._collecting[0].keep_running
            self._timer = asyncio.get_running_loop().call_later(
                delay_s, lambda: keep_running(asyncio.create_task(self._rest()))
            )

    def end(self) -> None:
        if self.reader:
            leave(self.reader.gone, cancelled=False)
        self.reader = None
        self.rest_after(0)

    async def _stream(self, gateway: Gateway) -> notifications.Stream:
        if not (self._collecting and self._collecting[0].caller == gateway.caller):
            await self._stop_collecting()
            stream = await self._stack.enter_async_context(notifications.stream(gateway))
            self._collecting = gateway, stream
            for uri in sorted(self._uris):
                with suppress(MCPError):  # it is tried again with the session's next stream
                    await stream.subscribe(uri)
        self.rest_after(COLLECTS_FOR_S)
        return self._collecting[1]

    async def _rest(self) -> None:
        async with self._changing:
            if self.reader is None:
                await self._stop_collecting()

    async def _stop_collecting(self) -> None:
        self._collecting = None
        await self._stack.aclose()


class Sessions:
    def __init__(self) -> None:
        self._by_last_use: OrderedDict[_Key, Session] = OrderedDict()
        self._counts: Counter[tuple[str, str]] = Counter()
        self._ended: OrderedDict[_Key, None] = OrderedDict()

    def find(self, gateway: Gateway, client: Client) -> Session | None:
        key = _key(gateway, client)
        if session := self._by_last_use.get(key):
            self._by_last_use.move_to_end(key)
        return session

    def open(self, gateway: Gateway, client: Client) -> Session:
        """Raises `MCPError`."""
        if not client.label:
            raise MCPError(types.INVALID_REQUEST, "send the Mcp-Session-Id that initialize gave")
        if session := self.find(gateway, client):
            return session
        key = _key(gateway, client)
        is_own_fault = self._counts[key[0]] >= _MOST_FOR_ONE_CALLER
        if is_own_fault or len(self._by_last_use) >= _MOST_SESSIONS:
            # Fewer streams are allowed than sessions, so one of these has no reader.
            idle = (name for name, each in self._by_last_use.items() if not each.reader)
            self._forget(next(name for name in idle if name[0] == key[0] or not is_own_fault))
        self._counts[key[0]] += 1
        session = self._by_last_use[key] = Session()
        return session

    def end(self, gateway: Gateway, client: Client) -> None:
        key = _key(gateway, client)
        self._forget(key)
        self._ended[key] = None
        if len(self._ended) > _MOST_ENDED:
            self._ended.popitem(last=False)

    def has_ended(self, gateway: Gateway, client: Client) -> bool:
        return client.is_old and _key(gateway, client) in self._ended

    def _forget(self, key: _Key) -> None:
        if session := self._by_last_use.pop(key, None):
            self._counts -= Counter([key[0]])
            session.end()


def _key(gateway: Gateway, client: Client) -> _Key:
    caller = gateway.caller
    return (caller.tenant, caller.subject), caller.task_id, client.label
