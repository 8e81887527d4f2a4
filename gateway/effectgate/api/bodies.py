"""The bodies of requests. The OpenAPI document is made from these models and their docstrings."""

from datetime import datetime
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    create_model,
    model_validator,
)

from effectgate.actions import BODIES, MOST_IN_BULK, Kind
from effectgate.config.compile.tools import DEFAULT_KIND
from effectgate.config.schema.section import Amount, Count
from effectgate.config.schema.task_kinds import BudgetSettings
from effectgate.durations import Duration
from effectgate.identity.principal import is_name
from effectgate.interface.gateway import LONGEST_APPROVAL_MS


def _name(text: str) -> str:
    if not is_name(text):
        raise ValueError("must be 1 to 255 printable characters, with no space around them")
    return text


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


def _lifetime(duration_ms: int) -> int:
    if not 0 < duration_ms <= LONGEST_APPROVAL_MS:
        raise ValueError("must be more than 0s and at most 7d")
    return duration_ms


Name = Annotated[str, AfterValidator(_name)]
Remark = Annotated[str, Field(max_length=10_000)]
Statement = Annotated[Remark, AfterValidator(_not_blank)]
Lifetime = Annotated[Duration, AfterValidator(_lifetime)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)


class Proposal(Body):
    tool: str
    arguments: dict[str, Any] = {}
    """They must fit the tool's `input_schema`."""
    task_id: Name | None = None
    repeat_of: Name | None = None
    """The operation that this call deliberately repeats. Asking twice makes only one repeat."""
    manifest_digest: Name | None = None
    """The digest from a dry run. The call is refused if its manifest has changed since."""


_TYPES: dict[Kind, Any] = {
    "remark": Remark,
    "statement": Statement,
    "name": Name,
    "count": Count,
    "lifetime": Lifetime,
    "flag": bool,
    "json": Any,
}


class Picked(Body):
    """An item of a preview."""

    id: Name
    fingerprint: Name


def _each_once(picked: list[Picked]) -> list[Picked]:
    if len({each.id for each in picked}) < len(picked):
        raise ValueError("must name each operation once")
    return picked


_PICKED = Annotated[
    list[Picked],
    Field(min_length=1, max_length=MOST_IN_BULK, description="The operations to act on."),
    AfterValidator(_each_once),
]


def type_of(kind: Kind | tuple[str, ...]) -> Any:
    return Literal[kind] if isinstance(kind, tuple) else _TYPES[kind]


@cache
def action_body(name: str, *, in_bulk: bool = False) -> type[Body]:
    """The model of one of the bodies in the table of operator actions."""
    members = [each for each in BODIES[name] if each.in_bulk or not in_bulk]
    fields: dict[str, Any] = {"operations": (_PICKED, ...)} if in_bulk else {}
    for each in members:
        kind = type_of(each.kind)
        default = ... if each.required else False if kind is bool else None
        nullable = default is None and kind is not Any
        fields[each.name] = kind | None if nullable else kind, Field(default, description=each.help)

    def check(body: Body) -> Body:
        for each in members:
            if each.only_with and getattr(body, each.name) is not None:
                other, word = each.only_with
                if getattr(body, other) != word:
                    raise ValueError(f"a {each.name} goes only with the {other} `{word}`")
        return body

    validators: dict[str, Any] = {"check": model_validator(mode="after")(check)}
    title = f"Bulk{name}" if in_bulk else name
    return create_model(title, __base__=Body, __validators__=validators, **fields)


Note = action_body("Note")


class ReleaseOrder(Body):
    evidence: Statement
    """What you checked about the period that the journal forgot. It is kept in the journal."""
    caution: Duration | None = None
    """For how long a new operation is looked up at its target before it is sent. Default: 24h."""


class PruneOrder(Body):
    older_than: Duration
    """Work that settled longer ago than this is removed."""


class HaltOrder(Body):
    """Each of tenant, service, tool and subject narrows the halt. They are names, not patterns."""

    reason: Statement
    tenant: Name | None = None
    """Default: the caller's own, which for "*" is every tenant."""
    service: Name | None = None
    tool: Name | None = None
    subject: Name | None = None
    """Also stops this subject's reads, and voids their approvals while it stands."""
    expires_in: Lifetime | None = None
    """The halt lifts itself after this long, 7d at most. Default: it stands until it is lifted."""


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


class TokenOrder(Body):
    subject: Name
    """An agent of the task that is listed under `principals`."""
    expires_in: Lifetime | None = None
    """The default is 24h, and the longest is 7d."""


class ScopeClearing(Body):
    """It names either a subject or a task."""

    subject: Name | None = None
    task_id: Name | None = None
    tenant: Name | None = None
    """An operator of tenant "*" must name the subject's tenant."""
    reason: Remark | None = None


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
