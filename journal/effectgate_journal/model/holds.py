"""Who holds a service's slots and resources, and who waits for them.

Nothing here is a stored counter that could drift. An `ActiveOperation` is derived from each
unsettled operation and stored with it, and these tallies are rebuilt from those.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TypeAlias, TypeVar

from effectgate_journal.model.dedup_keys import digests
from effectgate_journal.model.limits import Limits, micros
from effectgate_journal.model.numbers import OperationNumber, ReplicaNumber
from effectgate_journal.model.operation import Operation, Value
from effectgate_journal.model.states import State

_K = TypeVar("_K", bound=Hashable)

RETRY_BUDGET_SPENT = "retry_budget_exhausted"

Lock: TypeAlias = tuple[str, str]
"""A resource within one scope. Operations that have a lock in common take turns."""


class ActiveOperation(Value, frozen=True):
    """The little that every replica needs to know of an unsettled operation."""

    id: str
    number: OperationNumber
    tenant: str
    subject: str
    tool: str
    service: str
    group: str
    """An operation and those that take its holds over count as one holder."""
    state: State
    revision: str
    owner: ReplicaNumber | None = None
    read: bool = False
    resource: str | None = None
    cost_micros: str = "0"
    holds_slot: bool = False
    holds_resource: bool = False
    queued: bool = False
    may_have_effect: bool = False
    task_id: str | None = None
    resource_scopes: tuple[str, ...] = ()
    needs_retry_budget: bool = False
    keeps_looking: bool = False
    trials: int = 0
    other_resources: tuple[str, ...] = ()
    by_values: tuple[str, ...] = ()

    @property
    def resources(self) -> tuple[str, ...]:
        return () if self.resource is None else (self.resource, *self.other_resources)

    @property
    def reserves(self) -> bool:
        return self.queued and bool(self.other_resources)

    @property
    def locks(self) -> list[Lock]:
        return _locks(self.resources, self.service, self.resource_scopes)


def resource_keys(operation: Operation) -> tuple[str, ...]:
    return digests(("resource", operation.tenant), operation.resources)


def locks_of(operation: Operation) -> list[Lock]:
    return _locks(resource_keys(operation), operation.service, operation.resource_scopes)


def _locks(resources: tuple[str, ...], service: str, scopes: tuple[str, ...]) -> list[Lock]:
    return [(scope, each) for each in resources for scope in dict.fromkeys((service, *scopes))]


def as_active(operation: Operation) -> ActiveOperation:
    queued = operation.wait if operation.wait and operation.wait.on == "queue" else None
    resources = resource_keys(operation)
    return ActiveOperation(
        id=operation.id,
        number=operation.number,
        tenant=operation.tenant,
        subject=operation.proposer.subject,
        tool=operation.tool,
        service=operation.service,
        group=operation.group,
        state=operation.state,
        revision=operation.revision,
        owner=operation.owner,
        read=operation.kind == "read",
        resource=next(iter(resources), None),
        other_resources=resources[1:],
        cost_micros=str(micros(operation.cost)),
        holds_slot=operation.holds_slot,
        holds_resource=operation.holds_resource,
        queued=queued is not None,
        may_have_effect=operation.may_have_effect,
        task_id=operation.task_id,
        resource_scopes=operation.resource_scopes,
        needs_retry_budget=queued is not None and queued.reasons[0].code == RETRY_BUDGET_SPENT,
        keeps_looking=operation.keeps_looking,
        trials=operation.trials,
        by_values=tuple(operation.by_values.values()),
    )


class Resources:
    """Who holds each lock, and in which services someone waits for it.

    An operation takes all of its resources at once. While one with several is queued, later ones
    stay behind it on each, so that it is neither overtaken nor starved.
    """

    def __init__(self) -> None:
        self._holders: dict[Lock, dict[str, ActiveOperation]] = {}
        self._waiting: dict[Lock, dict[str, int]] = {}
        self._reserved: dict[Lock, dict[str, ActiveOperation]] = {}

    def tally(self, active: ActiveOperation, by: int) -> None:
        for lock in active.locks:
            if active.holds_resource:
                _enter(self._holders, lock, active, by)
            elif active.reserves:
                _enter(self._reserved, lock, active, by)
            if active.queued:
                _shift(self._waiting.setdefault(lock, {}), active.service, by)
                if not self._waiting[lock]:
                    del self._waiting[lock]

    def holders(self, lock: Lock) -> list[ActiveOperation]:
        return list(self._holders.get(lock, {}).values())

    def is_busy(self, active: ActiveOperation) -> bool:
        return any(self._is_taken(lock, active) for lock in active.locks)

    def _is_taken(self, lock: Lock, active: ActiveOperation) -> bool:
        if holders := self.holders(lock):
            return all(each.group != active.group for each in holders)
        if active.group != active.id:
            return False  # whoever has reserved this lock may be waiting for its group's other one
        return any(each.number < active.number for each in self._reserved.get(lock, {}).values())

    def services_waiting(self, active: ActiveOperation) -> set[str]:
        return {service for lock in active.locks for service in self._waiting.get(lock, ())}


@dataclass(slots=True)
class ValueHolds:
    """The tallies of the unsettled mutations that have one value of a limit's `by`."""

    count: int = 0
    cost_micros: int = 0
    resources: dict[str, int] = field(default_factory=dict)


