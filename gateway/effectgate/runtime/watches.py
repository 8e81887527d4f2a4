"""The latest known version of each operation that a driver or a waiting caller cares about."""

import asyncio
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Context

from effectgate_journal.journal import Changes, Journal
from effectgate_journal.model.operation import Operation

_READ_AT_ONCE = 100
_WOKEN_PER_TURN = 100


class _Reader:
    """When thousands need reading at once, they share queries and leave others a connection."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._wanted: deque[tuple[str, asyncio.Future[Operation | None]]] = deque()
        self._reading: asyncio.Task[None] | None = None

    async def read(self, operation_id: str) -> Operation | None:
        loop = asyncio.get_running_loop()
        found: asyncio.Future[Operation | None] = loop.create_future()
        self._wanted.append((operation_id, found))
        if self._reading is None:
            self._reading = loop.create_task(self._read_all(), context=Context())
        return await found

    async def _read_all(self) -> None:
        try:
            while self._wanted:
                await self._read_some()
        finally:
            self._reading = None

    async def _read_some(self) -> None:
        some = [self._wanted.popleft() for _ in range(min(len(self._wanted), _READ_AT_ONCE))]
        try:
            stored = await self._journal.read.operations_by_id([each for each, _ in some])
        except Exception as error:
            for _, found in some:
                if not found.done():
                    found.set_exception(error)
            return
        for operation_id, found in some:
            if not found.done():
                found.set_result(stored.get(operation_id))


class Watch:
    def __init__(self, reader: _Reader, waker: "_Waker", operation_id: str) -> None:
        self.operation_id = operation_id
        self.users = 0
        self.ticks = 0
        """Rises with every change. Read it before the operation, so that no change is missed."""
        self.nudges = 0
        """Rises when halts or the configuration change, or its caller brings a token."""
        self._reader = reader
        self._waker = waker
        self._latest: Operation | None = None
        self._stale_marks = 0
        self._marks_cleared = 0
        self._sleepers: list[asyncio.Future[None]] = []

    async def current(self) -> Operation | None:
        """Raises `JournalUnavailable`."""
        stale_marks = self._stale_marks
        if self._latest is None or stale_marks > self._marks_cleared:
            if stored := await self._reader.read(self.operation_id):
                self.offer(stored)
            self._marks_cleared = max(stale_marks, self._marks_cleared)
        return self._latest

    def offer(self, operation: Operation) -> None:
        if self._latest is None or operation.version > self._latest.version:
            self._latest = operation
            self.wake()

    def mark_stale(self) -> None:
        """It may have changed in a way that this process has not seen."""
        self._stale_marks += 1
        self.wake()

    def forget(self) -> None:
        self._latest = None
        self.mark_stale()

    def nudge(self, *, only_waiting: bool = False) -> None:
        self.nudges += 1
        if not only_waiting or self._latest is None or self._latest.wait:
            self.wake()

    def wake(self) -> None:
        self.ticks += 1
        for sleeper in self._sleepers:
            self._waker.add(sleeper)

    async def news(self, since: int, timeout_s: float | None) -> None:
        """Return once `ticks` has passed `since`, or the time is up."""
        if self.ticks != since:
            return
        loop = asyncio.get_running_loop()
        sleeper: asyncio.Future[None] = loop.create_future()
        timer = None if timeout_s is None else loop.call_later(timeout_s, _wake, sleeper)
        self._sleepers.append(sleeper)
        try:
            await sleeper
        finally:
            self._sleepers.remove(sleeper)
            if timer:
                timer.cancel()


def _wake(sleeper: asyncio.Future[None]) -> None:
    if not sleeper.done():
        sleeper.set_result(None)


class _Waker:
    """Wakes a few watches in each turn of the loop, so that a halt's answer waits for few."""

    def __init__(self) -> None:
        self._late: deque[asyncio.Future[None]] = deque()
        self._woken = 0

    def add(self, sleeper: asyncio.Future[None]) -> None:
        if self._woken >= _WOKEN_PER_TURN:
            self._late.append(sleeper)
            return
        if not self._woken:
            sleeper.get_loop().call_soon(self._next_turn)
        self._woken += 1
        _wake(sleeper)

    def _next_turn(self) -> None:
        self._woken = 0
        for _ in range(min(len(self._late), _WOKEN_PER_TURN)):
            self.add(self._late.popleft())


class Watches:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._skew = journal, journal.now().skew
        self._reader, self._waker = _Reader(journal), _Waker()
        self._open: dict[str, Watch] = {}

    def __len__(self) -> int:
        return len(self._open)

    def acquire(self, operation_id: str) -> Watch:
        if operation_id not in self._open:
            self._open[operation_id] = Watch(self._reader, self._waker, operation_id)
        watch = self._open[operation_id]
        watch.users += 1
        return watch

    def release(self, watch: Watch) -> None:
        watch.users -= 1
        if not watch.users:
            del self._open[watch.operation_id]

    @contextmanager
    def on(self, operation_id: str) -> Iterator[Watch]:
        watch = self.acquire(operation_id)
        try:
            yield watch
        finally:
            self.release(watch)

    def latest(self, operation_id: str) -> Operation | None:
        """The copy that is in memory, if any. The journal may have a newer one."""
        watch = self._open.get(operation_id)
        return watch._latest if watch else None

    def shared(self, operation: Operation) -> Operation:
        """The copy that is in memory already, if any, so that those who wait keep none each."""
        watch = self._open.get(operation.id)
        return watch._latest if watch and watch._latest == operation else operation

    def tell(self, changes: Changes) -> None:
        for operation in changes.written:
            if watch := self._open.get(operation.id):
                watch.offer(operation)
        for operation_id in self._open if changes.anything else sorted(changes.elsewhere):
            if watch := self._open.get(operation_id):
                (watch.forget if changes.rewound else watch.mark_stale)()
        if changes.controls_moved or changes.anything:
            skew, self._skew = self._skew, self._journal.now().skew
            self.nudge_all(only_waiting=skew == self._skew and not changes.anything)

    def wake(self, operation_id: str) -> None:
        if watch := self._open.get(operation_id):
            watch.wake()

    def nudge(self, operation_id: str) -> None:
        if watch := self._open.get(operation_id):
            watch.nudge()

    def nudge_all(self, *, only_waiting: bool = False) -> None:
        """A halt or a limit matters only to an operation that waits to be sent."""
        for watch in self._open.values():
            watch.nudge(only_waiting=only_waiting)
