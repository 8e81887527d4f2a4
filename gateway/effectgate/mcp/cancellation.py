"""Tells whether a client cancelled a call or only lost its connection.

    2026-07-28 over HTTP    closing the connection cancels
    earlier, and stdio      only `notifications/cancelled` cancels

A notification names a request by an id that is unique only within one client. So it is matched
together with the `Mcp-Session-Id`, which `initialize` gives out, or which the relay makes up.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import TypeAlias

from starlette.requests import Request

from effectgate.api.context import hang_up
from effectgate.mcp.jsonrpc import SESSION_HEADER

Gone: TypeAlias = asyncio.Future[bool]
"""Completes when the client leaves. Its result is true if the client cancelled."""

_MOST_EARLY = 4096
_EARLY_FOR_S = 30


class OpenCalls:
    """The calls that this process is answering."""

    def __init__(self) -> None:
        self._open: dict[bytes, Gone] = {}
        self._early: OrderedDict[bytes, float] = OrderedDict()
        """The arrival time of each cancellation that matched no call, and may have overtaken it."""

    @contextmanager
    def watch(self, request: Request, request_id: object, closing_cancels: bool) -> Iterator[Gone]:
        loop = asyncio.get_running_loop()
        gone: Gone = loop.create_future()

        async def notice_closing() -> None:
            await hang_up(request)
            leave(gone, cancelled=closing_cancels)

        closed = loop.create_task(notice_closing())
        if name := _name(request, request_id):
            self._open[name] = gone
            if (at_s := self._early.pop(name, None)) and loop.time() - at_s < _EARLY_FOR_S:
                leave(gone, cancelled=True)
        try:
            yield gone
        finally:
            closed.cancel()
            if name and self._open.get(name) is gone:
                del self._open[name]

    def cancel(self, request: Request, request_id: object) -> None:
        if not (name := _name(request, request_id)):
            return
        if name in self._open:
            leave(self._open[name], cancelled=True)
        else:
            self._early[name] = asyncio.get_running_loop().time()
            if len(self._early) > _MOST_EARLY:
                self._early.popitem(last=False)


def leave(gone: Gone, cancelled: bool) -> None:
    if not gone.done():
        gone.set_result(cancelled)


def _name(request: Request, request_id: object) -> bytes | None:
    """Return a unique name for the request, or None if another client's could have the same."""
    session = request.headers.get(SESSION_HEADER)
    if not session or type(request_id) not in (int, str):
        return None
    parts = request.user.caller.caller_name, session, request_id
    return sha256(ascii(parts).encode()).digest()
