"""The memory that callers' large values may take. Past it they are refused; small ones go on."""

import sys
from collections import Counter
from collections.abc import Hashable

from effectgate_journal.errors import Refused
from effectgate_journal.model.operation import Operation

SMALL_BYTES = 16 * 2**10
"""These are bounded by their count."""

BODIES_BYTES = 40 * 2**20
FORMS_BYTES = 8 * 2**20
UNSETTLED_BYTES = 128 * 2**20

_ONE_PARTYS_SHARE = 0.8


class ByteBudget:
    """One party cannot use it all. While none is used, it takes a value of any size."""

    def __init__(self, most_bytes: int) -> None:
        self._most_bytes = most_bytes
        self._held: dict[Hashable, tuple[Hashable, int]] = {}
        self._by_party: Counter[Hashable] = Counter()
        self._used_bytes = 0

    def fits(self, holder: Hashable, party: Hashable, size_bytes: int) -> bool:
        """In place of what this holder has now."""
        own_bytes = self._held.get(holder, (party, 0))[1]
        if size_bytes <= SMALL_BYTES or self._used_bytes == own_bytes:
            return True
        more_bytes = size_bytes - own_bytes
        return (
            self._used_bytes + more_bytes <= self._most_bytes
            and self._by_party[party] + more_bytes <= self._most_bytes * _ONE_PARTYS_SHARE
        )

    def reserve(self, holder: Hashable, party: Hashable, size_bytes: int) -> None:
        """Whether or not it fits."""
        self.release(holder)
        if size_bytes > SMALL_BYTES:
            self._held[holder] = party, size_bytes
            self._by_party[party] += size_bytes
            self._used_bytes += size_bytes

    def release(self, holder: Hashable) -> None:
        if holder in self._held:
            party, size_bytes = self._held.pop(holder)
            self._used_bytes -= size_bytes
            self._by_party[party] -= size_bytes
            if not self._by_party[party]:
                del self._by_party[party]


def over_budget() -> Refused:
    message = "too many large requests are in progress; send this one again shortly"
    return Refused("queue_full", message, retry_after_ms=1000)


def footprint(operation: Operation) -> tuple[Hashable, int]:
    """Whose it is, and what its arguments take in memory."""
    texts = operation.manifest, operation.ordered_arguments, operation.encrypted_arguments
    return (operation.tenant, operation.proposer.subject), sum(map(sys.getsizeof, texts))
