"""Defines a grant: who may call which tools, with which arguments, after how many approvals.

These models validate the configuration. They refuse a grant that could never match, or that would
match more than it seems to. The Rego pack, not this module, matches calls against grants.
"""

import math
import re
from collections.abc import Iterable
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainValidator,
    StrictBool,
    StrictInt,
    field_validator,
    model_validator,
)
from pydantic_core import SchemaError, SchemaValidator, core_schema

MAX_APPROVALS = 100
EACH = "*"


def argument_path(name: str) -> list[str]:
    r"""Split `items.*.price` into its keys. `\.` is a dot inside a key."""
    return [key.replace("\\.", ".") for key in re.split(r"(?<!\\)\.", name)]


def is_glob(name: str) -> bool:
    return "*" in name or "?" in name


def _checked_path(name: str) -> str:
    path = argument_path(name)
    if "" in path:
        raise ValueError("an argument path is keys joined by dots, such as customer.tier")
    if path.count(EACH) > 1 or path[0] == EACH:
        raise ValueError("a path may have one `*`, after the name of a list, as in items.*.price")
    if any(re.search(r"\[(\d*|\*)\]$", key) for key in path):
        raise ValueError("to constrain every item of a list, write a path like items.*.price")
    return name


def _number(value: object) -> int | float:
    if isinstance(value, int) and not isinstance(value, bool):
        return int(value)
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    raise ValueError("must be a number, with no quotes, commas or units")


def _scalar(value: object) -> str | bool | int | float | None:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return str(value)
    if isinstance(value, int | float):
        return _number(value)
    raise ValueError("must be text, a number, true, false or null; put a date in quotes")


Text = Annotated[str, Field(min_length=1)]
Globs = Annotated[list[Text], Field(min_length=1)]
Number = Annotated[int | float, PlainValidator(_number, json_schema_input_type=float)]
Scalar = Annotated[Any, PlainValidator(_scalar, json_schema_input_type=str | float | bool | None)]


class Constraint(BaseModel):
    """What one argument must satisfy. A missing argument, or one of another type, does not."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    min: Number | None = Field(None, description="The smallest number allowed.")
    max: Number | None = Field(None, description="The largest number allowed.")
    one_of: Annotated[list[Scalar], Field(min_length=1)] | None = Field(
        None, description="The values allowed."
    )
    prefix: Text | None = Field(
        None, description="Text the value starts with. A value with a `..` segment never matches."
    )
    pattern: Text | None = Field(None, description="An RE2 expression the whole value matches.")

    @field_validator("*", mode="before")
    @classmethod
    def _not_left_blank(cls, value: object) -> object:
        if value is None:
            raise ValueError("has no value; give one, or remove the key to lift the constraint")
        return value

    @field_validator("prefix")
    @classmethod
    def _has_no_parent_segment(cls, prefix: str) -> str:
        if ".." in re.split(r"[/\\]", prefix):
            raise ValueError("a value with a `..` segment never matches, so remove it")
        if re.fullmatch(r"[A-Za-z][A-Za-z0-9+.-]*://[^/?#]+", prefix):
            raise ValueError(
                "this prefix also matches other hosts, just as example.com matches "
                "example.com.evil.net; end it with /"
            )
        return prefix

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        # Pydantic's dialect is close to RE2 and needs no engine, so most mistakes get a line
        # number here. `open_policy` has RE2 itself check the rest.
        try:
            SchemaValidator(core_schema.str_schema(pattern=pattern))
        except SchemaError as error:
            cause = str(error).rpartition("error: ")[2].strip()
            raise ValueError(f"is not a regular expression in RE2 syntax: {cause}") from None
        return pattern

    @model_validator(mode="after")
    def _can_match(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("give at least one of min, max, one_of, prefix and pattern")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is greater than max, so nothing could match")
        if self.model_fields_set & {"min", "max"} and (self.prefix or self.pattern):
            raise ValueError(
                "min and max are for numbers, so they cannot go with prefix or pattern"
            )
        if self.one_of and not any(map(self._within_bounds, self.one_of)):
            raise ValueError("no value in one_of passes the other checks, so nothing could match")
        return self

    def _within_bounds(self, value: object) -> bool:
        if self.prefix or self.pattern:
            return isinstance(value, str) and value.startswith(self.prefix or "")
        if self.min is None and self.max is None:
            return True
        if isinstance(value, bool) or not isinstance(value, int | float):
            return False
        return (self.min is None or value >= self.min) and (self.max is None or value <= self.max)


ArgumentPath = Annotated[str, AfterValidator(_checked_path)]


def _check_paths_agree(names: Iterable[str]) -> None:
    paths = {tuple(argument_path(name)): name for name in names}
    for path, name in paths.items():
        for length in range(1, len(path)):
            if outer := paths.get(path[:length]):
                raise ValueError(
                    f"`{outer}` is constrained to a single value, but `{name}` is inside it, "
                    "so nothing could match"
                )


class After(BaseModel):
    """A call that the tenant must have made, which is verified and has not been compensated."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    tool: Text = Field(description="The tool of the earlier call.")
    same: list[ArgumentPath] = Field(
        default_factory=list, description="Argument paths at which both calls have equal values."
    )
    within: StrictInt = Field(gt=0, description="How many milliseconds ago it may have been.")
    arguments: dict[ArgumentPath, Constraint] = Field(
        default_factory=dict, description="Constraints on the earlier call's arguments."
    )

    @field_validator("tool")
    @classmethod
    def _is_not_a_glob(cls, tool: str) -> str:
        if is_glob(tool):
            raise ValueError("must be the name of one tool; write a grant for each alternative")
        return tool

    @field_validator("same")
    @classmethod
    def _compares_whole_values(cls, same: list[str]) -> list[str]:
        if any(EACH in argument_path(name) for name in same):
            raise ValueError("takes no `*`; name the list itself to compare all of it")
        return same

    @model_validator(mode="after")
    def _paths_agree(self) -> Self:
        _check_paths_agree(self.arguments)
        return self


