"""Defines the `input` that a policy reads. Its published JSON Schema is generated from here."""

from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Annotated, Any, Literal, NotRequired

from pydantic import ConfigDict, Field, TypeAdapter, with_config
from typing_extensions import TypedDict

Phase = Literal["propose", "read", "dispatch", "resume", "approve", "resolve", "revalidate", "list"]

PHASES_WITH_PRE_READS = ("dispatch", "read", "approve")
LARGEST_PRE_READ_BYTES = 256 * 2**10
"""A response whose JSON is longer is null in `input.before`."""

ROLES = ("agent", "approver", "operator", "auditor")
STATES = (
    *("awaiting_approval", "dispatch_pending", "blocked", "in_flight", "outcome_unknown"),
    *("applied_unverified", "validation_failed", "outcome_verified", "answered"),
    *("closed_unverified", "failed", "denied", "cancelled"),
)

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

# The gateway owns these lists. They are repeated here so that Rego is checked against them.
_Role = Annotated[str, Field(json_schema_extra={"enum": [*ROLES]})]
_State = Annotated[str, Field(json_schema_extra={"enum": [*STATES]})]


class Moment(TypedDict):
    """When the question is asked, in UTC."""

    unix_ms: int
    rfc3339: Annotated[str, Field(description="Such as 2027-01-04T09:30:00Z; sorts as text.")]
    date: Annotated[str, Field(description="Such as 2027-01-04; sorts as text.")]
    weekday: Annotated[str, Field(json_schema_extra={"enum": [*WEEKDAYS]})]
    hour: int
    minute: int


class PrincipalFacts(TypedDict):
    """Who acts: the proposer at `dispatch`, the approver at `approve`, otherwise the caller."""

    subject: str
    tenant: Annotated[str, Field(description='"*" for a principal that acts across tenants.')]
    roles: list[_Role]
    issuer: Annotated[str | None, Field(description="The OIDC issuer; null for a static token.")]
    claims: Annotated[dict[str, Any], Field(description="Claims from the verified credential.")]


class ManifestFacts(TypedDict):
    """Exactly what would run. At `list`, the arguments are empty."""

    tenant: str
    tool: str
    tool_revision: str
    arguments: Annotated[Any, Field(description="The caller's, checked against the tool's schema.")]
    resource: str | None
    other_resources: NotRequired[
        Annotated[list[str], Field(description="Present if the call holds more than one resource.")]
    ]
    evidence_revision: int | None


class ToolFacts(TypedDict):
    """What the configuration says of the tool, and what this call would cost."""

    kind: Literal["mutation", "read"]
    service: str
    cost: float


class OperationFacts(TypedDict):
    """The operation in question."""

    id: str
    proposer: Annotated[str, Field(description="The subject that proposed it.")]
    state: _State | None
    repeat_of: Annotated[str | None, Field(description="The operation it deliberately repeats.")]
    compensates: Annotated[str | None, Field(description="The operation it undoes.")]


class ApprovalFacts(TypedDict):
    """An approval that the gateway has already found valid."""

    subject: str
    roles: list[_Role]
    manifest_digest: str


class TaskFacts(TypedDict):
    """The task the call belongs to."""

    id: str
    kind: str


class AttemptFacts(TypedDict):
    """The send about to be made."""

    step: str
    number: int


class ScopeFacts(TypedDict):
    """What the gateway remembers about the proposer, in every phase."""

    kind: Annotated[Literal["subject", "task"], Field(description="`task` for a task token.")]
    id: Annotated[str, Field(description="The subject, or the task's id.")]
    version: Annotated[int, Field(description="It rises with each change to the scope.")]
    labels: list[str]
    trusted: Annotated[
        list[str | float],
        Field(description="The vouched values, and this call's values that the task's text has."),
    ]


class EarlierFacts(TypedDict):
    """A call of this tenant that is `outcome_verified` and that nothing compensates."""

    id: str
    tool: str
    age_ms: Annotated[int, Field(description="How long ago it was verified.")]
    arguments: Annotated[dict[str, Any], Field(description="Those that an `after` asks about.")]


