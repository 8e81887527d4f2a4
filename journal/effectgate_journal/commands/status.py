"""Reading how much of each service's limits is in use, from the writer's own tallies."""

from collections.abc import Mapping
from dataclasses import dataclass

from effectgate_journal.commands.command import Command
from effectgate_journal.model.groupings import Grouping
from effectgate_journal.model.halts import Halt
from effectgate_journal.model.holds import RETRY_BUDGET_SPENT, ActiveOperation
from effectgate_journal.model.limits import Limits, Window, from_micros
from effectgate_journal.model.traffic import Traffic
from effectgate_journal.storage.transaction import Transaction


@dataclass(frozen=True, slots=True)
class ServiceUse:
    name: str
    version: int
    limits: Limits
    slots_used: int
    windows_used: tuple[int | float | None, ...]
    """None for a window with `by`, which has as many answers as values."""
    groupings: tuple[Grouping, ...]
    retries: tuple[tuple[int, int], ...]
    """For each retry budget: used, and allowed."""
    unsettled: tuple[ActiveOperation, ...]
    traffic: Traffic
    queue: Mapping[str, str]
    """The code of what holds each queued operation now, by its id."""


@dataclass(frozen=True, slots=True)
class Survey:
    services: tuple[ServiceUse, ...]
    halts: tuple[Halt, ...]
    replicas: int


class TakeSurvey(Command[Survey]):
    def run(self, tx: Transaction) -> Survey:
        unsettled: dict[str, list[ActiveOperation]] = {}
        for active in sorted(tx.cache.unsettled.values(), key=lambda active: active.number):
            unsettled.setdefault(active.service, []).append(active)
        services = (_use(tx, name, unsettled.get(name, [])) for name in sorted(tx.cache.limits))
        return Survey(tuple(services), tuple(tx.cache.halts.values()), len(tx.replicas()))


def _use(tx: Transaction, name: str, unsettled: list[ActiveOperation]) -> ServiceUse:
    version, limits = tx.cache.limits[name]
    usage, holds = tx.cache.usage(name), tx.cache.holds[name]

    def used_of(window: Window) -> int | float:
        amount = usage.used(window, holds, tx.now_ms)
        return from_micros(amount) if window.measure == "cost" else amount

    used = tuple(None if each.by else used_of(each) for each in limits.windows)
    groupings = tx.cache.groupings.get(name, ())
    retries = tuple(tx.retries(name, each) for each in limits.retry_budgets)
    slots, traffic = len(holds.slots), tx.traffic(name)

    def cause(active: ActiveOperation) -> str:
        """An operation's own reason is the one that it was queued for, which may have passed."""
        if traffic.holds(active.tenant):
            return "breaker_open"
        if active.needs_retry_budget:
            return RETRY_BUDGET_SPENT
        return holds.obstacle(active, limits) or "paced"

    queue = {each.id: cause(each) for each in holds.queue.values()}
    return ServiceUse(
        name, version, limits, slots, used, groupings, retries, tuple(unsettled), traffic, queue
    )
