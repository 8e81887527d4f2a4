"""Remembers the reads whose callers left this replica without an answer.

It only says where to look, so that other reads cost no query. The journal decides whether the same
call again gets that operation. If the call goes to another replica, it is simply read again.

A client that gives up often calls again at once, and that call can overtake the news that it gave
up. So a read pauses briefly if its caller seems to be still waiting for an identical slow one.
"""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from effectgate_journal.model.numbers import OperationNumber
from effectgate_journal.model.operation import Operation

_MOST_REMEMBERED = 10_000
_SLOW_S = 0.5
"""Hardly any client gives up sooner, so identical reads that are made together do not pause."""
_OVERTAKING_S = 0.5


class LeftRead(NamedTuple):
    id: str
    number: OperationNumber


class LeftReads:
    def __init__(self) -> None:
        self._by_call: dict[tuple[str | None, ...], LeftRead] = {}
        self._waits: dict[tuple[str | None, ...], dict[asyncio.Event, float]] = {}
        """For each call, the end of each wait for it and the time it began, oldest first."""

    @contextmanager
    def awaited(self, operation: Operation) -> Iterator[None]:
        """Surrounds a caller's wait, up to the record of whether it left."""
        call, ended = _call(operation), asyncio.Event()
        waits = self._waits.setdefault(call, {})
        waits[ended] = asyncio.get_running_loop().time()
        try:
            yield
        finally:
            ended.set()
            del waits[ended]
            if not waits:
                del self._waits[call]

    async def let_caller_leave(self, draft: Operation) -> None:
        call = _call(draft)
        if call in self._by_call or call not in self._waits:
            return
        ended, began_s = next(iter(self._waits[call].items()))
        if asyncio.get_running_loop().time() - began_s >= _SLOW_S:
            with suppress(TimeoutError):
                async with asyncio.timeout(_OVERTAKING_S):
                    await ended.wait()

    def add(self, operation: Operation) -> None:
        self.take(operation)
        self._by_call[_call(operation)] = LeftRead(operation.id, operation.number)
        if len(self._by_call) > _MOST_REMEMBERED:
            del self._by_call[next(iter(self._by_call))]

    def take(self, draft: Operation) -> LeftRead | None:
        """Each is given out once, so that two calls made together do not share one answer."""
        return self._by_call.pop(_call(draft), None) if self._by_call else None


def _call(op: Operation) -> tuple[str | None, ...]:
    proposer = op.proposer
    return op.tenant, proposer.subject, proposer.delegation, proposer.task_id, op.call_digest
