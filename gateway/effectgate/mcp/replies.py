"""Writes the answer to one HTTP request: plain JSON, or an event stream if something comes first.

Nothing that is told to a reply waits for its client. Messages queue, up to a bound, for a task that
writes them, so a slow reader holds up neither a server nor an operation. That task checks the
caller's credential again before each write.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec.json import encode
from starlette.types import Send

from effectgate.mcp.jsonrpc import Message

_MOST_QUEUED_BYTES = 2**20
_PING_AFTER_S = 15
"""Proxies close a connection that is silent for long."""
_STREAM_HEADERS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


class Reply:
    def __init__(self, send: Send, is_signed_in: Callable[[], Awaitable[bool]]) -> None:
        self.headers: list[tuple[bytes, bytes]] = []
        self._send, self._is_signed_in = send, is_signed_in
        self._queued = bytearray()
        self._news = asyncio.Event()
        self._writer: asyncio.Task[None] | None = None
        self._is_closed = False

    def open(self) -> None:
        """Make it an event stream."""
        if self._writer is None:
            self._writer = asyncio.create_task(self._write())

    def tell(self, message: Message, *, is_vital: bool = False) -> bool:
        """Queue a message. Return False, and drop it, if the client is too far behind for it."""
        if self._is_closed or (len(self._queued) > _MOST_QUEUED_BYTES and not is_vital):
            return False
        self._queued += _event(message)
        self._news.set()
        self.open()
        return True

    async def finish(self, message: Message | None, status: int = 200) -> None:
        """Send the last message. A stream has already been given its status."""
        self._is_closed = True
        if self._writer:
            self._news.set()
            await self._writer
            return await self._body(_event(message) if message else b"", more=False)
        body = encode({"jsonrpc": "2.0", **message}) if message else b""
        headers = [] if status == 204 else [(b"content-length", b"%d" % len(body))]
        await self._start(status, [*headers, (b"content-type", b"application/json")])
        return await self._body(body, more=False)

    def abandon(self) -> None:
        self._is_closed = True
        if self._writer:
            self._writer.cancel()

    async def _write(self) -> None:
        await self._start(200, _STREAM_HEADERS)
        while await self._is_signed_in():
            self._news.clear()
            chunk = bytes(self._queued)
            self._queued.clear()
            if chunk or not self._is_closed:
                await self._body(chunk or b": ping\n\n", more=True)
            if self._is_closed and not self._queued:
                return
            with suppress(TimeoutError):
                async with asyncio.timeout(_PING_AFTER_S):
                    await self._news.wait()
        self._is_closed = True

    async def _start(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        headers = [*headers, *self.headers]
        with suppress(OSError):  # the client has left, which is noticed elsewhere
            await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def _body(self, body: bytes, more: bool) -> None:
        with suppress(OSError):
            await self._send({"type": "http.response.body", "body": body, "more_body": more})


def _event(message: Message) -> bytes:
    return b"event: message\ndata: %b\n\n" % encode({"jsonrpc": "2.0", **message})
