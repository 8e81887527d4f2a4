"""Messages to and from a server that is a child process.

The MCP library's own stdio transport passes on part of the gateway's environment, buffers a line
of any length, and lets the server write to the gateway's log. This one does none of those.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from effectgate_adapters.answers import TooLarge, decoded, mended
from effectgate_adapters.kinds.mcp.framing import ENDLESS, messages
from effectgate_adapters.kinds.mcp.settings import McpSettings, masked
from effectgate_adapters.process import Child, chunks, started

_EXIT_GRACE_S = 1.0
_MAX_UNREAD_BYTES = 64 * 2**20
_STDERR_TAIL_BYTES = 8192
_SHORTEST_SECRET = 4

Inbound = SessionMessage | Exception
Streams = tuple[MemoryObjectReceiveStream[Inbound], MemoryObjectSendStream[SessionMessage]]
WaitForMemory = Callable[[int], Awaitable[None]]
"""Given the size of a message that is about to be parsed. The stream is left unread meanwhile."""


class StdioServer:
    """One run of the server. `on_end` is called, with the reason, when it can answer no more."""

    def __init__(
        self,
        settings: McpSettings,
        folder: Path,
        max_reply_bytes: int,
        on_end: Callable[[str], None],
        wait_for_memory: WaitForMemory,
    ) -> None:
        self._settings = settings
        self._folder = folder
        self._max_reply_bytes = max_reply_bytes
        self._on_end = on_end
        self._wait_for_memory = wait_for_memory
        self._stderr = b""

    def last_words(self) -> str:
        """The last line the server wrote to stderr, made safe for a log or a terminal."""
        secrets = self._settings.embedded_secrets().union(
            value for value in self._settings.env.values() if len(value) >= _SHORTEST_SECRET
        )
        line = masked(decoded(self._stderr), secrets).strip().rpartition("\n")[2]
        return "".join(filter(str.isprintable, line))[-300:]

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Streams]:
        """Raises `NotStarted`."""
        async with started(
            self._settings.command, cwd=self._folder, env=self._settings.env
        ) as child:
            deliver, inbound = anyio.create_memory_object_stream[Inbound]()
            outbound, to_write = anyio.create_memory_object_stream[SessionMessage]()
            with deliver, inbound, outbound, to_write:
                pumps = [
                    asyncio.create_task(self._read(child, deliver)),
                    asyncio.create_task(self._write(child, to_write)),
                    asyncio.create_task(self._keep_stderr(child)),
                    asyncio.create_task(self._outlive(child)),
                ]
                try:
                    yield inbound, outbound
                finally:
                    child.stdin.close()
                    try:
                        await asyncio.wait(pumps[2:], timeout=_EXIT_GRACE_S)
                    finally:
                        for pump in pumps:
                            pump.cancel()
                        await asyncio.gather(*pumps, return_exceptions=True)

    async def _read(self, child: Child, deliver: MemoryObjectSendStream[Inbound]) -> None:
        reason = "the server exited"
        try:
            async for line in messages(chunks(child.stdout), self._max_reply_bytes):
                await self._wait_for_memory(len(line))
                if (message := parsed(line)) is not None:
                    await deliver.send(message)
        except TooLarge:
            reason = ENDLESS
            child.kill()
        finally:
            self._on_end(reason)
            deliver.close()

    async def _write(
        self, child: Child, to_write: MemoryObjectReceiveStream[SessionMessage]
    ) -> None:
        async for item in to_write:
            if child.stdin.is_closing() or child.stdin.get_write_buffer_size() > _MAX_UNREAD_BYTES:
                child.kill()
            else:
                line = item.message.model_dump_json(by_alias=True, exclude_unset=True)
                child.stdin.write(f"{line}\n".encode())

    async def _keep_stderr(self, child: Child) -> None:
        async for chunk in chunks(child.stderr):
            self._stderr = (self._stderr + chunk)[-_STDERR_TAIL_BYTES:]

    async def _outlive(self, child: Child) -> None:
        # What the server started could keep its output open, and hide that it has gone.
        await child.exited.wait()
        child.kill()


def parsed(line: bytes) -> SessionMessage | None:
    """None for a line that is no message, such as a banner."""
    # Leniently, so that a result holding NaN fails its call now and not at the timeout.
    with suppress(ValueError, RecursionError):
        message = json.loads(decoded(mended(line)))
        return SessionMessage(jsonrpc_message_adapter.validate_python(message, by_name=False))
    return None
