"""This process as a member of the fleet: its lease, its drivers, and how it starts and stops."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any, TypeAlias

from effectgate.runtime import limit_values
from effectgate.runtime.lease_keeper import LeaseKeeper
from effectgate.runtime.runtime import Runtime, Stage
from effectgate.runtime.setup import Setup
from effectgate.runtime.watches import Watch
from effectgate_journal.commands.command import Refresh
from effectgate_journal.commands.fleet import Leave, ListOwned
from effectgate_journal.commands.queues import Tick
from effectgate_journal.commands.tasks import ExpireTasks
from effectgate_journal.errors import JournalUnavailable
from effectgate_journal.journal import Changes
from effectgate_journal.model.operation import Operation

log = logging.getLogger(__name__)

_EAGER_POLL_S = 0.05
_IDLE_POLL_S = 0.25
_DEADLINE_POLL_S = 1.0
_TICK_S = 0.2
_CHECKPOINT_S = 10.0
_INDEX_S = 2.0
_RETIREMENT_S = 5.0
_CALM_S = 3.0
_LONGEST_ADMISSION_S = 60.0
_DRIVERS_PER_TURN = 100

Drive: TypeAlias = Callable[[Runtime, Watch], Callable[[], Awaitable[None]]]
"""Makes the driver of one operation, which is then run until this replica is done with it."""


class Replica:
    def __init__(self, runtime: Runtime, name: str, drive: Drive) -> None:
        self._runtime = runtime
        self._leases = LeaseKeeper(runtime, name)
        self._driver = drive
        self._stale_until_s = 0.0
        self._drivers: dict[str, asyncio.Task[None]] = {}
        self._chores: set[asyncio.Task[None]] = set()
        self._is_indexing = False
        self._must_rescan = True
        self._scanned_as = 0
        self._failed_s: float | None = None

    async def start(self) -> None:
        """Raises `JournalError`, also for a configuration that the journal will not take."""
        runtime = self._runtime
        runtime.journal.on_commit = self._on_commit
        await self._register(runtime.setup)
        runtime.stage = Stage.RUNNING
        await self._leases.beat(take_all=False)  # halts must get in before the rest of a backlog
        await self._rescan()
        await runtime.journal.checkpoint()
        await self._warn_of_quarantine()
        self._begin(_regularly(_CHECKPOINT_S, runtime.journal.checkpoint))
        self._begin(self._follow_journal())
        self._begin(_regularly(_DEADLINE_POLL_S, self._expire_tasks))
        self._begin(_regularly(_TICK_S, self._tick))
        self._begin(_regularly(_TICK_S, partial(limit_values.recount, runtime)))
        self._begin_indexing()
        if runtime.journal.shared:
            self._begin(self._keep_lease())

    async def adopt(self, setup: Setup) -> None:
        """Put another configuration in force, or raise as `start` does and change nothing."""
        await self._register(setup)
        former, self._runtime.setup = self._runtime.setup, setup
        self._runtime.watches.nudge_all()
        self._stale_until_s = asyncio.get_running_loop().time() + _LONGEST_ADMISSION_S
        self._begin(_retire(former, setup))
        self._begin_indexing()

    @property
    def has_work_under_way(self) -> bool:
        """False if all that it drives waits for a person or for something else that may not end."""
        runtime = self._runtime
        driven = map(runtime.watches.latest, self._drivers)
        return bool(runtime.load.admitting or runtime.background or any(map(_is_under_way, driven)))

    async def wind_down(self, grace_s: float) -> None:
        """Start nothing new, and give what is on the wire time to be recorded."""
        runtime = self._runtime
        runtime.stage = Stage.DRAINING
        runtime.watches.nudge_all()
        with suppress(TimeoutError):
            async with asyncio.timeout(grace_s):
                while self._drivers or runtime.load.admitting:
                    await asyncio.sleep(0.01)

    async def stop(self, grace_s: float) -> None:
        """Wind down, then end whatever is still running and leave the fleet."""
        runtime = self._runtime
        if runtime.stage is Stage.STOPPED:
            return
        await self.wind_down(grace_s)
        runtime.stage = Stage.STOPPED
        runtime.stopped.set()
        tasks = [*self._drivers.values(), *self._chores, *runtime.background]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        runtime.watches.nudge_all()
        with suppress(JournalUnavailable):
            await runtime.commit(Leave(runtime.lease.replica))
            await runtime.journal.checkpoint(timeout_s=1)

    async def _register(self, setup: Setup) -> None:
        journal = self._runtime.journal
        for service in await journal.submit(setup.registration(journal.data_key.id), timeout_s=30):
            log.warning(
                "service %s keeps the fleet's stricter limits; "
                "`effectgate limits apply` loosens them to this configuration's",
                service,
            )

    def _on_commit(self, changes: Changes) -> None:
        self._must_rescan |= changes.anything
        if changes.rewound and self._runtime.stage is Stage.RUNNING:
            self._begin(_surviving(self._warn_of_quarantine()))
            self._leases.is_due = True  # its lease is void
        self._runtime.watches.tell(changes)
        for operation in changes.written:
            if operation.owner == self._runtime.lease.replica and not operation.ending:
                self._drive(operation.id, operation)
        for observe in self._runtime.observers:
            try:
                observe(changes)
            except Exception:
                log.exception("an observer of the journal failed")

    async def _warn_of_quarantine(self) -> None:
        if imposed := await self._runtime.journal.read.quarantine_in_force():
            log.error("%s", imposed.as_reason.message)

    def _drive(self, operation_id: str, latest: Operation | None = None) -> None:
        if operation_id in self._drivers or self._runtime.stage is Stage.STOPPED:
            return
        watch = self._runtime.watches.acquire(operation_id)
        if latest:
            watch.offer(latest)
        else:
            watch.mark_stale()
        driver = self._driver(self._runtime, watch)
        if asyncio.get_running_loop().time() < self._stale_until_s:
            watch.nudge()  # it may have been decided before a reload, and committed after it
        running = self._run(driver, watch)
        self._drivers[operation_id] = asyncio.create_task(running, context=Context())

    async def _run(self, driver: Callable[[], Awaitable[None]], watch: Watch) -> None:
        try:
            await driver()
        finally:
            del self._drivers[watch.operation_id]
            self._runtime.watches.release(watch)

    async def _rescan(self) -> None:
        """Start drivers for operations that this replica was given in an unconfirmed commit."""
        self._must_rescan, self._scanned_as = False, self._runtime.lease.replica
        try:
            owned = await self._runtime.journal.submit(ListOwned(self._runtime.lease.replica))
        except BaseException:
            self._must_rescan = True
            raise
        for number, operation_id in enumerate(owned, 1):
            self._drive(operation_id)
            if number % _DRIVERS_PER_TURN == 0:
                await asyncio.sleep(0)

    async def _keep_lease(self) -> None:
        period_s = self._leases.lease_ms / 3000
        while True:
            await asyncio.sleep(period_s if self._runtime.journal.in_touch else _EAGER_POLL_S * 2)
            await _surviving(self._leases.beat())

    async def _follow_journal(self) -> None:
        runtime = self._runtime
        shared = runtime.journal.shared
        while True:
            is_eager = shared and runtime.load.callers_waiting
            await asyncio.sleep(_EAGER_POLL_S if is_eager else _IDLE_POLL_S)
            if not runtime.journal.in_touch or (shared and runtime.watches):
                await _surviving(runtime.journal.submit(Refresh()))
            is_due = self._leases.is_due or not runtime.lease.held(runtime.now())
            if is_due and runtime.journal.in_touch:
                await _surviving(self._leases.beat())
            if self._must_rescan or self._scanned_as != runtime.lease.replica:
                await _surviving(self._rescan())
            self._log_outage()

    def _log_outage(self) -> None:
        """On a full disk small writes work between the failures, and that is still one outage."""
        journal, now_s = self._runtime.journal, asyncio.get_running_loop().time()
        cause, journal.last_failure = journal.last_failure, None
        if cause:
            if self._failed_s is None:
                log.warning("the journal is unavailable: %s", cause)
            self._failed_s = now_s
        elif journal.in_touch and self._failed_s is not None and now_s > self._failed_s + _CALM_S:
            log.warning("the journal is back")
            self._failed_s = None

    async def _expire_tasks(self) -> None:
        """End the tasks whose deadline has passed, even if their agents never come back."""
        journal = self._runtime.journal
        if overdue := await journal.read.overdue_tasks(journal.now_ms()):
            await journal.submit(ExpireTasks(overdue))

    def _begin_indexing(self) -> None:
        """Keep the indexes of earlier calls up to date, once some grant has an `after`."""
        runtime = self._runtime
        if not self._is_indexing and any(each.after for each in runtime.setup.config.all_grants):
            self._is_indexing = True
            self._begin(
                _regularly(_INDEX_S, lambda: runtime.earlier_calls.keep_up(runtime.setup.config))
            )

    async def _tick(self) -> None:
        journal = self._runtime.journal
        if journal.next_tick_ms is not None and journal.next_tick_ms <= journal.now_ms():
            await journal.submit(Tick())

    def _begin(self, chore: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(chore)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)


def _is_under_way(operation: Operation | None) -> bool:
    """Whether it is being sent, looked up or probed, or will be within a time that is bounded."""
    if operation is None:
        return True  # its driver is still reading it
    step = operation.open_step
    if operation.handoff:
        return False
    if (step and step.in_flight) or operation.turn or operation.turn_ms is not None:
        return True
    if operation.wait:
        return operation.wait.on == "lookup"
    is_in_an_outage = step is not None and step.paused_since_ms is not None
    return operation.may_have_effect or not is_in_an_outage


async def _regularly(period_s: float, chore: Callable[[], Coroutine[Any, Any, None]]) -> None:
    while True:
        await asyncio.sleep(period_s)
        await _surviving(chore())


async def _surviving(work: Coroutine[Any, Any, None]) -> None:
    try:
        await work
    except JournalUnavailable:
        pass
    except Exception:
        log.exception("a fault in the upkeep of the journal")


async def _retire(former: Setup, successor: Setup) -> None:
    """Close what a reload replaced, once whatever was using it has had time to finish."""
    try:
        await asyncio.sleep(_RETIREMENT_S)
        for opened in former.targets_not_in(successor):
            await opened.until_idle()
    finally:
        await former.close(keeping=successor)
