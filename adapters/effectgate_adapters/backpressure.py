"""Backpressure on large replies. An adapter says how much it has read, and may be made to wait."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from typing import Protocol

SMALL_REPLY_BYTES = 128 * 2**10
"""A reply of this size never waits."""


class Reservation(Protocol):
    timeouts: list[asyncio.Timeout]
    """These stand still while it makes the reply wait."""

    async def grow(self, total_bytes: int) -> None: ...

    async def until_free(self) -> None:
        """For the reader of a stream that carries many replies, before it passes a large one on."""


current: ContextVar[Reservation | None] = ContextVar("reservation", default=None)
"""Whoever calls `send` may set it."""


@asynccontextmanager
async def timeout(seconds: float) -> AsyncIterator[None]:
    """As `asyncio.timeout`, less any wait for memory: that is no fault of the target's."""
    timeouts = reservation.timeouts if (reservation := current.get()) else []
    async with asyncio.timeout(seconds) as running:
        timeouts.append(running)
        try:
            yield
        finally:
            timeouts.remove(running)


async def reserve(total_bytes: int) -> None:
    """Call it as a reply grows, inside the request's timeout. It may wait for memory."""
    if total_bytes > SMALL_REPLY_BYTES and (reservation := current.get()):
        await reservation.grow(total_bytes)
