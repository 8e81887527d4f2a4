"""A service's limits, and how two replicas' views of them combine into the stricter one."""

from decimal import ROUND_CEILING, Decimal
from typing import Literal

from effectgate_journal.model.operation import Value


class Window(Value, frozen=True):
    measure: Literal["count", "resources", "cost"]
    limit: int | float
    per_ms: int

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


class Limits(Value, frozen=True):
    max_queued: int
    max_concurrent: int | None = None
    max_concurrent_per_tenant: int | None = None
    windows: tuple[Window, ...] = ()
    retry_budgets: tuple[RetryBudget, ...] = ()

    def tightened_by(self, other: "Limits") -> "Limits":
        windows: dict[tuple[str, int], Window] = {}
        for window in self.windows + other.windows:
            known = windows.setdefault((window.measure, window.per_ms), window)
            if window.limit < known.limit:
                windows[window.measure, window.per_ms] = window
        budgets: dict[int, RetryBudget] = {}
        for budget in self.retry_budgets + other.retry_budgets:
            held = budgets.get(budget.per_ms, budget)
            budgets[budget.per_ms] = RetryBudget(
                min(held.ratio, budget.ratio), min(held.minimum, budget.minimum), budget.per_ms
            )
        return Limits(
            max_queued=min(self.max_queued, other.max_queued),
            max_concurrent=_least(self.max_concurrent, other.max_concurrent),
            max_concurrent_per_tenant=_least(
                self.max_concurrent_per_tenant, other.max_concurrent_per_tenant
            ),
            windows=tuple(windows[key] for key in sorted(windows)),
            retry_budgets=tuple(budgets[key] for key in sorted(budgets)),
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
