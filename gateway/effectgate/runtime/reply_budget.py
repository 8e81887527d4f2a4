"""Limits the memory that one target's large replies hold, from first byte until they are used.

Past the limit, replies are left unread on their connections. The oldest always goes on, so they
cannot all wait for each other. Each target has its own budget, so a slow one holds up no other.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.json import encode

from effectgate.runtime.pacing import give_way
from effectgate_adapters import Reply, backpressure

_MOST_BYTES = 32 * 2**20


class Reservation:
    def __init__(self, of: "ReplyBudget") -> None:
        self.size_bytes = 0
        self.is_open = True
        self.timeouts: list[asyncio.Timeout] = []
        self._budget = of

    async def grow(self, total_bytes: int) -> None:
        self._hold(total_bytes)
        if self._must_wait():
            with _paused(self.timeouts):
                while self._must_wait():
                    await self._budget.until_some_is_freed()

    def _must_wait(self) -> bool:
        return (
            self.is_open and self._budget.is_full and next(iter(self._budget.holders)) is not self
        )

    async def until_free(self) -> None:
        await give_way()
        while self._budget.is_full:
            await self._budget.until_some_is_freed()

    async def arrived(self, reply: Reply) -> None:
        """Count a reply whose adapter did not, and wait for a turn to work on it."""
        size_bytes = self.size_bytes or len(encode(reply.record))
        if size_bytes > backpressure.SMALL_REPLY_BYTES:
            self._hold(size_bytes)
        await give_way(self.size_bytes)

    def _hold(self, total_bytes: int) -> None:
        if self.is_open:  # an adapter's own tasks may outlast the request
            self._budget.holders[self] = None
            self._budget.used_bytes += total_bytes - self.size_bytes
            self.size_bytes = total_bytes


@contextmanager
def _paused(timeouts: list[asyncio.Timeout]) -> Iterator[None]:
    time = asyncio.get_running_loop().time
    left_s = {
        each: when - time() for each in timeouts if (when := each.when()) and not each.expired()
    }
    for each in left_s:
        each.reschedule(None)
    try:
        yield
    finally:
        for each in left_s.keys() & timeouts:
            each.reschedule(time() + left_s[each])


class ReplyBudget:
    def __init__(self) -> None:
        self.used_bytes = 0
        self.holders: dict[Reservation, None] = {}
        self.freed = asyncio.Event()

    @property
    def is_full(self) -> bool:
        return self.used_bytes > _MOST_BYTES

    async def until_some_is_freed(self) -> None:
        self.freed.clear()
        await self.freed.wait()

    @contextmanager
    def reservation(self) -> Iterator[Reservation]:
        """For the one request that is sent inside it."""
        reservation = Reservation(self)
        former = backpressure.current.set(reservation)
        try:
            yield reservation
        finally:
            backpressure.current.reset(former)
            reservation.is_open = False
            if reservation in self.holders:
                del self.holders[reservation]
                self.used_bytes -= reservation.size_bytes
                self.freed.set()
