"""Backpressure on large replies. An adapter says how much it has read, and may be made to wait."""

import asyncio
from contextvars import ContextVar
from typing import Any, Protocol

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


def timeout(seconds: float) -> "_Timeout":
    """As `asyncio.timeout`, less any wait for memory: that is no fault of the target's."""
    return _Timeout(seconds)


class _Timeout:
    """Each request enters two, and a class costs less than `asynccontextmanager`."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    async def __aenter__(self) -> None:
        self._timeouts = reservation.timeouts if (reservation := current.get()) else []
        self._running = await asyncio.timeout(self._seconds).__aenter__()
        self._timeouts.append(self._running)

    async def __aexit__(self, *raised: Any) -> None:
        self._timeouts.remove(self._running)
        await self._running.__aexit__(*raised)


async def reserve(total_bytes: int) -> None:
    """Call it as a reply grows, inside the request's timeout. It may wait for memory."""
    if total_bytes > SMALL_REPLY_BYTES and (reservation := current.get()):
        await reservation.grow(total_bytes)
