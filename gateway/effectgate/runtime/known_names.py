"""Remembers which URIs and prompt names each MCP server has shown to each caller.

With several servers behind one gateway, that is how a name finds its way back to its server. It is
only a memory: what is forgotten, or was learned by another replica, is asked for again.
"""

import asyncio
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from weakref import WeakValueDictionary

_MOST_BYTES = 32 * 2**20
_OVERHEAD_BYTES = 128
"""About what Python spends on a name, or on an entry, apart from its text."""
_ASKING_AT_ONCE = 4


@dataclass(frozen=True, slots=True)
class Known:
    names: Collection[str] = ()
    fresh_until_s: float = 0
    """By the event loop's clock."""
    is_complete: bool = False
    """False if the server has never answered, so that it may have any name."""


class KnownNames:
    def __init__(self) -> None:
        self._entries: dict[Hashable, tuple[Known, int]] = {}
        self._size_bytes = 0
        self._places: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()

    def get(self, key: Hashable) -> Known:
        return self._entries[key][0] if key in self._entries else Known()

    def put(self, key: Hashable, known: Known) -> None:
        """When there is no room, those that were stored longest ago are forgotten."""
        size_bytes = sum(map(len, known.names)) + _OVERHEAD_BYTES * (len(known.names) + 1)
        self._size_bytes += size_bytes - self._entries.pop(key, (None, 0))[1]
        self._entries[key] = known, size_bytes
        while self._size_bytes > _MOST_BYTES and len(self._entries) > 1:
            self._size_bytes -= self._entries.pop(next(iter(self._entries)))[1]

    def places(self, key: Hashable) -> asyncio.Semaphore:
        """Limits how many questions one caller has open with one server."""
        return self._places.setdefault(key, asyncio.Semaphore(_ASKING_AT_ONCE))
