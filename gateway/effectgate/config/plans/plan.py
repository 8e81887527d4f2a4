"""The plan of a tool: which requests it makes, and how their outcome is checked.

These models are the only description of a plan. Their fields are the keys of its JSON document,
which the journal stores, and their types say how each key is compiled and whether it is in the
tool's revision. A plan is always built from its document, so an operation finishes as it began.

Journals keep documents for good. So a new field needs a default: a value equal to the default is
not stored, and no existing revision moves. Any other change needs a new `FORMAT`.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PlainValidator

from effectgate.config.errors import ExpressionError, InvalidArguments
from effectgate.config.expressions import cel
from effectgate.config.expressions.templates import compile_template
from effectgate.config.plans import calls, keys, revision
from effectgate.config.plans.revision import NOT_IN_DIGEST, Digest, schema_meaning
from effectgate.config.schema.section import is_amount
from effectgate_adapters import Json

FORMAT = 1

_ARGUMENT = re.compile(r"\bargs(?:\.\w+)+")


def _condition(source: str) -> cel.Condition:
    return cel.Condition(cel.compile_expression(source))


def _cost(cost: str | float) -> cel.Expression | float:
    return compile_template(cost).expressions[0] if isinstance(cost, str) else cost


_AS_EXPRESSION = Digest(revision.expression_meaning)
_AS_TEMPLATE = Digest(revision.template_meaning)

Pacing = Annotated[int, NOT_IN_DIGEST]
Expression = Annotated[cel.Expression, PlainValidator(cel.compile_expression), _AS_EXPRESSION]
Condition = Annotated[cel.Condition, PlainValidator(_condition), _AS_EXPRESSION]
Names = Annotated[frozenset[str], PlainValidator(lambda names: frozenset(names or ()))]
Key = Annotated[keys.KeyTemplate, PlainValidator(keys.compile_key), _AS_TEMPLATE]
Call = Annotated[calls.Call, PlainValidator(calls.compile_call), Digest(revision.call_meaning)]


class Part(BaseModel):
    """A plan, or an object inside one."""

    model_config = ConfigDict(frozen=True, hide_input_in_errors=True, defer_build=True)

    @classmethod
    def document_of(cls, settings: BaseModel, **computed: Any) -> dict[str, Any]:
        """A field that is not `computed` is copied from the setting of its name, less any `_ms`."""
        document = {}
        for name, field in cls.model_fields.items():
            if not field.exclude:
                setting = name.removesuffix("_ms")
                value = computed[name] if name in computed else getattr(settings, setting)
                if value != field.default:
                    document[name] = value
        return document


@dataclass(frozen=True, slots=True)
class TargetPin:
    """What must not have changed for a target to be the one that was planned."""

    adapter: str
    address: str
    account: str | None


class Retry(Part):
    attempts: int
    backoff_ms: int
    max_backoff_ms: int
    deadline_ms: int


class Read(Part):
    call: Call
    timeout_ms: Pacing
    statuses: frozenset[int] | None
    """The HTTP statuses that are an answer. None means 2xx and 404."""


class PreRead(Read):
    name: str
    require: Condition | None
    message: Annotated[str | None, NOT_IN_DIGEST] = None


class Pages(Part):
    more_when: Condition
    cursor: Expression | None
    max: int


class Reconcile(Read):
    applied_when: Condition
    result: Expression | None
    absent_when: Condition | None
    absent_after_ms: int | None
    pages: Pages | None = None


class Step(Part):
    name: str
    call: Call
    timeout_ms: Pacing
    applied_when: Condition | None
    rejections: Mapping[str, Condition]
    """The `rejected_when` for each target: the step's own, or else that target's."""
    retry_when: Condition | None = None
    closes_on_error: Names = frozenset()
    """The targets whose error answer ends the operation."""
    result: Expression | None
    resend: Literal["never", "always", "within"]
    resend_within_ms: int | None
    reconcile: Reconcile | None

    @cached_property
    def lookup_finds(self) -> Literal["nothing", "by_id", "by_content"]:
        """Whether `reconcile` would recognise the same call made under another operation's id."""
        if (lookup := self.reconcile) is None:
            return "nothing"
        read = lookup.call.references | lookup.applied_when.expression.syntax.references
        if lookup.pages:
            read |= lookup.pages.more_when.expression.syntax.references
        if any(ref[0] == "before" for ref in read):
            return "nothing"  # a new pre-read would take that call's effect for the starting point
        own = ("response", "page")
        by_content = all(ref[0] in own or calls.is_known_at_admission(ref) for ref in read)
        return "by_content" if by_content else "by_id"

    @cached_property
    def names_its_operation(self) -> bool:
        """Whether the same call under another operation's id would be another request."""
        named = (("operation", "id"), ("operation",), ("step", "key"), ("step",))
        return any(each[:2] in named for each in self.call.references)

    def rejected_when(self, target: str) -> Condition | None:
        return self.rejections.get(target)


