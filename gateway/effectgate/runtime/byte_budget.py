"""Limits on the memory that callers' large request bodies and arguments may take."""

import asyncio
import sys
from collections import Counter
from collections.abc import Hashable

from effectgate_journal.errors import Refused
from effectgate_journal.model.operation import Operation

SMALL_BYTES = 16 * 2**10
"""Values up to this size use no budget. Limits on their number bound their memory."""

BODIES_BYTES = 40 * 2**20
FORMS_BYTES = 8 * 2**20
UNSETTLED_BYTES = 128 * 2**20

_ONE_PARTYS_SHARE = 0.8
_MOST_WAITING, _MOST_WAITING_PER_PARTY = 128, 32
"""Waiting is bounded too, because each waiting connection buffers about 300 KiB."""


class ByteBudget:
    """An amount of memory that no one party can fill. While it is unused, any one value fits."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._held: dict[Hashable, tuple[Hashable, int]] = {}
        self._by_party: Counter[Hashable] = Counter()
        self._waiting: Counter[Hashable] = Counter()
        self._released = asyncio.Event()

    def fits(self, holder: Hashable, party: Hashable, size_bytes: int) -> bool:
        """Whether this size fits in place of what the holder has now."""
        own_bytes, used_bytes = self._held.get(holder, (party, 0))[1], self._by_party.total()
        if size_bytes <= SMALL_BYTES or used_bytes == own_bytes:
            return True
        more_bytes = size_bytes - own_bytes
        return (
            used_bytes + more_bytes <= self._most_bytes
            and self._by_party[party] + more_bytes <= self._most_bytes * _ONE_PARTYS_SHARE
        )

    async def acquire(
        self, holder: Hashable, party: Hashable, size_bytes: int, deadline_s: float
    ) -> None:
        """Reserve the size once it fits. Raises `Refused` at the deadline, or if too many wait."""
        if not self.fits(holder, party, size_bytes):
            waiting = self._waiting
            if waiting[party] >= _MOST_WAITING_PER_PARTY or waiting.total() >= _MOST_WAITING:
                raise over_budget()
            waiting[party] += 1
            try:
                async with asyncio.timeout_at(deadline_s):
                    while not self.fits(holder, party, size_bytes):
                        await self._released.wait()
            except TimeoutError:
                raise over_budget() from None
            finally:
                waiting -= Counter([party])
        self.reserve(holder, party, size_bytes)

    def reserve(self, holder: Hashable, party: Hashable, size_bytes: int) -> None:
        """Reserve the size whether or not it fits."""
        self.release(holder)
        if size_bytes > SMALL_BYTES:
            self._held[holder] = party, size_bytes
            self._by_party[party] += size_bytes

    def release(self, holder: Hashable) -> None:
        if holder in self._held:
            party, size_bytes = self._held.pop(holder)
            self._by_party -= Counter({party: size_bytes})
            self._released.set()  # wakes every waiter, oldest first
            self._released.clear()


def over_budget() -> Refused:
    message = "too many large requests are in progress; send this one again shortly"
    return Refused("queue_full", message, retry_after_ms=1000)


def footprint(operation: Operation) -> tuple[Hashable, int]:
    """Return the party that proposed an operation, and the memory that its arguments take."""
    texts = operation.manifest, operation.ordered_arguments, operation.encrypted_arguments
    return (operation.tenant, operation.proposer.subject), sum(map(sys.getsizeof, texts))
