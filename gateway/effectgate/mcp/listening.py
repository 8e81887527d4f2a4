"""Serves the streams of notifications that belong to no call.

An older client opens one with `GET`, and a client of 2026-07-28 with `subscriptions/listen`. A
stream ends when its client leaves or falls too far behind, when its credential stops being valid,
and when the gateway stops.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress

from mcp import MCPError, types
from mcp.shared.subscriptions import SUBSCRIPTION_ID_META_KEY

from effectgate.mcp import notifications
from effectgate.mcp.cancellation import leave
from effectgate.mcp.envelopes import Rejected
from effectgate.mcp.exchange import SIGNED_OUT, Exchange
from effectgate.mcp.sessions import COLLECTS_FOR_S, Sessions
from effectgate_journal.model.operation import Json

_MOST_STREAMS = 1024
_MOST_FOR_ONE_CALLER = 256
_MOST_URIS = 1000
_URIS = "resourceSubscriptions"
_LISTS = {
    "toolsListChanged": "notifications/tools/list_changed",
    "promptsListChanged": "notifications/prompts/list_changed",
    "resourcesListChanged": "notifications/resources/list_changed",
}


class Listening:
    def __init__(self, sessions: Sessions, stopped: asyncio.Event) -> None:
        self._sessions, self._stopped = sessions, stopped
        self._open: Counter[tuple[str, str]] = Counter()

    async def to_session(self, exchange: Exchange) -> None:
        """Serve a `GET`, which replaces the session's earlier one. Raises `MCPError`."""

        def is_wanted(method: str, params: Mapping[str, Json]) -> bool:
            return exchange.client.takes(method, params, session.log_level or "debug")

        with self._place(exchange):
            session = self._sessions.open(exchange.gateway, exchange.client)
            if session.reader:
                leave(session.reader.gone, cancelled=False)
            session.reader, ran_out = exchange, False
            try:
                async with session.reading:
                    stream = await session.stream(exchange.gateway)
                    stream.is_wanted = is_wanted
                    exchange.reply.open()
                    ran_out = await self._relay(exchange, stream, exchange.notify)
            finally:
                if session.reader is exchange:
                    session.reader = None
                    session.rest_after(0 if ran_out else COLLECTS_FOR_S)

    async def to_subscription(self, exchange: Exchange) -> dict[str, Json]:
        """Serve `subscriptions/listen`. Raises `MCPError`."""
        wanted, meta = exchange.params["notifications"], {SUBSCRIPTION_ID_META_KEY: exchange.id}
        uris = list(dict.fromkeys(wanted.get(_URIS) or ()))
        if len(uris) > _MOST_URIS:
            raise MCPError(types.INVALID_PARAMS, f"a stream takes {_MOST_URIS} resources at most")
        honoured: dict[str, Json] = {name: True for name in _LISTS if wanted.get(name)}
        methods = {"notifications/resources/updated", *(_LISTS[name] for name in honoured)}

        def pass_on(method: str, params: Mapping[str, Json]) -> bool:
            return exchange.notify(method, {**params, "_meta": meta})

        with self._place(exchange):
            async with notifications.stream(exchange.gateway) as stream:
                stream.is_wanted = lambda method, params: method in methods
                for uri in uris:
                    if exchange.gone.done():
                        break
                    with suppress(MCPError):
                        await stream.subscribe(uri)
                        honoured.setdefault(_URIS, []).append(uri)
                acknowledged = {"notifications": honoured, "_meta": meta}
                exchange.notify("notifications/subscriptions/acknowledged", acknowledged)
                await self._relay(exchange, stream, pass_on)
        if not await exchange.credential.is_good():
            raise MCPError(types.INVALID_REQUEST, f"unauthenticated: {SIGNED_OUT}")
        return {"_meta": meta}

    @contextmanager
    def _place(self, exchange: Exchange) -> Iterator[None]:
        if not exchange.may_stream:
            raise Rejected(406, "the Accept header must include text/event-stream")
        party = exchange.gateway.caller.tenant, exchange.gateway.caller.subject
        if self._open[party] >= _MOST_FOR_ONE_CALLER or self._open.total() >= _MOST_STREAMS:
            raise Rejected(429, "too many streams of notifications are open")
        exchange.credential.minds_expiry = True
        self._open[party] += 1
        try:
            yield
        finally:
            self._open -= Counter([party])

    async def _relay(
        self,
        exchange: Exchange,
        stream: notifications.Stream,
        pass_on: Callable[[str, Mapping[str, Json]], bool],
    ) -> bool:
        """Return True if the notifications ran out, as when their caller has been removed."""

        async def pump() -> bool:
            async for method, params in stream:
                if not pass_on(method, params):
                    return False  # a client that listens anew knows that it has missed some
            return True

        tasks: list[asyncio.Task[bool]] = [
            asyncio.create_task(pump()),
            asyncio.create_task(self._stopped.wait()),
        ]
        try:
            await asyncio.wait([*tasks, exchange.gone], return_when=asyncio.FIRST_COMPLETED)
            return tasks[0].done() and tasks[0].result()
        finally:
            for each in tasks:
                each.cancel()
            await asyncio.wait(tasks)
