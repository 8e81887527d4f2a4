"""What every part of the engine shares. The journal, targets and randomness are all passed in."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from random import Random
from typing import TypeVar

from effectgate.config import Plan, Prepared
from effectgate.identity import Principal
from effectgate.payloads.redaction import redacted_event
from effectgate.runtime.byte_budget import BODIES_BYTES, FORMS_BYTES, UNSETTLED_BYTES, ByteBudget
from effectgate.runtime.large_results import LargeResults
from effectgate.runtime.lookup_queue import LookupQueue
from effectgate.runtime.refusal_quota import RefusalQuota
from effectgate.runtime.setup import Setup
from effectgate.runtime.watches import Watches
from effectgate.telemetry.spans import span
from effectgate_journal.commands.command import Command, Lease
from effectgate_journal.errors import Fenced, JournalUnavailable, Refused
from effectgate_journal.journal import Changes, Journal
from effectgate_journal.model.operation import Moment, Operation
from effectgate_journal.storage import queries

T = TypeVar("T")

_CALLERS_PATIENCE_S = 1.7
_SLOWEST_BYTES_PER_S = 2**20
_INSISTING_PAUSE_S = 0.2
_LONGEST_INSISTING_PAUSE_S = 2.0
_MOST_TICKETS_IN_DOUBT = 10_000
_MOST_IN_BACKGROUND = 10_000
_SHED_AT_ONCE = 32
_LARGE_AT_ONCE = 2


class Stage(Enum):
    STARTING = auto()
    RUNNING = auto()
    DRAINING = auto()
    STOPPED = auto()


@dataclass(frozen=True, slots=True)
class Ticket:
    """Proof that this process allowed an attempt and has not sent it. It is good for one send."""

    setup: Setup
    prepared: Prepared | None
    """None once its commit was left in doubt: by now the decision behind it may be old."""
    decided_ms: int
    is_abandoned: bool = False
    """Its caller got an error, and would not be recognised if it made the call again."""


class Runtime:
    def __init__(self, journal: Journal, setup: Setup, random: Random) -> None:
        self.journal = journal
        self.data_key = journal.data_key
        journal.redact = partial(redacted_event, journal.data_key)
        self.setup = setup
        self.random = random
        self.stage = Stage.STARTING
        self.lease = Lease(replica=0, expires_ms=0)
        self.watches = Watches(journal)
        self.lookups = LookupQueue()
        self.large_results = LargeResults()
        self.tickets: dict[str, Ticket] = {}
        self.reload_failed = False
        self.observers: list[Callable[[Changes], None]] = []
        """Told of each commit. Their faults are logged, and change nothing."""
        self.refusal_quota = RefusalQuota()
        self.bodies = ByteBudget(BODIES_BYTES)
        self.forms = ByteBudget(FORMS_BYTES)
        """Bodies that are read before their sender is known."""
        self.unsettled = ByteBudget(UNSETTLED_BYTES)
        """The arguments of the operations that this replica drives."""
        self.dispatching_large = asyncio.Semaphore(_LARGE_AT_ONCE)
        """A decision copies the arguments several times, and one event can wake all that wait."""
        self.sessions: dict[str, Principal] = {}
        """Whose the latest console sessions were. It sets their place in queues, and no more."""
        self.admitting = 0
        self.admitting_by: Counter[tuple[str, str]] = Counter()
        self.shedding = asyncio.Semaphore(_SHED_AT_ONCE)
        self.judging: set[str] = set()
        """The tasks whose probes are running for a claim."""
        self.callers_waiting = 0
        self.background: set[asyncio.Task[None]] = set()
        self._tickets_in_doubt: list[str] = []
        self._earlier_plans: dict[str, Plan] = {}

    def now_ms(self) -> int:
        return self.journal.now_ms()

    def now(self) -> Moment:
        return self.journal.now()

    def new_id(self, kind: str) -> str:
        return f"{kind}_{self.random.getrandbits(128):032x}"

    async def commit(self, command: Command[T], size_bytes: int = 0) -> T:
        """Submit for a caller, who is not kept waiting on a journal that does not answer."""
        timeout_s = _CALLERS_PATIENCE_S + size_bytes / _SLOWEST_BYTES_PER_S
        return await self.journal.submit(command, timeout_s=timeout_s)

    async def record(self, operation: Operation | str, command: Command[T]) -> T:
        """Submit for a driver, which waits as long as the journal takes."""
        with span("commit", operation, command=type(command).__name__):
            return await self.journal.submit(command)

    async def commit_with_retry(
        self, operation: Operation | str, command: Command[object], *, backs_off: bool = True
    ) -> None:
        """Offer what a target said, which exists nowhere else, until the journal answers.

        The command must be harmless if it runs twice.
        """
        pause_s = _INSISTING_PAUSE_S
        while True:
            with suppress(JournalUnavailable):
                await self.record(operation, command)
                return
            await asyncio.sleep(pause_s)
            if backs_off:
                pause_s = min(2 * pause_s, _LONGEST_INSISTING_PAUSE_S)

    def commit_in_background(self, operation_id: str, command: Command[object]) -> None:
        """As `insist`, for a caller that is leaving. It is dropped if too many are waiting."""
        if len(self.background) < _MOST_IN_BACKGROUND and self.stage is not Stage.STOPPED:
            # It is small, and is worth nothing once the operation has ended.
            task = asyncio.create_task(
                self.commit_with_retry(operation_id, command, backs_off=False)
            )
            self.background.add(task)
            task.add_done_callback(self.background.discard)

    @contextmanager
    def ticketed(self, attempt_id: str, ticket: Ticket) -> Iterator[None]:
        """Hold a ticket ready while its attempt is being committed."""
        self.tickets[attempt_id] = ticket
        try:
            yield
        except (Refused, Fenced):
            del self.tickets[attempt_id]
            raise
        except BaseException:
            if attempt_id in self.tickets:
                self.tickets[attempt_id] = replace(self.tickets[attempt_id], prepared=None)
                self._tickets_in_doubt.append(attempt_id)
            if len(self._tickets_in_doubt) > _MOST_TICKETS_IN_DOUBT:
                self.tickets.pop(self._tickets_in_doubt.pop(0), None)
            raise

    def abandon_ticket(self, attempt_id: str) -> None:
        if ticket := self.tickets.get(attempt_id):
            self.tickets[attempt_id] = replace(ticket, is_abandoned=True)

    def keep_ticket_if_used(self, attempt_id: str, operation: Operation | None) -> None:
        step = operation and operation.open_step
        if not (step and step.in_flight and step.attempts[-1].id == attempt_id):
            self.tickets.pop(attempt_id, None)

    async def plan_of(self, operation: Operation) -> Plan:
        """The plan it was admitted under. Raises `JournalUnavailable`."""
        tool = self.setup.config.tools.get(operation.tool)
        if tool and tool.plan.revision == operation.revision:
            return tool.plan
        return await self.stored_plan(operation.revision)

    async def stored_plan(self, revision: str) -> Plan:
        """Raises `JournalUnavailable`."""
        if revision not in self._earlier_plans:
            read = partial(queries.revision, revision)
            document = await self.journal.database.read(read)
            if document is None:
                raise LookupError(f"the journal has no revision {revision}")
            self._earlier_plans[revision] = Plan.from_document(document)
        return self._earlier_plans[revision]
