"""A service's limits, and how two replicas' views of them combine into the stricter one."""

from decimal import ROUND_CEILING, Decimal
from typing import Literal

from effectgate_journal.model.operation import Value

_UNITS_MS = ("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)


class Window(Value, frozen=True):
    measure: Literal["count", "resources", "cost"]
    limit: int | float
    per_ms: int
    by: str | None = None
    """A template. Each value that it gives, within a tenant, has a window of its own."""

    @property
    def description(self) -> str:
        each = f" for each {self.by}" if self.by else ""
        unit, unit_ms = next((name, ms) for name, ms in _UNITS_MS if self.per_ms % ms == 0)
        return f"{self.measure} {self.limit} per {self.per_ms // unit_ms}{unit}{each}"

    @property
    def capacity(self) -> int | float:
        """The limit, in the units of `charge`."""
        return micros(self.limit) if self.measure == "cost" else self.limit

    def charge(self, operations: int, cost_micros: int) -> int:
        """How much of a window of `count` or `cost` these operations take."""
        return cost_micros if self.measure == "cost" else operations


class RetryBudget(Value, frozen=True):
    """Retries per window: `minimum`, or `ratio` of first attempts if that is more."""

    ratio: float
    minimum: int
    per_ms: int


class Breaker(Value, frozen=True):
    failures: int = 5
    pause_ms: int = 5000


class Rate(Value, frozen=True):
    count: int
    per_ms: int


_DEFAULT_BREAKER = Breaker()


class Limits(Value, frozen=True):
    max_queued: int
    max_concurrent: int | None = None
    max_concurrent_per_tenant: int | None = None
    windows: tuple[Window, ...] = ()
    retry_budgets: tuple[RetryBudget, ...] = ()
    breaker: Breaker | None = _DEFAULT_BREAKER
    pace: Rate | None = None
    halt_after: Rate | None = None
    """Of validation failures."""

    def tightened_by(self, other: "Limits") -> "Limits":
        windows: dict[tuple[str, str, int], Window] = {}
        for window in self.windows + other.windows:
            kind = window.by or "", window.measure, window.per_ms
            if window.limit < windows.setdefault(kind, window).limit:
                windows[kind] = window
        budgets: dict[int, RetryBudget] = {}
        for budget in self.retry_budgets + other.retry_budgets:
            held = budgets.get(budget.per_ms, budget)
            budgets[budget.per_ms] = RetryBudget(
                min(held.ratio, budget.ratio), min(held.minimum, budget.minimum), budget.per_ms
            )
        breaker, halt_after = self.breaker or other.breaker, self.halt_after or other.halt_after
        if (one := self.breaker) and (two := other.breaker):
            breaker = Breaker(min(one.failures, two.failures), max(one.pause_ms, two.pause_ms))
        if (own := self.halt_after) and (theirs := other.halt_after):
            halt_after = Rate(min(own.count, theirs.count), max(own.per_ms, theirs.per_ms))
        paces = filter(None, (self.pace, other.pace))
        return Limits(
            max_queued=min(self.max_queued, other.max_queued),
            max_concurrent=_least(self.max_concurrent, other.max_concurrent),
            max_concurrent_per_tenant=_least(
                self.max_concurrent_per_tenant, other.max_concurrent_per_tenant
            ),
            windows=tuple(windows[key] for key in sorted(windows)),
            retry_budgets=tuple(budgets[key] for key in sorted(budgets)),
            breaker=breaker,
            pace=min(paces, key=lambda e: (e.count / e.per_ms, e.per_ms), default=None),
            halt_after=halt_after,
        )

    def in_order(self) -> "Limits":
        """The same limits in the one form that compares equal however they were listed."""
        return self.tightened_by(self)


def _least(one: int | None, other: int | None) -> int | None:
    return min((each for each in (one, other) if each is not None), default=None)


MICROS = 1_000_000


def micros(cost: int | float) -> int:
    """Costs are summed as whole millionths, so that no sum drifts; a finer cost rounds up."""
    if isinstance(cost, int):
        return cost * MICROS
    return int((Decimal(repr(cost)) * MICROS).to_integral_value(ROUND_CEILING))


def from_micros(amount: int) -> int | float:
    return amount // MICROS if amount % MICROS == 0 else amount / MICROS
