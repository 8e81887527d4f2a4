"""Moving costly work on schemas, expressions and large values off the event loop.

Most such work is quicker than a hop to a thread, so it is first tried on the loop. The rest goes to
one thread. Each caller has one place in that thread's queue, and so cannot crowd out the others.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar
from weakref import WeakValueDictionary

from effectgate.config.expressions.confinement import CPU_S, MustWait, cpu_limit_s
from effectgate.runtime.pacing import give_way

T = TypeVar("T")

_LARGEST_ON_LOOP_BYTES = 16 * 2**10

_thread = ThreadPoolExecutor(1, thread_name_prefix="effectgate-offload")
_places: WeakValueDictionary[Hashable, asyncio.Lock] = WeakValueDictionary()


async def offload(
    party: Hashable,
    work: Callable[[], T],
    size_bytes: int = 0,
    cpu_limit: Callable[[], Awaitable[float]] | None = None,
) -> T:
    """Run `work`, on the loop if it is cheap. It may be begun twice, so it must change nothing.

    `cpu_limit` is asked before anything costly. It raises, or gives the limit on processor time.
    """
    if size_bytes <= _LARGEST_ON_LOOP_BYTES:
        with suppress(MustWait):
            return _within(0, work)
    limit_s = await cpu_limit() if cpu_limit else CPU_S
    async with _places.setdefault(party, asyncio.Lock()):
        await give_way(size_bytes)
        return await asyncio.wrap_future(_thread.submit(_within, limit_s, work))


def _within(limit_s: float, work: Callable[[], T]) -> T:
    former = cpu_limit_s.set(limit_s)
    try:
        return work()
    finally:
        cpu_limit_s.reset(former)
