"""One entry of `services`, as it is written. Docstrings here are the editor schema's help."""

from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, model_validator

from effectgate.config.schema.section import (
    MAPPING,
    WORD,
    Amount,
    Count,
    PositiveCount,
    PositiveDuration,
    Section,
    form_of,
    word_or_mapping,
    written,
)
from effectgate_journal.model.limits import Breaker, Limits, Rate, RetryBudget, Window


class WindowSettings(Section):
    """A sliding window, on one of count, resources and cost."""

    count: Count | None = None
    """The most operations."""
    resources: Count | None = None
    """The most distinct resources."""
    cost: Amount | None = None
    """The most total cost."""
    per: PositiveDuration
    """The length of the window."""
    by: str | None = None
    """A template over `args` and `operation.subject`. Each value has its own window in a tenant."""

    @model_validator(mode="after")
    def _has_one_measure(self) -> Self:
        if [self.count, self.resources, self.cost].count(None) != 2:
            raise ValueError("give exactly one of count, resources and cost")
        return self


class RetryBudgetSettings(Section):
    """Retries per window for the whole service: the larger of `ratio` and `minimum`."""

    ratio: Amount = 0.2
    """Retries for each first attempt."""
    minimum: Count = 100
    """Retries allowed however little traffic there is."""
    per: PositiveDuration = written("1m")
    """The length of the window."""


class BreakerSettings(Section):
    """Holds the service's calls in its queue while its target is failing."""

    failures: PositiveCount = Breaker().failures
    """How many sends must fail in a row."""
    pause: PositiveDuration = written("5s")
    """How long it is until recovery is first tested."""


class PaceSettings(Section):
    """Spreads the service's sends evenly over time. Calls wait in its queue for their turn."""

    count: PositiveCount
    """The most sends, retries and later steps included."""
    per: PositiveDuration
    """The period."""


class HaltAfterSettings(Section):
    """Halts the service when its results keep turning out wrong. An operator lifts the halt."""

    validation_failures: Annotated[int, Field(ge=1, le=1000)]
    """How many operations must fail validation."""
    per: PositiveDuration
    """The period within which they must fail."""


class ServiceSettings(Section):
    """Limits that hold across agents, tenants, replicas and restarts."""

    max_concurrent: PositiveCount | None = None
    """The most unsettled operations at once. Further ones queue."""
    max_concurrent_per_tenant: PositiveCount | None = None
    """The most unsettled operations at once for any one tenant."""
    max_queued: Count = 1000
    """The most operations waiting. Further ones are refused."""
    limits: list[WindowSettings] = Field(default=[])
    """Sliding windows. An operation that would exceed one is refused."""
    retry_budget: RetryBudgetSettings = RetryBudgetSettings()
    """How many retries the service may make. Further ones wait."""
    breaker: Annotated[
        Annotated[Literal["none"], WORD] | Annotated[BreakerSettings, MAPPING],
        Discriminator(form_of),
        word_or_mapping(("none",), "{failures, pause}"),
    ] = BreakerSettings()
    """The circuit breaker, or the word `none`."""
    pace: PaceSettings | None = None
    """How fast it may send."""
    halt_after: HaltAfterSettings | None = None
    """When it halts itself."""

    def as_limits(self) -> Limits:
        """The keys that are not converted here keep their names in `Limits`."""
        plain = dict(self)
        budget = plain.pop("retry_budget")
        windows = tuple(
            Window(measure, limit, window.per, window.by)
            for window in plain.pop("limits")
            for measure, limit in window.model_dump(
                exclude={"per", "by"}, exclude_none=True
            ).items()
        )
        budgets = (RetryBudget(float(budget.ratio), budget.minimum, budget.per),)
        breaker, pace, halt_after = self.breaker, self.pace, self.halt_after
        plain["breaker"] = None if breaker == "none" else Breaker(breaker.failures, breaker.pause)
        plain["pace"] = pace and Rate(pace.count, pace.per)
        plain["halt_after"] = halt_after and Rate(halt_after.validation_failures, halt_after.per)
        return Limits(**plain, windows=windows, retry_budgets=budgets).in_order()
