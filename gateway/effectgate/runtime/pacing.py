"""Spaces out work on large values, so that the event loop stays free for halts.

Such work blocks the loop until it is done, and a request needs several turns of the loop to be read
and answered. So it runs one piece at a time, with free turns between the pieces, and no piece
starts while a halt is being served. Parties take turns.
"""

import asyncio
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache

from effectgate.runtime.byte_budget import over_budget
from effectgate_journal.parties import Places, party

LARGE_BYTES = 128 * 2**10

_FREE_TURNS = 6
_TURN_S = 0.001
_MOST_TURNS_FOR_A_HALT = 1000
"""A halt that waits longer is waiting for the journal, and not for this process."""
_MOST_REFUSABLE = 64


@dataclass(slots=True)
class _Turns:
    queue: asyncio.Lock = field(default_factory=asyncio.Lock)
    places: Places = field(default_factory=lambda: Places(1))
    refusable: Counter[Hashable] = field(default_factory=Counter)
    halts: int = 0


@lru_cache(maxsize=1)
def _turns_of(_loop: asyncio.AbstractEventLoop) -> _Turns:
    return _Turns()


async def give_way(size_bytes: int = LARGE_BYTES) -> None:
    """Wait for a turn to work on a value of this size. A small value does not wait."""
    if size_bytes < LARGE_BYTES:
        return
    turns = _turns_of(asyncio.get_running_loop())
    async with turns.places.own(), turns.queue:
        for turn in range(_MOST_TURNS_FOR_A_HALT):
            if turn >= _FREE_TURNS and not turns.halts:
                break
            await asyncio.sleep(_TURN_S)


async def give_way_or_refuse(size_bytes: int = LARGE_BYTES) -> None:
    """Like `give_way`, but raise `Refused` if too many of this party's requests are waiting.

    Use it where nothing else bounds their number, since a request keeps waiting after a hang-up.
    """
    if size_bytes < LARGE_BYTES:
        return
    turns, own = _turns_of(asyncio.get_running_loop()), Counter([party.get()])
    if turns.refusable[party.get()] >= _MOST_REFUSABLE:
        raise over_budget()
    turns.refusable += own
    try:
        await give_way()
    finally:
        turns.refusable -= own


@contextmanager
def right_of_way() -> Iterator[None]:
    """Hold back work on large values while a halt is being served."""
    turns = _turns_of(asyncio.get_running_loop())
    turns.halts += 1
    try:
        yield
    finally:
        turns.halts -= 1
