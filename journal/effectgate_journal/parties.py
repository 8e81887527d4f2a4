"""Fair queues: each party, such as a caller, gets only a few places, so none crowds others out."""

import asyncio
from collections.abc import Hashable
from contextvars import ContextVar
from weakref import WeakValueDictionary

party: ContextVar[Hashable] = ContextVar("party", default=None)
"""Whom the running task works for. None is the gateway itself."""


class Places:
    """Goes in front of a queue, in which each party then has only this many places."""

    def __init__(self, each: int) -> None:
        self._each = each
        self._by_party: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()

    def own(self) -> asyncio.Semaphore:
        return self._by_party.setdefault(party.get(), asyncio.Semaphore(self._each))
