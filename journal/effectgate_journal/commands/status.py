"""Questions that only the writer's own tallies can answer. They record nothing."""

from dataclasses import dataclass

from sqlalchemy import select

from effectgate_journal.commands.command import Command
from effectgate_journal.model.halts import Halt
from effectgate_journal.model.holds import ActiveOperation
from effectgate_journal.model.limits import Limits, from_micros
from effectgate_journal.storage import schema
from effectgate_journal.storage.transaction import Transaction


@dataclass(frozen=True, slots=True)
class ServiceUse:
    name: str
    version: int
    limits: Limits
    slots_used: int
    windows_used: tuple[int | float, ...]
    retries: tuple[tuple[int, int], ...]
    """For each retry budget: used, and allowed."""
    unsettled: tuple[ActiveOperation, ...]


@dataclass(frozen=True, slots=True)
class Replica:
    number: int
    name: str
    expires_ms: int | None


@dataclass(frozen=True, slots=True)
class Survey:
    services: tuple[ServiceUse, ...]
    halts: tuple[Halt, ...]
    replicas: tuple[Replica, ...]


class TakeSurvey(Command[Survey]):
    def run(self, tx: Transaction) -> Survey:
        unsettled: dict[str, list[ActiveOperation]] = {}
        for active in sorted(tx.cache.unsettled.values(), key=lambda active: active.number):
            unsettled.setdefault(active.service, []).append(active)
        shared = tx.database.shared
        return Survey(
            tuple(_use(tx, name, unsettled.get(name, [])) for name in sorted(tx.cache.limits)),
            tuple(tx.cache.halts.values()),
            tuple(
                Replica(row.number, row.name, row.expires_ms if shared else None)
                for row in tx.connection.execute(select(schema.replicas))
            ),
        )


def _use(tx: Transaction, name: str, unsettled: list[ActiveOperation]) -> ServiceUse:
    version, limits = tx.cache.limits[name]
    holds, usage = tx.cache.holds[name], tx.cache.usage(name)
    connection, now_ms = tx.connection, tx.now_ms
    used: list[int | float] = []
    for window in limits.windows:
        amount = usage.used(connection, window, holds, now_ms)
        used.append(from_micros(amount) if window.measure == "cost" else amount)
    retries = tuple(usage.retries(connection, each, now_ms) for each in limits.retry_budgets)
    return ServiceUse(
        name, version, limits, len(holds.slots), tuple(used), retries, tuple(unsettled)
    )
