"""The bodies of requests. The OpenAPI document is made from these models and their docstrings."""

from functools import cache
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, create_model, model_validator

from effectgate.actions import BODIES, Kind
from effectgate.config.schema.section import Count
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
    "lifetime": Annotated[Duration, AfterValidator(_lifetime)],
    "flag": bool,
    "json": Any,
}


@cache
def action_body(name: str) -> type[Body]:
    """The model of one of the bodies in the table of operator actions."""
    fields: dict[str, Any] = {}
    for each in BODIES[name]:
        kind = Literal[each.kind] if isinstance(each.kind, tuple) else _TYPES[each.kind]
        default = ... if each.required else False if kind is bool else None
        nullable = default is None and kind is not Any
        fields[each.name] = kind | None if nullable else kind, Field(default, description=each.help)

    def check(body: Body) -> Body:
        for each in BODIES[name]:
            if each.only_with and getattr(body, each.name) is not None:
                other, word = each.only_with
                if getattr(body, other) != word:
                    raise ValueError(f"a {each.name} goes only with the {other} `{word}`")
        return body

    validators: dict[str, Any] = {"check": model_validator(mode="after")(check)}
    return create_model(name, __base__=Body, __validators__=validators, **fields)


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
