"""How a service's sends have been going: its breaker, its pace and its recent failures.

The whole fleet shares this. It only ever delays a send, so it is stored as it stands, and is not
rebuilt from events.
"""

from msgspec.structs import replace

from effectgate_journal.model.operation import NO_SKEW, Skew, Value

TRAFFIC_SETTING = "traffic"


class OpenBreaker(Value, frozen=True):
    since_ms: int
    trial_due_ms: int
    trials: int = 0
    """How many real calls have been sent to test the target, other than overdue ones."""
    sent_after_ms: int = 0
    """How long after it opened the last real call was sent."""
    trial: str | None = None
    """The operation that was last chosen to test it."""
    trial_tenant: str | None = None


class Traffic(Value, frozen=True):
    failures: int = 0
    """In a row."""
    failed: tuple[str, ...] = ()
    """The latest operations that met those failures."""
    tenant: str | None = None
    """The tenant whose arguments could explain all those failures. Only its calls are held."""

    breaker: OpenBreaker | None = None
    recovered_ms: int | None = None
    """When the breaker closed, for as long as the backlog is being let out gradually."""
    recovered_tenant: str | None = None
    unchecked_since_ms: int | None = None
    """Since when many operations have been handed off for want of a lookup or a probe."""
    burst_held_ms: int | None = None
    """Since when a burst has been waiting for an answer to its first calls."""
    burst_let_out_ms: int | None = None

    next_turn_ms: float = 0
    """The earliest time of sending that has not been promised to an operation."""
    next_send_ms: float = 0
    """When the next attempt is due, going by the attempts that have been committed."""
    refuted_ms: tuple[int, ...] = ()
    """When the validations that count towards `halt_after` failed."""
    skew: Skew = NO_SKEW

    def holds(self, tenant: str) -> bool:
        return self.breaker is not None and self.tenant in (None, tenant)

    @property
    def outage_for(self) -> str | None:
        """Whom an announced outage affects now: one tenant, or "*" for all."""
        if self.unchecked_since_ms is not None:
            return "*"
        return (self.tenant or "*") if self.breaker else None

    def under(self, skew: Skew) -> "Traffic":
        """The same, with its times as the clock reads after it has jumped."""
        if skew == self.skew:
            return self
        by_ms, breaker = skew.latest(0, self.skew), self.breaker
        if breaker:
            since_ms, due_ms = breaker.since_ms + by_ms, breaker.trial_due_ms + by_ms
            breaker = replace(breaker, since_ms=since_ms, trial_due_ms=due_ms)
        return replace(
            self,
            breaker=breaker,
            recovered_ms=self.recovered_ms and self.recovered_ms + by_ms,
            unchecked_since_ms=self.unchecked_since_ms and self.unchecked_since_ms + by_ms,
            burst_held_ms=self.burst_held_ms and self.burst_held_ms + by_ms,
            burst_let_out_ms=self.burst_let_out_ms and self.burst_let_out_ms + by_ms,
            next_turn_ms=self.next_turn_ms and self.next_turn_ms + by_ms,
            next_send_ms=self.next_send_ms and self.next_send_ms + by_ms,
            refuted_ms=tuple(each + by_ms for each in self.refuted_ms),
            skew=skew,
        )


CALM = Traffic()
