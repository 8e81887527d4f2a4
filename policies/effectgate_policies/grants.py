"""A grant: who may call which tools, with which arguments, after how many approvals."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field


class Constraint(BaseModel):
    """What one argument must satisfy."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    min: int | float | None = None
    max: int | float | None = None
    one_of: list[Any] | None = None
    prefix: str | None = None
    pattern: str | None = None


class Grant(BaseModel):
    """One entry of `grants`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str | None = None
    subjects: Annotated[list[str], Field(min_length=1)]
    tenant: str
    tools: Annotated[list[str], Field(min_length=1)]
    arguments: dict[str, Constraint] = {}
    approvals: int = 0
    approvers: list[str] | None = None
    require_task: bool = False