class Holds:
    """The tallies of one service's unsettled mutations."""

    def __init__(self, resources: Resources) -> None:
        self.count = 0
        self.cost_micros = 0
        self.holding = 0
        self.in_flight = 0
        self.needing_retry_budget = 0
        self.still_looking = 0
        self.on_resource: dict[str, dict[str, ActiveOperation]] = {}
        self.by_value: dict[str, ValueHolds] = {}
        self.slots: Counter[str] = Counter()
        self.tenant_slots: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.queue: dict[str, ActiveOperation] = {}
        self._resources = resources

    def add(self, active: ActiveOperation) -> None:
        self._tally(active, 1)
        if active.queued:
            self.queue[active.id] = active

    def remove(self, active: ActiveOperation) -> None:
        self._tally(active, -1)
        self.queue.pop(active.id, None)

    def _tally(self, active: ActiveOperation, by: int) -> None:
        self.count += by
        self.cost_micros += by * int(active.cost_micros)
        self.holding += by * active.holds_resource
        self.in_flight += by * (active.state is State.IN_FLIGHT)
        self.needing_retry_budget += by * active.needs_retry_budget
        self.still_looking += by * active.keeps_looking
        if active.holds_slot:
            _shift(self.slots, active.group, by)
            _shift(self.tenant_slots[active.tenant], active.group, by)
        for resource in active.resources:
            _enter(self.on_resource, resource, active, by)
        self._resources.tally(active, by)
        for value in active.by_values:
            held = self.by_value.setdefault(value, ValueHolds())
            held.count += by
            held.cost_micros += by * int(active.cost_micros)
            for resource in active.resources:
                _shift(held.resources, resource, by)
            if not held.count:
                del self.by_value[value]

    def full(self, limits: Limits) -> bool:
        return limits.max_concurrent is not None and len(self.slots) >= limits.max_concurrent

    def has_room_for(self, active: ActiveOperation, limits: Limits) -> bool:
        if active.group not in self.slots and self.full(limits):
            return False
        return self.obstacle(active, limits) is None

    def obstacle(self, active: ActiveOperation, limits: Limits) -> str | None:
        """The code of what keeps this operation from its slot and resource, if anything does."""
        if self._resources.is_busy(active):
            return "resource_busy"
        if active.group in self.slots:
            return None
        if self.full(limits):
            return "slots_busy"
        per_tenant = limits.max_concurrent_per_tenant
        if per_tenant is not None and len(self.tenant_slots[active.tenant]) >= per_tenant:
            return "tenant_slots_busy"
        return None


def _enter(
    index: dict[_K, dict[str, ActiveOperation]], key: _K, active: ActiveOperation, by: int
) -> None:
    """Add it under the key, or with a negative `by`, take it out."""
    if by > 0:
        index.setdefault(key, {})[active.id] = active
        return
    del index[key][active.id]
    if not index[key]:
        del index[key]


def _shift(counter: dict[_K, int], key: _K, by: int) -> None:
    counter[key] = counter.get(key, 0) + by
    if not counter[key]:
        counter.pop(key)