class Probe(Read):
    name: str
    expect: Condition
    fail_when: Condition | None
    scope: Literal["target", "service"]
    for_each: Expression | None = None
    when: Condition | None = None

    def is_wanted(self, scope: cel.Scope) -> bool:
        """True for as long as `when` waits for the pre-reads. Raises `ExpressionError`."""
        if self.when is None:
            return True
        references = self.when.expression.syntax.references
        return any(each[0] not in scope for each in references) or self.when.selects(scope)


class Validation(Part):
    within_ms: Pacing
    interval_ms: Pacing
    attempts: Pacing | None
    hold_for_ms: int
    probes: tuple[Probe, ...]


@dataclass(frozen=True, slots=True)
class Binding:
    """What a call's arguments make of the plan's templates."""

    resources: list[str]
    effect_key: str | None
    cost: int | float
    probe_names: tuple[str, ...]


class Plan(Part):
    revision: str = Field(exclude=True)
    document: str = Field(exclude=True, repr=False)
    """The other fields as JSON, with no secret. Documents of one revision may differ in pacing."""

    format: Annotated[int, NOT_IN_DIGEST]
    kind: Literal["mutation", "read"]
    hinted_read: Annotated[bool, PlainValidator(bool)] = False
    """Whether it is a mutation that its server calls a read."""
    service: str
    input_schema: Annotated[Any, Digest(schema_meaning)] = Field(repr=False)
    resource: Key | None
    resources: Annotated[tuple[Key, ...] | None, _AS_TEMPLATE] = None
    """In place of `resource`, where it was written as a list."""
    effect_key: Key | None
    cost: Annotated[cel.Expression | int | float, PlainValidator(_cost), _AS_TEMPLATE]
    retry: Annotated[Retry, NOT_IN_DIGEST]
    before: tuple[PreRead, ...]
    steps: tuple[Step, ...]
    validation: Validation | None
    targets: Mapping[str, TargetPin]

    @classmethod
    def from_document(cls, document: str) -> Self:
        """Raises `ValueError` for a document of a later release."""
        plan = json.loads(document)
        if plan.get("format") != FORMAT:
            raise ValueError(f"plan format {plan.get('format')} needs a later effectgate")
        return cls.model_validate({**plan, "document": document, "revision": revision_of(plan)})

    @property
    def effect_key_source(self) -> str | None:
        return self.effect_key.source if self.effect_key else None

    @property
    def resource_templates(self) -> tuple[Key, ...]:
        return (self.resource,) if self.resource else self.resources or ()

    @property
    def probes(self) -> tuple[Probe, ...]:
        return self.validation.probes if self.validation else ()

    def probes_for(self, scope: cel.Scope) -> tuple[str, ...]:
        """The names of the probes that a call needs. Raises `ExpressionError`."""
        return tuple(each.name for each in self.probes if each.is_wanted(scope))

    @cached_property
    def _calls(self) -> list[Call]:
        lookups = filter(None, (step.reconcile for step in self.steps))
        parts: list[Step | Read] = [*self.steps, *self.before, *lookups, *self.probes]
        return [part.call for part in parts]

    @cached_property
    def _checked_calls(self) -> list[Call]:
        return [call for call in self._calls if call.early or call.by]

    @cached_property
    def uses_results(self) -> bool:
        """Whether a request or a condition may be built from a step's result."""
        references = (each for call in self._calls for each in call.references)
        return len(self.steps) > 1 or any(each[0] == "steps" for each in references)

    @property
    def changed_targets(self) -> frozenset[TargetPin]:
        """The targets that its steps may go to."""
        names = (name for step in self.steps for name in step.call.one_of.values())
        return frozenset(self.targets[name] for name in names)

    @property
    def calls_digest(self) -> str:
        """A digest of the requests that its steps make, whatever the tool is called."""
        return revision.digest_of(_step_calls(self.document, revision.call_meaning))

    @property
    def shape_digest(self) -> str:
        """Like `calls_digest`, but it also ignores the names of the arguments."""
        anonymous = _ARGUMENT.sub("args", self.document)
        return revision.digest_of(_step_calls(anonymous, revision.call_meaning))

    @property
    def paths(self) -> list[Json]:
        """The path of each step's request, without the names of the arguments."""
        anonymous = _ARGUMENT.sub("args", self.document)
        return _step_calls(anonymous, lambda call: call["fields"].get("path"))

    def expressions(self) -> Iterator[Expression]:
        """The expressions of its steps, lookups and probes."""
        conditions: list[Condition | None] = []
        for step in self.steps:
            yield from step.call.expressions
            yield from filter(None, [step.result, step.reconcile and step.reconcile.result])
            conditions += [step.applied_when, step.retry_when, *step.rejections.values()]
            if lookup := step.reconcile:
                yield from lookup.call.expressions
                conditions += [lookup.applied_when, lookup.absent_when]
                if lookup.pages:
                    conditions.append(lookup.pages.more_when)
                    yield from filter(None, [lookup.pages.cursor])
        for probe in self.probes:
            yield from probe.call.expressions
            conditions += [probe.expect, probe.fail_when]
        yield from (each.expression for each in conditions if each)

    def bind(self, scope: cel.Scope, *, but_first: bool = False) -> Binding:
        """Renders all that the arguments alone decide. Raises `InvalidArguments`.

        `but_first` skips checking the first request, for a caller that is about to build it.
        """
        built_next = self.steps[0].call if but_first and not self.before else None
        part = "resource: "
        try:
            resources = [self.resource.render(scope)] if self.resource else []
            if self.resources:
                resources = keys.render_all(self.resources, scope)
            part = "effect_key: "
            effect_key = self.effect_key.render(scope) if self.effect_key else None
            part = "cost: "
            cost = _amount(self.cost, scope) if isinstance(self.cost, cel.Expression) else self.cost
            part = "a probe's when: "
            probe_names = self.probes_for(scope)
            part = ""
            for call in self._checked_calls:
                if call is not built_next:
                    call.check(scope)
        except ExpressionError as error:
            raise InvalidArguments(f"{part}{error}") from None
        return Binding(resources, effect_key, cost, probe_names)


Plan.model_rebuild()  # once, with its parts, so that forked gateways inherit it


def revision_of(document: Json) -> str:
    """The revision of a parsed document. Nothing is compiled."""
    return revision.digest_of(revision.meaning_of(Plan, document))


def _step_calls(document: str, take: Callable[[Json], Json]) -> list[Json]:
    return [take(step["call"]) for step in json.loads(document)["steps"]]


def _amount(expression: Expression, scope: cel.Scope) -> int | float:
    value: int | float = expression.value(scope)
    if not is_amount(value):
        raise expression.error("it must be a number from 0 to 2^53-1")
    return value
