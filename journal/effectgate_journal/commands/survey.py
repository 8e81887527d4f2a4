"""Questions that only the writer's own tallies can answer. They record nothing."""

from dataclasses import dataclass

from sqlalchemy import select

from effectgate_journal import schema
from effectgate_journal.commands.command import Command
from effectgate_journal.halts import Halt
from effectgate_journal.holds import Seat
from effectgate_journal.ledger import Ledger
from effectgate_journal.limits import Limits, from_micros


@dataclass(frozen=True, slots=True)
class ServiceUse:
    name: str
    version: int
    limits: Limits
    slots_used: int
    windows_used: tuple[int | float, ...]
    retries: tuple[tuple[int, int], ...]
    """For each retry budget: used, and allowed."""
    seats: tuple[Seat, ...]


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
    def run(self, ledger: Ledger) -> Survey:
        seats: dict[str, list[Seat]] = {}
        for seat in sorted(ledger.mirror.seats.values(), key=lambda seat: seat.number):
            seats.setdefault(seat.service, []).append(seat)
        shared = ledger.database.shared
        return Survey(
            tuple(_use(ledger, name, seats.get(name, [])) for name in sorted(ledger.mirror.limits)),
            tuple(ledger.mirror.halts.values()),
            tuple(
                Replica(row.number, row.name, row.expires_ms if shared else None)
                for row in ledger.connection.execute(select(schema.replicas))
            ),
        )


def _use(ledger: Ledger, name: str, seats: list[Seat]) -> ServiceUse:
    version, limits = ledger.mirror.limits[name]
    holds, usage = ledger.mirror.holds[name], ledger.mirror.usage(name)
    connection, now_ms = ledger.connection, ledger.now_ms
    used: list[int | float] = []
    for window in limits.windows:
        amount = usage.used(connection, window, holds, now_ms)
        used.append(from_micros(amount) if window.measure == "cost" else amount)
    retries = tuple(usage.retries(connection, each, now_ms) for each in limits.retry_budgets)
    return ServiceUse(name, version, limits, len(holds.slots), tuple(used), retries, tuple(seats))
