"""Reads and writes lines on standard input and output, and keeps other code away from them.

The library's stdio transport parses each line, which would hide the duplicate keys and rounded
numbers that the gateway refuses. Here the lines stay bytes.
"""

import asyncio
import os
import select
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import TypeVar

from effectgate.errors import EffectgateError

T = TypeVar("T")

LONGEST_LINE_BYTES = 64 * 2**20


class LineTooLong(EffectgateError):
    """A line was too long to read, and has been skipped."""


class Pipes:
    def __init__(self) -> None:
        """Take over both streams. Anything else that is printed goes to standard error."""
        self._input = os.fdopen(os.dup(0), "rb", closefd=False)
        self._output = os.dup(1)
        os.dup2(2, 1)
        self._writing = asyncio.Lock()
        self._whole_line = threading.Lock()
        """A write that is cancelled goes on in its thread, and the next must not cut into it."""

    @property
    def has_reader(self) -> bool:
        """False once nobody holds the other end of the output, as when the client has died."""
        watch = select.poll()
        watch.register(self._output, select.POLLOUT)
        return not any(events & (select.POLLERR | select.POLLHUP) for _, events in watch.poll(0))

    async def read(self) -> bytes:
        """Return the next line, or no bytes at the end of the input. Raises `LineTooLong`."""
        return await in_daemon_thread(self._read)

    async def write(self, line: bytes) -> None:
        """Write one line. It is dropped if the client has gone."""
        async with self._writing:
            with suppress(OSError):
                await in_daemon_thread(partial(self._write, line + b"\n"))

    def _read(self) -> bytes:
        line = part = self._input.readline(LONGEST_LINE_BYTES)
        while len(part) == LONGEST_LINE_BYTES and not part.endswith(b"\n"):
            part = self._input.readline(LONGEST_LINE_BYTES)
        if part is not line:
            raise LineTooLong(f"the message is larger than {LONGEST_LINE_BYTES} bytes")
        return line

    def _write(self, data: bytes) -> None:
        left = memoryview(data)
        with self._whole_line:
            while left:
                left = left[os.write(self._output, left) :]


async def in_daemon_thread(blocking: Callable[[], T]) -> T:
    """Run a blocking call in a thread that, unlike `to_thread`'s, does not delay the exit."""
    done: Future[T] = Future()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            done.set_result(blocking())
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(done)
