"""The journal's interface: `submit` runs a command, and `read` answers queries.

Commands share transactions (group commit). While one transaction runs, the next batch gathers. Each
command sees the ones before it, a refusal fails only its own command, and no caller gets an answer
until the commit is durable. A batch is bounded in count, bytes and time, because a halt must wait
for the one that is running.
"""

import asyncio
import os
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

from sqlalchemy import Connection

from effectgate_journal import migrations
from effectgate_journal.commands.command import Command, MakeCheckpoint, Refresh
from effectgate_journal.commands.queues import give_turns, next_tick_ms
from effectgate_journal.commands.restoring import quarantine_if_restored
from effectgate_journal.errors import CannotOpen, Fenced, JournalUnavailable, Refused
from effectgate_journal.model.encryption import KEY_BYTES, DataKey
from effectgate_journal.model.events import Event
from effectgate_journal.model.groupings import Grouping
from effectgate_journal.model.operation import Moment, Operation
from effectgate_journal.model.scopes import Scope, ScopeKey
from effectgate_journal.reads import Reads
from effectgate_journal.storage import queries, schema
from effectgate_journal.storage.cache import StateCache
from effectgate_journal.storage.clock import Clock, Reading, elapsed_s
from effectgate_journal.storage.database import Database
from effectgate_journal.storage.recent_scopes import RecentScopes
from effectgate_journal.storage.signing import Signer
from effectgate_journal.storage.transaction import Redact, Transaction
from effectgate_journal.storage.witness import Mark, Witness

T = TypeVar("T")

_LARGEST_BATCH = 256
_LONGEST_BATCH_S = 0.1


@dataclass(slots=True)
class Changes:
    """What one commit changed, and what it learnt from other replicas."""

    written: Sequence[Operation] = ()
    settled: Sequence[Operation] = ()
    recorded: Sequence[tuple[Event, Operation | None]] = ()
    """Each event that this commit added, with its operation as it was afterwards."""
    elsewhere: set[str] = field(default_factory=set)
    """Operations that another replica wrote."""
    controls_moved: bool = False
    anything: bool = False
    """The writer lost track, so any operation or halt may have changed."""
    rewound: bool = False
    """The journal was restored, so even what it once confirmed may no longer be so."""
    scopes: Sequence[Scope] = ()
    """Those that this commit read or changed, as they were afterwards."""


@dataclass(slots=True)
class _Submission(Generic[T]):
    command: Command[T]
    future: asyncio.Future[T]
    started: bool = False
    abandoned: bool = False
    result: Any = None
    error: Exception | None = None