class PolicyInput(TypedDict):
    """What the gateway passes to a policy. The engine adds the matching grants."""

    phase: Phase
    principal: PrincipalFacts
    manifest: ManifestFacts
    manifest_digest: Annotated[str, Field(description="sha256:<hex> of the canonical manifest.")]
    tool: ToolFacts
    operation: OperationFacts | None
    approvals: list[ApprovalFacts]
    task: TaskFacts | None
    attempt: AttemptFacts | None
    time: Moment
    scope: NotRequired[
        Annotated[ScopeFacts, Field(description="Absent at `list`, and if nothing uses scopes.")]
    ]
    before: NotRequired[
        Annotated[
            dict[str, Any],
            Field(description="The pre-reads' responses by name, once they are made for a send."),
        ]
    ]
    before_pending: NotRequired[
        Annotated[bool, Field(description="True if the tool has pre-reads and `before` is absent.")]
    ]
    earlier: NotRequired[
        Annotated[
            list[EarlierFacts],
            Field(description="The latest call that meets each `after` of the call's grants."),
        ]
    ]


class PathFacts(TypedDict):
    """An argument path."""

    name: Annotated[str, Field(description="The argument path as written.")]
    path: Annotated[list[str], Field(description="The keys that lead to the value, or the list.")]
    each: NotRequired[Annotated[list[str], Field(description="The keys after `*`, in each item.")]]


class ConstraintFacts(PathFacts):
    """One entry of a grant's `arguments`."""

    min: NotRequired[float]
    max: NotRequired[float]
    one_of: NotRequired[list[str | float | bool | None]]
    prefix: NotRequired[str]
    pattern: NotRequired[str]


class GrantFacts(TypedDict):
    """A grant that names this tenant, tool and subject (at `approve`, the proposer)."""

    label: Annotated[str, Field(description="`grant NAME`, or `grants[POSITION]` counted from 0.")]
    tenant: str
    subjects: list[str]
    tools: list[str]
    arguments: list[ConstraintFacts]
    approvals: int
    approvers: NotRequired[list[str]]
    require_task: NotRequired[bool]


class AfterFacts(TypedDict):
    """The earlier call that a grant asks for."""

    tool: str
    same: list[PathFacts]
    within_ms: int
    within: Annotated[str, Field(description="The same time in words, such as `24 hours`.")]
    arguments: list[ConstraintFacts]


class ConditionalGrantFacts(GrantFacts):
    """Such a grant with `unless_labels`, `vouched` or `after`."""

    follows: Annotated[int, Field(description="How many of `input.grants` are written before it.")]
    unless_labels: NotRequired[list[str]]
    vouched: NotRequired[list[PathFacts]]
    vouched_by: NotRequired[
        Annotated[list[str], Field(description="The subject's tools that vouch for values.")]
    ]
    after: NotRequired[AfterFacts]


@with_config(ConfigDict(title="PolicyInput"))  # its name in the published schema
class InputWithGrants(PolicyInput):
    """What an effectgate policy reads as `input`."""

    grants: list[GrantFacts]
    conditional_grants: NotRequired[
        Annotated[
            list[ConditionalGrantFacts],
            Field(description="Kept apart, so that Rego which ignores their keys cannot use them."),
        ]
    ]


def input_schema() -> dict[str, Any]:
    """The JSON Schema of `input`, in a draft that `opa check --schema` understands."""
    schema = TypeAdapter(InputWithGrants).json_schema(ref_template="#/definitions/{model}")
    schema["definitions"] = schema.pop("$defs")
    return {"$schema": "http://json-schema.org/draft-07/schema#", **schema}


def moment(unix_ms: int) -> Moment:
    """Spell out a time, so that most rules need no `time.*` built-in."""
    return {**_second(unix_ms // 1000), "unix_ms": unix_ms}


@lru_cache(maxsize=1)
def _second(unix_s: int) -> Moment:
    at = EPOCH + timedelta(seconds=unix_s)
    text = at.isoformat()
    return {
        "unix_ms": unix_s * 1000,
        "rfc3339": text[:19] + "Z",
        "date": text[:10],
        "weekday": WEEKDAYS[at.weekday()],
        "hour": at.hour,
        "minute": at.minute,
    }
