"""Who holds a service's slots and resources, and who waits for them.

Nothing here is a stored counter that could drift. Each unsettled operation has a seat, derived
from the operation and stored with it, and these tallies are rebuilt from the seats.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable
from typing import TypeVar

from effectgate_journal.claims import digest
from effectgate_journal.limits import Limits, micros
from effectgate_journal.operation import Operation, Value
from effectgate_journal.states import State

_K = TypeVar("_K", bound=Hashable)


class Seat(Value, frozen=True):
    """The little that every replica needs to know of an unsettled operation."""

    id: str
    number: int
    tenant: str
    subject: str
    tool: str
    service: str
    group: str
    """An operation and those that take its holds over count as one holder."""
    state: State
    revision: str
    owner: int | None = None
    read: bool = False
    resource: str | None = None
    cost_micros: str = "0"
    holds_slot: bool = False
    holds_resource: bool = False
    queued: bool = False
    may_have_effect: bool = False
    task_id: str | None = None


def resource_key(operation: Operation) -> str | None:
    if operation.resource is None:
        return None
    return digest("resource", operation.tenant, operation.resource)


def seat_of(operation: Operation) -> Seat:
    return Seat(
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
        resource=resource_key(operation),
        cost_micros=str(micros(operation.cost)),
        holds_slot=operation.holds_slot,
        holds_resource=operation.holds_resource,
        queued=operation.wait is not None and operation.wait.on == "queue",
        may_have_effect=operation.may_have_effect,
        task_id=operation.task_id,
    )


class Holds:
    """The tallies of one service's unsettled mutations."""

    def __init__(self) -> None:
        self.count = 0
        self.cost_micros = 0
        self.holding = 0
        self.on_resource: dict[str, dict[str, Seat]] = {}
        self.slots: Counter[str] = Counter()
        self.tenant_slots: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.queue: dict[str, Seat] = {}
        self._resource_holders: dict[str, dict[str, int]] = {}

    def add(self, seat: Seat) -> None:
        self._tally(seat, 1)
        if seat.queued:
            self.queue[seat.id] = seat
        if seat.resource is not None:
            self.on_resource.setdefault(seat.resource, {})[seat.id] = seat

    def remove(self, seat: Seat) -> None:
        self._tally(seat, -1)
        self.queue.pop(seat.id, None)
        if seat.resource is not None:
            del self.on_resource[seat.resource][seat.id]
            if not self.on_resource[seat.resource]:
                del self.on_resource[seat.resource]

    def _tally(self, seat: Seat, by: int) -> None:
        self.count += by
        self.cost_micros += by * int(seat.cost_micros)
        self.holding += by * seat.holds_resource
        if seat.holds_slot:
            _shift(self.slots, seat.group, by)
            _shift(self.tenant_slots[seat.tenant], seat.group, by)
        if seat.holds_resource and seat.resource is not None:
            holders = self._resource_holders.setdefault(seat.resource, {})
            _shift(holders, seat.group, by)
            if not holders:
                del self._resource_holders[seat.resource]

    def full(self, limits: Limits) -> bool:
        return limits.max_concurrent is not None and len(self.slots) >= limits.max_concurrent

    def obstacle(self, seat: Seat, limits: Limits) -> str | None:
        """The code of what keeps this seat from its slot and resource, if anything does."""
        holders = self._resource_holders.get(seat.resource or "")
        if holders and seat.group not in holders:
            return "resource_busy"
        if seat.group in self.slots:
            return None
        if self.full(limits):
            return "slots_busy"
        per_tenant = limits.max_concurrent_per_tenant
        if per_tenant is not None and len(self.tenant_slots[seat.tenant]) >= per_tenant:
            return "tenant_slots_busy"
        return None


def _shift(counter: dict[_K, int], key: _K, by: int) -> None:
    counter[key] = counter.get(key, 0) + by
    if not counter[key]:
        counter.pop(key)
