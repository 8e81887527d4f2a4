"""What callers send. The OpenAPI document is generated from these models and their docstrings."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from effectgate.durations import Duration
from effectgate.identity.principal import is_name
from effectgate_journal.commands.operator_actions import LONGEST_APPROVAL_MS


def _name(text: str) -> str:
    if not is_name(text):
        raise ValueError("must be 1 to 255 printable characters, with no space around them")
    return text


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must say something")
    return text


def _lifetime(duration_ms: int) -> int:
    if not 0 < duration_ms <= LONGEST_APPROVAL_MS:
        raise ValueError("must be more than 0s and at most 7d")
    return duration_ms


Name = Annotated[str, AfterValidator(_name)]
Remark = Annotated[str, Field(max_length=10_000)]
Statement = Annotated[Remark, AfterValidator(_not_blank)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)


class Proposal(Body):
    tool: str
    arguments: dict[str, Any] = {}
    """They must fit the tool's `input_schema`."""
    task_id: Name | None = None
    repeat_of: Name | None = None
    """The operation that this call deliberately repeats. Asking twice gives the same successor."""
    manifest_digest: Name | None = None
    """From a dry run. The call is refused if its manifest is no longer that one."""


class Verdict(Body):
    manifest_digest: Name
    """The digest of the manifest that was reviewed."""
    decision: Literal["approve", "reject"]
    expires_in: Annotated[Duration, AfterValidator(_lifetime)] | None = None
    """How long the approval stands. Default 1h, at most 7d."""
    comment: Remark | None = None


class Note(Body):
    reason: Remark | None = None
    """Kept in the journal."""


class Undoing(Note):
    force: bool = False
    """For operators: undo it though its request may still land, its resource has been changed
    since, or its target has moved. That is recorded."""


class Resolution(Body):
    finding: Literal["applied", "not_applied", "close"]
    """What became of the open step, or `close` to end the operation unverified."""
    evidence: Statement
    """How you know. Kept in the journal."""
    result: Any = None
    """With `applied`: the step's result, for later steps and probes."""
    attempt_id: Name | None = None
    """The open step's last attempt that you saw. The finding is refused if the step has been sent
    since, or is no longer open. It is needed once more than one request has been in doubt."""

    force: bool = False
    """Do not wait until the request can no longer land. That is recorded."""

    @model_validator(mode="after")
    def _result_needs_an_effect(self) -> Self:
        if self.result is not None and self.finding != "applied":
            raise ValueError("a result goes only with the finding `applied`")
        return self


class HaltOrder(Body):
    """Each of tenant, service, tool and subject narrows the halt. They are names, not patterns."""

    reason: Statement
    tenant: Name | None = None
    """Default: the caller's own, which for "*" is every tenant."""
    service: Name | None = None
    tool: Name | None = None
    subject: Name | None = None
    """Also stops this subject's reads, and voids their approvals while it stands."""
