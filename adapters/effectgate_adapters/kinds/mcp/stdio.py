"""Exchanges messages with a server that is a child process.

The MCP library's own stdio transport passes on part of the gateway's environment, buffers a line
of any length, and lets the server write to the gateway's log. This one does none of those.
"""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import anyio
from mcp.shared.message import SessionMessage

from effectgate_adapters.answers import decoded
from effectgate_adapters.kinds.mcp.framing import messages
from effectgate_adapters.kinds.mcp.inbox import Inbox
from effectgate_adapters.kinds.mcp.settings import McpSettings, masked
from effectgate_adapters.process import Child, chunks, started

_EXIT_GRACE_S = 1.0
_MAX_UNREAD_BYTES = 64 * 2**20
_STDERR_TAIL_BYTES = 8192
_SHORTEST_SECRET = 4


class StdioServer:
    """One run of the server."""

    def __init__(self, settings: McpSettings, folder: Path, max_reply_bytes: int) -> None:
        self._settings, self._folder, self._max_reply_bytes = settings, folder, max_reply_bytes
        self._stderr = b""

    def last_log_line(self) -> str:
        """The last line that the server wrote to stderr, made safe for a log or a terminal."""
        secrets = self._settings.embedded_secrets().union(
            value for value in self._settings.env.values() if len(value) >= _SHORTEST_SECRET
        )
        line = masked(decoded(self._stderr), secrets).strip().rpartition("\n")[2]
        return "".join(filter(str.isprintable, line))[-300:]

    @asynccontextmanager
    async def streams(self, inbox: Inbox) -> AsyncIterator[Any]:
        """Raises `NotStarted`."""
        outbound, to_write = anyio.create_memory_object_stream[SessionMessage]()
        async with (
            outbound,
            to_write,
            started(self._settings.command, cwd=self._folder, env=self._settings.env) as child,
            inbox.reading(
                messages(chunks(child.stdout), self._max_reply_bytes), "the server exited"
            ) as inbound,
        ):
            work = self._write(child, to_write), self._keep_stderr(child), self._outlive(child)
            pumps = [asyncio.create_task(each) for each in work]
            try:
                yield inbound, outbound
            finally:
                child.stdin.close()
                try:
                    await asyncio.wait(pumps[1:], timeout=_EXIT_GRACE_S)
                finally:
                    for pump in pumps:
                        pump.cancel()
                    await asyncio.gather(*pumps, return_exceptions=True)

    async def _write(self, child: Child, to_write: AsyncIterable[SessionMessage]) -> None:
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
