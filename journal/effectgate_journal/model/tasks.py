"""What is known about one task: its budget, what it has used, its evidence and its latest claim.

As with an operation, the state is derived, and stored fields never change their names.
A value whose `encrypted` field is set has placeholders for its text: see `task_text`.
"""

from typing import Literal, TypeAlias

from msgspec import field

from effectgate_journal.model.limits import from_micros, micros
from effectgate_journal.model.numbers import TaskNumber
from effectgate_journal.model.operation import (
    NO_SKEW,
    Handoff,
    Json,
    Moment,
    ProbeResult,
    Reason,
    Skew,
    Value,
)

TaskState: TypeAlias = Literal["open", "accepted", "exhausted", "cancelled"]


class Budget(Value, frozen=True):
    """None is no limit."""

    operations: int | None = None
    attempts: int | None = None
    cost: int | float | None = None
    tokens: int | None = None
    spend: int | float | None = None
    deadline_ms: int | None = None
    """Counted from when the task was opened."""


class Use(Value, frozen=True):
    operations: int = 0
    attempts: int = 0
    cost_micros: int = 0
    tokens: int = 0
    spend_micros: int = 0

    def plus(self, more: "Use") -> "Use":
        return Use(*(getattr(self, name) + getattr(more, name) for name in self.__struct_fields__))


class Observation(Value, frozen=True):
    id: str
    by: str
    source: str
    statement: str = ""
    observed_ms: int | None = None
    supports: tuple[str, ...] = ()
    contradicts: tuple[str, ...] = ()
    derived_from: tuple[str, ...] = ()
    material: bool = False
    recorded_ms: int = 0
    moved_revision: bool = False
    encrypted: str | None = None


class Answer(Value, frozen=True):
    text: str
    by: str
    encrypted: str | None = None


class Claim(Value, frozen=True):
    """Someone's statement that the task is done, and what the gateway found when it looked."""

    by: str
    evidence_revision: int
    statement: str | None = None
    confirmed: tuple[str, ...] = ()
    unconfirmed: tuple[str, ...] = ()
    probes: tuple[ProbeResult, ...] = ()
    at_ms: int = 0
    operations: int = 0
    """How many the task had. Only a compensation can follow a supported claim, and it voids it."""

    encrypted: str | None = None

    @property
    def supported(self) -> bool:
        return bool(self.confirmed) and not self.unconfirmed


class TaskToken(Value, frozen=True):
    """What is kept of a credential with which one subject works on one task."""

    sha256: str
    subject: str
    expires_ms: int
    skew: Skew = NO_SKEW

    def lasts_until(self, moment: Moment) -> bool:
        """No jump of the clock makes a token last longer."""
        return moment.ms < moment.skew.earliest(self.expires_ms, self.skew)


class Task(Value, frozen=True):
    id: str
    tenant: str
    subject: str
    kind: str
    revision: str
    """Of its kind's plan, which pins the probes that accept it."""
    input: dict[str, Json]
    budget: Budget
    objective: str | None = None
    agents: tuple[str, ...] | None = None
    """Who may work on it. None is any agent of its tenant."""
    questions: tuple[str, ...] = ()
    before: dict[str, Json] = field(default_factory=dict)
    """Its pre-reads as they may be shown."""

    encrypted_before: str | None = None
    """Its pre-reads as they were, where `before` is masked."""

    encrypted: str | None = None

    key_digest: str | None = field(default=None, name="key_claim")
    number: TaskNumber = TaskNumber(0)
    created_ms: int = 0
    updated_ms: int = 0
    used: Use = Use()
    hides_cost: bool = False
    """An operation with redacted arguments was charged, and its cost might give one away."""
    has_fetched_cost: bool = False
    """Its cost might give away what the gateway fetched, which is for overseers alone."""
    evidence_revision: int = 0
    observations: tuple[Observation, ...] = ()
    answers: dict[str, Answer] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)
    """What became of each call that was refused admission, by its digest."""
    claim: Claim | None = None
    handoff: Handoff | None = None
    cancelled: Reason | None = None
    encrypted_cancelled: str | None = None
    """The whole message, where `cancelled` leaves out the words of whoever cancelled."""
    by_operator: bool = False
    """An operator opened it, so its tokens trust the words of its objective and input."""
    tokens: tuple[TaskToken, ...] = ()

    @property
    def state(self) -> TaskState:
        if self.cancelled:
            return "cancelled"
        if self.handoff:
            return "exhausted"
        claim = self.claim
        if claim is None or not claim.supported:
            return "open"
        judged = (claim.evidence_revision, claim.operations)
        return "accepted" if judged == (self.evidence_revision, self.used.operations) else "open"

    @property
    def due_ms(self) -> int | None:
        within_ms = self.budget.deadline_ms
        return None if within_ms is None else self.created_ms + within_ms

    @property
    def open_questions(self) -> list[str]:
        return [each for each in self.questions if each not in self.answers]

    def is_worked_by(self, subject: str) -> bool:
        return self.agents is None or subject in self.agents

    def spent(self, now_ms: int) -> Reason | None:
        """Why the task can send nothing more, if its deadline, tokens or spend have run out."""
        budget, used = self.budget, self.used
        if self.due_ms is not None and now_ms >= self.due_ms:
            return self._exhausted("has passed its deadline")
        if budget.tokens is not None and used.tokens >= budget.tokens:
            return self._exhausted(f"has reported {used.tokens} of its {budget.tokens} tokens")
        if budget.spend is not None and used.spend_micros >= micros(budget.spend):
            spend = from_micros(used.spend_micros)
            return self._exhausted(f"has reported a spend of {spend}, and may spend {budget.spend}")
        return None

    def lacks_for_attempt(self, now_ms: int) -> Reason | None:
        most = self.budget.attempts
        if most is not None and self.used.attempts >= most:
            return self._exhausted(f"has used its attempts ({most})")
        return self.spent(now_ms)

    def lacks_for_operation(self, cost: int | float, now_ms: int) -> Reason | None:
        budget, used = self.budget, self.used
        if self.handoff:
            return self.handoff.reason
        if budget.operations is not None and used.operations >= budget.operations:
            return self._exhausted(f"has used its operations ({budget.operations})")
        if budget.cost is not None and used.cost_micros + micros(cost) > micros(budget.cost):
            return self._exhausted(f"would exceed its cost ({budget.cost})")
        return self.lacks_for_attempt(now_ms)

    def _exhausted(self, how: str) -> Reason:
        return Reason("budget_exhausted", f"task {self.id} {how}")
