"""What the rules may read. A transaction supplies it, so they see every earlier commit."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Protocol

from effectgate_journal.errors import Fenced, Refused
from effectgate_journal.model.groupings import Grouping
from effectgate_journal.model.halts import Halt, longest_lasting
from effectgate_journal.model.holds import ActiveOperation
from effectgate_journal.model.lease import Lease
from effectgate_journal.model.limits import Limits, RetryBudget, Window
from effectgate_journal.model.live_state import LiveState
from effectgate_journal.model.numbers import ReplicaNumber
from effectgate_journal.model.operation import Actor, Moment, Operation
from effectgate_journal.model.quarantine import Quarantine
from effectgate_journal.model.tasks import Task
from effectgate_journal.model.traffic import CALM, Traffic


class Spent(Protocol):
    """The operations with one value of a `by` that have settled with an effect after a time."""

    def spent(self, start_ms: int) -> tuple[int, int]:
        """Their number, and their cost in millionths."""

    def spent_at_most(self, start_ms: int) -> tuple[int, int]: ...

    def touched(self, start_ms: int) -> Iterable[str]:
        """Their resources."""

    def touched_at_most(self, start_ms: int) -> int: ...

    def oldest_ms(self, start_ms: int) -> int | None: ...


class JournalView(ABC):
    cache: LiveState
    now_ms: int

    @abstractmethod
    def find(self, operation_id: str) -> Operation | None: ...

    @abstractmethod
    def find_task(self, task_id: str) -> Task | None: ...

    @abstractmethod
    def prefetch_keys(self, digests: Iterable[str]) -> None:
        """Read ahead, so that many dedup keys cost one query."""

    @abstractmethod
    def key_holder(self, digest: str) -> str | None:
        """The id of the operation that a dedup key points to."""

    @abstractmethod
    def with_undoing(self, operation: Operation) -> Operation:
        """The operation with `undone_by` filled in, where format 1 left that out."""

    @abstractmethod
    def had_ended(self, earlier: Operation, later: Operation) -> bool:
        """Whether one had ended when the other was admitted, by the order of their events."""

    @abstractmethod
    def last_touched_ms(self, service: str, resource: str) -> int | None: ...

    @abstractmethod
    def plan_document(self, revision: str) -> str | None: ...

    @abstractmethod
    def data_key_id(self) -> str | None: ...

    @abstractmethod
    def fits_window(self, window: Window, active: ActiveOperation) -> bool: ...

    @abstractmethod
    def window_frees_in_ms(self, service: str, window: Window) -> int | None: ...

    @abstractmethod
    def spent_on(self, grouping: Grouping, value: str) -> Spent: ...

    @abstractmethod
    def retries(self, service: str, budget: RetryBudget) -> tuple[int, int]:
        """How many retries the budget's window has seen, and how many it allows."""

    @abstractmethod
    def is_member(self, replica: ReplicaNumber) -> bool: ...

    def require_lease(self, lease: Lease) -> None:
        """Raises `Fenced`. A clock that went back can make a lease that was ended look current."""
        could_mislead = lease.expires_ms is not None and self.cache.skew.back_ms > 0
        if not lease.held(self.now) or (could_mislead and not self.is_member(lease.replica)):
            raise Fenced("this replica's lease has run out")

    @property
    def now(self) -> Moment:
        return Moment(self.now_ms, self.cache.skew)

    def operation(self, operation_id: str) -> Operation:
        if operation := self.find(operation_id):
            return operation
        raise Refused("not_found", f"there is no operation {operation_id}")

    def task(self, task_id: str) -> Task:
        if task := self.find_task(task_id):
            return task
        raise Refused("not_found", f"there is no task {task_id}")

    def limits(self, service: str) -> Limits:
        return self.cache.limits[service][1]

    def traffic(self, service: str) -> Traffic:
        return self.cache.traffic.get(service, CALM).under(self.cache.skew)

    def spare_retries(self, service: str) -> int | None:
        """How many more retries the service's budgets allow now, if it has any."""
        uses = (self.retries(service, each) for each in self.limits(service).retry_budgets)
        return min((max(allowed - used, 0) for used, allowed in uses), default=None)

    def halt_on(self, operation: Operation) -> Halt | None:
        halts, renamed = self.cache.halts.values(), self.cache.renamed_tools
        return longest_lasting((e for e in halts if e.stops(operation, renamed)), self.cache.skew)

    def quarantine(self) -> Quarantine | None:
        """The quarantine that is in force, if any."""
        latest = self.cache.quarantine
        return latest if latest and latest.release is None else None

    def revocation(self, actor: Actor, operation: Operation) -> Halt | None:
        halts, renamed = self.cache.halts.values(), self.cache.renamed_tools
        revoking = (each for each in halts if each.revokes(actor, operation, renamed))
        return longest_lasting(revoking, self.cache.skew)