class Grant(BaseModel):
    """Permission to call tools. Of the grants that match a call, the least demanding applies."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: Text | None = Field(None, description="What decisions call this grant.")
    subjects: Globs = Field(description="Who may call. `*` is any run of characters, `?` is one.")
    tenant: Text = Field(description='The tenant it holds in, or "*" for all.')
    tools: Globs = Field(description="The tools they may call, as globs.")
    arguments: dict[ArgumentPath, Constraint] = Field(
        default_factory=dict,
        description="Constraints by argument path: amount, customer.tier, items.*.price.",
    )
    approvals: StrictInt = Field(
        0, ge=0, le=MAX_APPROVALS, description="How many different people must approve a call."
    )
    approvers: Globs | None = Field(
        None, description="Who may approve, as globs. By default, any approver of the tenant."
    )
    require_task: StrictBool = Field(False, description="Match only calls made as part of a task.")
    unless_labels: Annotated[list[Text], Field(min_length=1)] | None = Field(
        None, description="Match only while the caller's scope has none of these labels."
    )
    vouched: Annotated[list[ArgumentPath], Field(min_length=1)] | None = Field(
        None, description="Argument paths, such as to.*, at which every value must be trusted."
    )
    after: After | None = Field(None, description="Match only after a verified call of a tool.")

    @property
    def reads_scope(self) -> bool:
        return bool(self.unless_labels or self.vouched)

    @property
    def is_conditional(self) -> bool:
        """Whether it depends on what the gateway remembers, and not on the call alone."""
        return self.reads_scope or self.after is not None

    @field_validator("unless_labels", "vouched", "after", mode="before")
    @classmethod
    def _condition_not_left_blank(cls, condition: object) -> object:
        if condition is None:
            raise ValueError("has no value; give one, or remove the key to lift the condition")
        return condition

    @field_validator("approvers", mode="before")
    @classmethod
    def _not_left_blank(cls, approvers: object) -> object:
        if approvers is None:
            raise ValueError("has no value; list subjects, or remove the key to allow any approver")
        return approvers

    @field_validator("tenant")
    @classmethod
    def _is_not_a_glob(cls, tenant: str) -> str:
        if is_glob(tenant) and tenant != "*":
            raise ValueError('must be the name of one tenant, or "*" for all; it takes no globs')
        return tenant

    @model_validator(mode="after")
    def _can_be_approved(self) -> Self:
        if self.approvers is None:
            return self
        if "approvals" not in self.model_fields_set:
            raise ValueError(
                "has `approvers` but no `approvals`, so its calls would be sent with no approval; "
                "add `approvals: 1`, or `approvals: 0` if only your Rego asks for approvals"
            )
        if not any(map(is_glob, self.approvers)) and len(set(self.approvers)) < self.approvals:
            raise ValueError(
                f"needs {self.approvals} approvals from different people, "
                f"but `approvers` names only {len(set(self.approvers))}"
            )
        return self

    @model_validator(mode="after")
    def _paths_agree(self) -> Self:
        _check_paths_agree(self.arguments)
        return self
