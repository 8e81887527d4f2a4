"""One running gateway: its journal, its configuration and its place in the fleet.

The journal, the targets and the source of randomness are passed in, so that the simulation can
drive the real engine.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from random import Random
from typing import TypeVar

from effectgate.config import Plan
from effectgate.payloads.redaction import redacted_event
from effectgate.runtime.earlier_calls import EarlierCalls
from effectgate.runtime.known_names import KnownNames
from effectgate.runtime.large_results import LargeResults
from effectgate.runtime.left_reads import LeftReads
from effectgate.runtime.listeners import Listeners
from effectgate.runtime.load import Load
from effectgate.runtime.lookup_queue import LookupQueue
from effectgate.runtime.permits import SendPermits
from effectgate.runtime.setup import Setup
from effectgate.runtime.watches import Watches
from effectgate.telemetry.spans import span
from effectgate_journal.commands.command import Command
from effectgate_journal.errors import JournalUnavailable
from effectgate_journal.journal import Changes, Journal
from effectgate_journal.model.lease import Lease
from effectgate_journal.model.numbers import ReplicaNumber
from effectgate_journal.model.operation import Moment, Operation

T = TypeVar("T")

_CALLERS_TIMEOUT_S = 1.7
_SLOWEST_BYTES_PER_S = 2**20
_RETRY_PAUSE_S = 0.2
_LONGEST_RETRY_PAUSE_S = 2.0
_MOST_IN_BACKGROUND = 10_000


class Stage(Enum):
    STARTING = auto()
    RUNNING = auto()
    DRAINING = auto()
    STOPPED = auto()


class Runtime:
    def __init__(self, journal: Journal, setup: Setup, random: Random) -> None:
        self.journal = journal
        self.data_key = journal.data_key
        journal.redact = partial(redacted_event, journal.data_key)
        self.setup = setup
        self.random = random
        self.stage = Stage.STARTING
        self.stopped = asyncio.Event()
        self.lease = Lease(replica=ReplicaNumber(0), expires_ms=0)
        self.watches = Watches(journal)
        self.earlier_calls = EarlierCalls(journal)
        self.lookups = LookupQueue()
        self.large_results = LargeResults()
        self.listeners = Listeners()
        self.left_reads = LeftReads()
        self.known_names = KnownNames()
        self.permits = SendPermits()
        self.load = Load()
        self.reload_failed = False
        self.observers: list[Callable[[Changes], None]] = []
        """Told of each commit. Their faults are logged, and change nothing."""
        self.background: set[asyncio.Task[None]] = set()
        self._earlier_plans: dict[str, Plan] = {}

    def now_ms(self) -> int:
        return self.journal.now_ms()

    def now(self) -> Moment:
        return self.journal.now()

    def new_id(self, kind: str) -> str:
        return f"{kind}_{self.random.getrandbits(128):032x}"

    async def commit(self, command: Command[T], size_bytes: int = 0) -> T:
        """Commit for a waiting caller, with a timeout."""
        timeout_s = _CALLERS_TIMEOUT_S + size_bytes / _SLOWEST_BYTES_PER_S
        return await self.journal.submit(command, timeout_s=timeout_s)

    async def record(self, operation: Operation | str, command: Command[T]) -> T:
        """Commit for a driver, with no timeout."""
        with span("commit", operation, command=type(command).__name__):
            return await self.journal.submit(command)

    async def commit_with_retry(
        self, operation: Operation | str, command: Command[object], *, backs_off: bool = True
    ) -> None:
        """Keep trying until the journal answers. It is for a target's reply, which is nowhere else.

        The command must be harmless if it runs twice.
        """
        pause_s = _RETRY_PAUSE_S
        while True:
            with suppress(JournalUnavailable):
                await self.record(operation, command)
                return
            await asyncio.sleep(pause_s)
            if backs_off:
                pause_s = min(2 * pause_s, _LONGEST_RETRY_PAUSE_S)

    def commit_in_background(self, operation_id: str, command: Command[object]) -> None:
        """Commit with retries for a caller that is leaving, unless too many commits wait."""
        if len(self.background) < _MOST_IN_BACKGROUND and self.stage is not Stage.STOPPED:
            # It is small, and is worth nothing once the operation has ended.
            committing = self.commit_with_retry(operation_id, command, backs_off=False)
            self.keep_running(asyncio.create_task(committing))

    def keep_running(self, task: asyncio.Task[None]) -> None:
        """Let a task outlast whatever started it. It is cancelled when the gateway stops."""
        self.background.add(task)
        task.add_done_callback(self.background.discard)

    async def plan_of(self, operation: Operation) -> Plan:
        """The plan it was admitted under. Raises `JournalUnavailable`."""
        tool = self.setup.config.tools.get(operation.tool)
        if tool and tool.plan.revision == operation.revision:
            return tool.plan
        return await self.stored_plan(operation.revision)

    async def stored_plan(self, revision: str) -> Plan:
        """Raises `JournalUnavailable`."""
        if revision not in self._earlier_plans:
            document = await self.journal.read.revision(revision)
            if document is None:
                raise LookupError(f"the journal has no revision {revision}")
            self._earlier_plans[revision] = Plan.from_document(document)
        return self._earlier_plans[revision]
