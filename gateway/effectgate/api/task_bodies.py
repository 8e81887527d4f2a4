"""The bodies of requests about tasks."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from effectgate.api.bodies import Body, Name, Remark, Statement
from effectgate.config.compile.tools import DEFAULT_KIND
from effectgate.config.schema.section import Amount, Count
from effectgate.config.schema.task_kinds import BudgetSettings


def unix_ms(text: str) -> int:
    """Raises `ValueError`."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = None
    if moment is None or moment.tzinfo is None or not 1970 <= moment.year < 9999:
        raise ValueError("must be a time with its zone, such as 2027-01-04T09:30:00Z")
    return round(moment.timestamp() * 1000)


def _time(text: str) -> str:
    unix_ms(text)
    return text


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else [] if value is None else value


Names = Annotated[list[Name], Field(max_length=64), BeforeValidator(_listed)]


class TaskOpening(Body):
    kind: Name = DEFAULT_KIND
    """One of the configuration's `task_kinds`. It fixes the probes that accept the task."""
    input: dict[str, Any] = Field(default={})
    """It must fit the kind's `input_schema`."""
    objective: Remark | None = None
    budget: BudgetSettings = BudgetSettings()
    """Where this and the kind's budget differ, the lower holds."""
    questions: Names = Field(default=[])
    """Added to the kind's."""
    agents: Names | None = None
    """Other subjects who may work on it. For an operator's task the default is any agent."""


class UsageReport(Body):
    """What the model has used since the last report."""

    id: Name | None = None
    """A report whose id was seen before counts once."""
    tokens: Count = 0
    spend: Amount = 0


class ObservationReport(Body):
    id: Name | None = None
    """Default: a digest of the rest."""
    source: Name | None = None
    """Where it comes from. Default: the caller."""
    observed_at: Annotated[str, AfterValidator(_time)] | None = None
    statement: Annotated[str, Field(max_length=2000)] = ""
    supports: Names = Field(default=[])
    """What it supports: a hypothesis by any name, or another observation."""
    contradicts: Names = Field(default=[])
    """What it contradicts. This raises the task's evidence revision."""
    derived_from: Names = Field(default=[])
    """The observations or sources that it summarises. It does not count as another source."""
    material: bool = False
    """For approvers and operators: raise the task's evidence revision."""


class QuestionAnswer(Body):
    question: Name
    answer: Statement


class CompletionClaim(Body):
    statement: Remark | None = None
    """Kept in the journal. It has no bearing on the verdict."""
