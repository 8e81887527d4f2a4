"""Standard input and output as a channel of lines that nothing else in the process can touch.

The library's stdio transport parses each line, which hides the duplicate keys and rounded numbers
that the gateway refuses. These lines stay bytes.
"""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import TypeVar

T = TypeVar("T")

LONGEST_LINE_BYTES = 64 * 2**20


class LineTooLong(Exception):
    """The line has been skipped."""


class Pipes:
    def __init__(self) -> None:
        """From here on, whatever else is printed goes to standard error."""
        self._input = os.fdopen(os.dup(0), "rb", closefd=False)
        self._output = os.dup(1)
        os.dup2(2, 1)
        self._writing = asyncio.Lock()

    async def read(self) -> bytes:
        """Empty at the end. Raises `LineTooLong`."""
        return await _aside(self._read)

    async def write(self, line: bytes) -> None:
        """A client that has gone misses it."""
        async with self._writing:
            with suppress(OSError):
                await _aside(partial(self._write, line + b"\n"))

    def _read(self) -> bytes:
        line = part = self._input.readline(LONGEST_LINE_BYTES)
        while len(part) == LONGEST_LINE_BYTES and not part.endswith(b"\n"):
            part = self._input.readline(LONGEST_LINE_BYTES)
        if part is not line:
            raise LineTooLong(f"a message is larger than {LONGEST_LINE_BYTES} bytes")
        return line

    def _write(self, data: bytes) -> None:
        left = memoryview(data)
        while left:
            left = left[os.write(self._output, left) :]


async def _aside(blocking: Callable[[], T]) -> T:
    """Unlike `to_thread`, it lets the process end while a silent client keeps the call blocked."""
    done: Future[T] = Future()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            done.set_result(blocking())
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(done)
