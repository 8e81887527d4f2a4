"""Whom the running task works for, so that no one party can crowd the others out of a queue."""

import asyncio
from collections.abc import Hashable
from contextvars import ContextVar
from weakref import WeakValueDictionary

party: ContextVar[Hashable] = ContextVar("party", default=None)
"""None is the gateway itself."""


class Places:
    """Goes in front of a queue, in which each party then has only this many places."""

    def __init__(self, each: int) -> None:
        self._each = each
        self._by_party: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()

    def own(self) -> asyncio.Semaphore:
        return self._by_party.setdefault(party.get(), asyncio.Semaphore(self._each))
