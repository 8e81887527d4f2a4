"""Asks one session's server to announce changes: to its lists, and to the resources in demand.

The older protocols announce changes to lists unasked, and have a request for each resource. The
newer one announces only on a stream that was opened for the purpose. After any gap in which an
announcement could have been missed, this module makes one itself.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any

from mcp import ClientSession, MCPError, types
from mcp.client.subscriptions import listen

from effectgate_adapters.kinds.mcp.call import is_modern, send_request
from effectgate_adapters.kinds.mcp.notifications import (
    PROMPTS_CHANGED,
    RESOURCE_UPDATED,
    RESOURCES_CHANGED,
    TOOLS_CHANGED,
    Notifications,
)
from effectgate_adapters.kinds.mcp.owner import Owner

_SUBSCRIBE_S = 5.0


class Subscriptions:
    def __init__(self, owner: Owner, notifications: Notifications) -> None:
        self._owner, self._notifications = owner, notifications
        self._earlier = list(owner.subscriptions)
        self._turn = asyncio.Lock()
        self._active: dict[str, asyncio.Task[None] | None] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self, session: ClientSession) -> None:
        """Follow the server's lists, and renew what an earlier session had."""
        has = session.server_capabilities or types.ServerCapabilities()
        lists = {
            TOOLS_CHANGED: ("tools_list_changed", has.tools),
            PROMPTS_CHANGED: ("prompts_list_changed", has.prompts),
            RESOURCES_CHANGED: ("resources_list_changed", has.resources),
        }
        changing = {method: key for method, (key, it) in lists.items() if it and it.list_changed}

        def announce(*methods: str) -> None:
            for method in methods:
                self._notifications.announce(method, {})

        if changing and is_modern(session):
            wanted = dict.fromkeys(changing.values(), True)
            _, opened = self._follow(session, wanted, partial(announce, *changing))
            await asyncio.wait([opened])
        if self._owner.has_connected:  # The loss of a session already counts as a change of tools.
            announce(*(method for method in changing if method != TOOLS_CHANGED))
        self._owner.has_connected = True
        if self._earlier:
            self._spawn(self._renew(session))

    async def update(self, session: ClientSession, uri: str) -> None:
        """Subscribe or unsubscribe, so that the server agrees with the owner's count."""
        async with self._turn:
            if uri in self._owner.subscriptions and uri not in self._active:
                self._active[uri] = await self._subscribe(session, uri)
            elif uri not in self._owner.subscriptions and uri in self._active:
                if stream := self._active.pop(uri):
                    stream.cancel()
                else:
                    await send_request(session, "resources/unsubscribe", {"uri": uri})

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _subscribe(self, session: ClientSession, uri: str) -> asyncio.Task[None] | None:
        if not is_modern(session):
            await send_request(session, "resources/subscribe", {"uri": uri})
            return None
        on_gap = partial(self._notifications.announce, RESOURCE_UPDATED, {"uri": uri})
        stream, opened = self._follow(session, {"resource_subscriptions": [uri]}, on_gap)
        try:
            if isinstance(honoured := await opened, Exception):
                raise honoured
            if uri not in (honoured.resource_subscriptions or ()):
                raise MCPError(types.INVALID_PARAMS, "The server announces no updates to this URI")
        except BaseException:
            stream.cancel()
            raise
        return stream

    async def _renew(self, session: ClientSession) -> None:
        for uri in self._earlier:
            with suppress(Exception):
                async with asyncio.timeout(_SUBSCRIBE_S):
                    await self.update(session, uri)
            if uri in self._owner.subscriptions:
                self._notifications.announce(RESOURCE_UPDATED, {"uri": uri})

    def _follow(
        self, session: ClientSession, wanted: dict[str, Any], on_gap: Callable[[], None]
    ) -> tuple[asyncio.Task[None], asyncio.Future[types.SubscriptionFilter | Exception]]:
        """Keep a stream open. The future says how the first try went."""
        opened: asyncio.Future[types.SubscriptionFilter | Exception] = asyncio.Future()

        async def follow() -> None:
            while True:
                was_open = False
                try:
                    async with (
                        asyncio.timeout(_SUBSCRIBE_S) as ack,
                        listen(session, **wanted) as it,
                    ):
                        ack.reschedule(None)
                        was_open = True
                        on_gap() if opened.done() else opened.set_result(it.honored)
                        async for _ in it:
                            pass  # The router takes the events, so this only waits for the end.
                except Exception as error:
                    if not opened.done():
                        opened.set_result(error)
                if was_open and "tools_list_changed" in wanted:
                    self._notifications.tools_may_have_changed()
                await asyncio.sleep(_SUBSCRIBE_S)

        task = self._spawn(follow())
        return task, opened

    def _spawn(self, work: Any) -> asyncio.Task[None]:
        task: asyncio.Task[None] = asyncio.create_task(work, context=Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
