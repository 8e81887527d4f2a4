"""Passes a server's messages to the MCP library, on a transport where all calls share a stream."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from effectgate_adapters.answers import TooLarge, decoded, mended
from effectgate_adapters.backpressure import SMALL_REPLY_BYTES, Reservation


class Inbox:
    def __init__(self, on_end: Callable[[str], None]) -> None:
        """`on_end` is called, with the reason, when the server can answer no more."""
        self._on_end = on_end
        self.reservation: Reservation | None = None
        """That of the latest call. All of a target's calls share its budget."""

    @asynccontextmanager
    async def reading(self, texts: AsyncIterator[bytes], at_end: str) -> AsyncIterator[Any]:
        """Give the stream that the library reads. `at_end` says what the end of `texts` means."""
        deliver, inbound = anyio.create_memory_object_stream[SessionMessage]()

        async def read(reason: str) -> None:
            try:
                async for text in texts:
                    if len(text) > SMALL_REPLY_BYTES and self.reservation:
                        await self.reservation.until_free()
                    if message := _parsed(text):
                        await deliver.send(message)
            except TooLarge:
                reason = "the server sent a message that ran 1 GiB past `input_limits.reply`"
            finally:
                self._on_end(reason)
                deliver.close()

        with deliver, inbound:
            reader = asyncio.create_task(read(at_end))
            try:
                yield inbound
            finally:
                reader.cancel()
                await asyncio.gather(reader, return_exceptions=True)


def _parsed(text: bytes) -> SessionMessage | None:
    """None for text that is no message, such as a banner."""
    # Leniently, so that a result holding NaN fails its call now and not at the timeout.
    with suppress(ValueError, RecursionError):
        message = json.loads(decoded(mended(text)))
        return SessionMessage(jsonrpc_message_adapter.validate_python(message, by_name=False))
    return None