class Journal:
    def __init__(
        self,
        database: Database,
        monotonic_s: Callable[[], float] = elapsed_s,
        *,
        witness: Witness | None = None,
        signer: Signer | None = None,
        data_key: DataKey | None = None,
    ) -> None:
        self.database = database
        self.read = Reads(database)
        self.shared = database.shared
        """Whether other replicas may write to it too."""
        self.signer = signer
        self.data_key = data_key or DataKey(os.urandom(KEY_BYTES))
        self._witness = witness or Witness()
        self._signed: Mark | None = None
        self.on_commit: Callable[[Changes], None] = lambda changes: None
        self.redact: Redact | None = None
        self._clock = Clock(monotonic_s)
        self._cache: StateCache | None = None
        self._recent_scopes = RecentScopes()
        self.groupings: Mapping[str, tuple[Grouping, ...]] = {}
        """Those of each service, as of this writer's last commit. A command checks them again."""
        self.in_touch = False
        """False from a failed transaction until the next one that commits."""
        self.last_failure: str | None = None
        self.next_tick_ms: float | None = None
        """When a `Tick` will have something to do."""
        self._waiting: deque[_Submission[Any]] = deque()
        self._urgent: deque[_Submission[Any]] = deque()
        self._first: deque[_Submission[Any]] = deque()
        self._writing: asyncio.Task[None] | None = None

    async def open(self, deployment: str) -> None:
        """Migrate it and check its deployment. Raises `CannotOpen`, `JournalUnavailable`."""
        await self.database.write(partial(self._prepare, deployment))
        self._witness.open(deployment)

    def _prepare(self, deployment: str, connection: Connection) -> None:
        if self.database.shared and migrations.stored_version(connection) != migrations.HEAD:
            # Alembic's import must not happen under the lock, which is lost by pausing.
            import alembic.command  # noqa: F401
        self.database.lock(connection)
        migrations.upgrade(connection)
        if not belongs_to(deployment, connection):
            self.database.put(connection, schema.settings, [("deployment", deployment)])
        self._clock.carry(self._read_clock(connection))

    def free_places(self, service: str) -> int | None:
        """An estimate of the free slots and places in the queue. None if unbounded or unknown."""
        cache = self._cache
        if cache is None or service not in cache.limits or service not in cache.holds:
            return None
        limits, holds = cache.limits[service][1], cache.holds[service]
        if limits.max_concurrent is None:
            return None
        free_slots = max(limits.max_concurrent - len(holds.slots), 0)
        return free_slots + max(limits.max_queued - len(holds.queue), 0)

    async def scope(self, key: ScopeKey) -> Scope:
        """The same as `read.scope`, and often without a query."""
        return self._recent_scopes.find(key) or await self.read.scope(key)

    def _note_scopes(self, changes: Changes, cache: StateCache) -> None:
        """After a restore that lost labels, only a query can work out a scope's `loss`."""
        if changes.anything or changes.controls_moved:
            self._recent_scopes.forget()
        if not (self.shared or (cache.quarantine and cache.quarantine.labels_lost)):
            self._recent_scopes.note(changes.scopes)

    def now(self) -> Moment:
        """The journal's clock, carried forward from its last reading."""
        return self._clock.now()

    def now_ms(self) -> int:
        return self._clock.now().ms

    def _read_clock(self, connection: Connection) -> Reading:
        """Read the database's clock, again if that was slow and so could misdate a lookup."""
        for _ in range(3):
            asked_s = self._clock.monotonic_s()
            reading = Reading(self.database.now_ms(connection), asked_s, self._clock.monotonic_s())
            if reading.is_timely:
                break
        return reading

    def _begin(self, connection: Connection, *, locking: bool) -> tuple[Reading, bool]:
        """Begin a transaction. Returns the time, and whether another writer may have written."""
        asked_s, tip_hash = self._clock.monotonic_s(), self._cache.hash if self._cache else ""
        now_ms, waited_ms, moved = self.database.begin(connection, tip_hash, locking=locking)
        answered_s = self._clock.monotonic_s()
        # The wait for the lock is told by the database's clock, which may have jumped during it.
        locked_s = asked_s + waited_ms / 1000
        asked_s = locked_s if asked_s <= locked_s <= answered_s + 0.001 else asked_s
        return Reading(now_ms, asked_s, answered_s), moved

    async def submit(self, command: Command[T], *, timeout_s: float | None = None) -> T:
        """Run a command and wait until it is durable.

        Raises `Refused`, `Fenced` or `JournalUnavailable`. A command whose time runs out before
        its turn never runs.
        """
        loop = asyncio.get_running_loop()
        submission: _Submission[T] = _Submission(command, loop.create_future())
        self._queue_for(command).append(submission)
        if self._writing is None:
            self._writing = loop.create_task(self._write_batches())
        if timeout_s is None:
            return await submission.future
        timer = loop.call_later(timeout_s, _give_up, submission)
        try:
            return await submission.future
        finally:
            timer.cancel()

    async def checkpoint(self, timeout_s: float | None = None) -> None:
        """Add a checkpoint, if there is a key and a new event. Raises `JournalUnavailable`."""
        mark = self._witness.mark
        if self.signer and mark and mark is not self._signed:
            await self.submit(MakeCheckpoint(mark.deployment, self.signer), timeout_s=timeout_s)
            self._signed = mark

    def _queue_for(self, command: Command[Any]) -> deque[_Submission[Any]]:
        return self._first if command.alone else self._urgent if command.urgent else self._waiting

    async def _write_batches(self) -> None:
        order = usual = self._urgent, self._waiting
        try:
            while self._first or self._urgent or self._waiting:
                batch: list[_Submission[Any]] = []
                for queue in (self._first,) if self._first else order:
                    size = min(len(queue), _LARGEST_BATCH - len(batch))
                    batch += (queue.popleft() for _ in range(size))
                left = await self._write(batch)
                for submission in reversed(left):
                    self._queue_for(submission.command).appendleft(submission)
                # Any agent can send urgent commands, so they never fill two batches running.
                was_filled = bool(left) or len(batch) == _LARGEST_BATCH
                is_owed = order is usual and was_filled and batch[-len(left) - 1].command.urgent
                order = usual[::-1] if is_owed else usual
        finally:
            self._writing = None

    async def _write(self, batch: list[_Submission[Any]]) -> list[_Submission[Any]]:
        """Commit a batch and answer its callers. Returns the submissions that did not fit."""
        left: list[_Submission[Any]] = []
        try:
            changes = await self._commit(batch)
        except Exception as error:
            self._cache, self.in_touch = None, False
            self._recent_scopes.forget()
            if len(batch) > 1 and not isinstance(error, JournalUnavailable):
                for submission in batch:  # nothing was committed: find the one at fault
                    while self._first:  # a halt does not wait for the search
                        await self._write([self._first.popleft()])
                    await self._write([submission])
                return left
            for submission in batch:
                submission.error = _without_its_frames(error)
            self.last_failure = str(error) if isinstance(error, JournalUnavailable) else "a fault"
        else:
            left = [each for each in batch if not each.started]
            self.in_touch = True
            if self._cache:
                self.groupings = self._cache.groupings
                self._note_scopes(changes, self._cache)
                self._witness.note(self._cache.seq, self._cache.hash, self.now_ms())
            self.on_commit(changes)
        for submission in batch:
            if submission.future.done() or not (submission.started or submission.error):
                continue
            if submission.error is None:
                submission.future.set_result(submission.result)
            else:
                submission.future.set_exception(submission.error)
        return left

    async def _commit(self, batch: list[_Submission[Any]]) -> Changes:
        return await self.database.write(partial(self._transact, batch))

    def _transact(self, batch: list[_Submission[Any]], connection: Connection) -> Changes:
        only_looks = self._cache and all(isinstance(each.command, Refresh) for each in batch)
        reading, moved = self._begin(connection, locking=not only_looks)
        if only_looks and self._clock.has_jumped(reading):  # that is recorded, so it takes the lock
            only_looks, (reading, moved_since) = False, self._begin(connection, locking=True)
            moved |= moved_since
        changes = Changes()
        if self._cache and moved:
            caught_up = self._cache.catch_up(connection)
            if caught_up is None:
                self._cache = None
            else:
                changes.elsewhere, changes.controls_moved = caught_up
        if self._cache is None:
            if only_looks:
                self.database.lock(connection)
            self._cache, changes.anything = StateCache(connection), True
        if changes.anything or not reading.is_timely:
            reading = self._read_clock(connection)
        tx = Transaction(
            self.database, connection, self._cache, reading.now_ms, self.redact, self.data_key
        )
        if changes.anything or not (only_looks and self._clock.has_jumped(reading)):
            self._clock.follow(tx, reading)
        if changes.anything:
            changes.rewound = quarantine_if_restored(tx, self._witness.mark)
        tx.prefetch_keys(digest for each in batch for digest in each.command.dedup_keys())
        end_s = self._clock.monotonic_s() + _LONGEST_BATCH_S
        for submission in batch:
            if submission is not batch[0] and (tx.is_full or self._clock.monotonic_s() > end_s):
                break
            # In this order, and the reverse in `_give_up`, one of the two sees the other.
            submission.started, submission.error = True, None
            if submission.abandoned:
                continue
            try:
                submission.result = submission.command.run(tx)
            except (Refused, Fenced) as refusal:
                submission.error = refusal
            give_turns(tx)
        tx.flush()
        self.next_tick_ms = next_tick_ms(tx)
        changes.written, changes.recorded = list(tx.changed.values()), tx.recorded
        changes.settled, changes.scopes = tx.settled, tx.scopes_seen
        changes.controls_moved |= tx.controls_moved
        return changes

    async def close(self) -> None:
        if self._writing:
            await self._writing
        self._witness.close()
        await self.database.close()


def belongs_to(deployment: str, connection: Connection, what: str = "the journal") -> bool:
    """Returns False if the journal has no deployment yet. Raises `CannotOpen` if it has another."""
    owner = queries.setting("deployment", connection)
    if owner not in (None, deployment):
        raise CannotOpen(f"{what} belongs to deployment {owner!r}, not {deployment!r}")
    return owner is not None


def _without_its_frames(error: Exception) -> Exception:
    """Drop the traceback, whose frames would keep a copy of the whole batch for each retry."""
    if not isinstance(error, JournalUnavailable):
        return error
    error.__traceback__ = error.__cause__ = error.__context__ = None
    return JournalUnavailable(str(error), maybe_committed=error.maybe_committed)


def _give_up(submission: _Submission[Any]) -> None:
    submission.abandoned = True
    if not submission.future.done():
        message = "the database did not answer in time"
        error = JournalUnavailable(message, maybe_committed=submission.started)
        submission.future.set_exception(error)
