"""Every event that the journal can record about a task, and how each one changes the task."""

from typing import TypeAlias, assert_never

from msgspec.structs import replace

from effectgate_journal.model.operation import Handoff, Moment, Reason, Value
from effectgate_journal.model.tasks import Answer, Claim, Observation, Task, TaskToken, Use


class TaskEvent(Value, frozen=True):
    task_id: str


class Opened(TaskEvent, frozen=True, tag="task_opened"):
    task: Task


class Charged(TaskEvent, frozen=True, tag="task_charged"):
    """A cost is negative where an operation that applied nothing gives back what it reserved."""

    operation_id: str
    use: Use
    hidden: bool = False
    fetched: bool = False
    """The cost may be made from what the gateway fetched."""


class UsageReported(TaskEvent, frozen=True, tag="usage_reported"):
    by: str
    use: Use


class Observed(TaskEvent, frozen=True, tag="observed"):
    observation: Observation


class Answered(TaskEvent, frozen=True, tag="question_answered"):
    question: str
    answer: Answer


class Claimed(TaskEvent, frozen=True, tag="claimed"):
    claim: Claim


class Exhausted(TaskEvent, frozen=True, tag="task_exhausted"):
    reason: Reason


class CallRefused(TaskEvent, frozen=True, tag="task_call_refused"):
    """A mutation that was allowed, and could not be admitted."""

    call_digest: str
    tool: str
    code: str


class Cancelled(TaskEvent, frozen=True, tag="task_cancelled"):
    by: str
    reason: Reason
    encrypted: str | None = None


class TokenIssued(TaskEvent, frozen=True, tag="task_token_issued"):
    by: str
    token: TaskToken


class TokensEnded(TaskEvent, frozen=True, tag="task_tokens_ended"):
    """After a restore, since the task may have ended in the part that the journal forgot."""


Change: TypeAlias = (
    TokenIssued
    | TokensEnded
    | Charged
    | UsageReported
    | Observed
    | Answered
    | Claimed
    | Exhausted
    | CallRefused
    | Cancelled
)
WithText: TypeAlias = Opened | Observed | Answered | Claimed | Cancelled


def apply(task: Task, event: Change, at_ms: int) -> Task:
    """The only place a task changes."""
    task = replace(task, updated_ms=at_ms)
    match event:
        case Charged():
            return replace(
                task,
                used=task.used.plus(event.use),
                hides_cost=task.hides_cost or event.hidden,
                has_fetched_cost=task.has_fetched_cost or event.fetched,
            )
        case UsageReported():
            return replace(task, used=task.used.plus(event.use))
        case Observed(observation=seen):
            revision = task.evidence_revision + seen.moved_revision
            observations = (*task.observations, seen)
            return replace(task, observations=observations, evidence_revision=revision)
        case Answered():
            return replace(task, answers={**task.answers, event.question: event.answer})
        case Claimed():
            return replace(task, claim=event.claim)
        case Exhausted():
            return replace(task, handoff=Handoff(event.reason, at_ms))
        case CallRefused():
            said = f"a call of {event.tool} was refused with {event.code}"
            return replace(task, refused={**task.refused, event.call_digest: said})
        case Cancelled():
            return replace(task, cancelled=event.reason, encrypted_cancelled=event.encrypted)
        case TokenIssued(token=new):
            lasting = (each for each in task.tokens if each.lasts_until(Moment(at_ms, new.skew)))
            return replace(task, tokens=(*lasting, new))
        case TokensEnded():
            return replace(task, tokens=())
        case _:
            assert_never(event)
