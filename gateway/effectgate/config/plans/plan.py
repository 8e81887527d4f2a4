"""A plan: what a tool does and how that is checked.

A plan is only ever built from its document, whether that was just drafted from the file or comes
out of the journal, so an operation is finished exactly as it was begun. Journals keep documents
for good: a new key must be optional here, and any other change needs a new format number, with
the old one still read.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, Self

from effectgate.config.errors import ExpressionError, InvalidArguments
from effectgate.config.expressions.cel import Condition, Expression, Scope, compile_expression
from effectgate.config.expressions.templates import compile_template
from effectgate.config.plans.calls import Call, is_known_at_admission
from effectgate.config.plans.keys import KeyTemplate, compile_key
from effectgate.config.plans.revision import revision_of
from effectgate.config.schema.section import is_amount
from effectgate_adapters import Json

FORMAT = 1

_ARGUMENT = re.compile(r"\bargs(?:\.\w+)+")


@dataclass(frozen=True, slots=True)
class TargetPin:
    """What must not have changed for a target to be the one that was planned."""

    adapter: str
    address: str
    account: str | None


@dataclass(frozen=True, slots=True)
class Retry:
    attempts: int = 3
    backoff_ms: int = 200
    max_backoff_ms: int = 30_000
    deadline_ms: int = 600_000


@dataclass(frozen=True, slots=True)
class Read:
    call: Call
    timeout_ms: int
    statuses: frozenset[int] | None
    """The HTTP statuses that are an answer. None means 2xx and 404."""


@dataclass(frozen=True, slots=True)
class PreRead:
    name: str
    read: Read
    require: Condition | None


@dataclass(frozen=True, slots=True)
class Reconcile:
    read: Read
    applied_when: Condition
    result: Expression | None
    absent_when: Condition | None
    absent_after_ms: int | None


@dataclass(frozen=True, slots=True)
class Step:
    name: str
    call: Call
    timeout_ms: int
    applied_when: Condition | None
    result: Expression | None
    resend: Literal["never", "always", "within"]
    resend_within_ms: int | None
    reconcile: Reconcile | None
    rejections: Mapping[str, Condition]
    lookup_finds: Literal["nothing", "by_id", "by_content"] = "nothing"
    """Whether `reconcile` would recognise the same call made under another operation's id."""

    closes_on_error: frozenset[str] = frozenset()
    """The targets whose error answer ends the operation."""

    @property
    def names_its_operation(self) -> bool:
        """Whether the same call under another operation's id would be another request."""
        named = (("operation", "id"), ("operation",), ("step", "key"), ("step",))
        return any(each[:2] in named for each in self.call.references)

    def rejected_when(self, target: str) -> Condition | None:
        """The step's own condition, else that target's."""
        return self.rejections.get(target)


@dataclass(frozen=True, slots=True)
class Probe:
    name: str
    read: Read
    expect: Condition
    fail_when: Condition | None
    scope: Literal["target", "service"]
    for_each: Expression | None = None


@dataclass(frozen=True, slots=True)
class Validation:
    within_ms: int
    interval_ms: int
    attempts: int | None
    hold_for_ms: int
    probes: tuple[Probe, ...]


@dataclass(frozen=True, slots=True)
class Binding:
    resource: str | None
    effect_key: str | None
    cost: int | float


@dataclass(frozen=True, slots=True)
class Plan:
    revision: str
    document: str = field(repr=False)
    """JSON with no secret in it. Two documents of one revision may differ in pacing."""
    kind: Literal["mutation", "read"]
    hinted_read: bool
    """A mutation that its server calls a read."""

    service: str
    targets: Mapping[str, TargetPin]
    effect_key_source: str | None
    retry: Retry
    before: tuple[PreRead, ...]
    steps: tuple[Step, ...]
    validation: Validation | None
    uses_results: bool
    """Whether a request or a condition is built from a step's result."""

    _resource: KeyTemplate | None
    _effect_key: KeyTemplate | None
    _cost: Expression | int | float
    _checked_calls: tuple[Call, ...]

    @classmethod
    def from_document(cls, document: str) -> Self:
        """Raises `ValueError` for a document of a later release."""
        plan = json.loads(document)
        if plan.get("format") != FORMAT:
            raise ValueError(f"plan format {plan.get('format')} needs a later effectgate")
        before = tuple(
            PreRead(each["name"], _read(each), _optional_condition(each["require"]))
            for each in plan["before"]
        )
        steps = tuple(map(_step, plan["steps"]))
        validation = plan["validation"] and _validation(plan["validation"])
        calls = [
            *(step.call for step in steps),
            *(each.read.call for each in before),
            *(step.reconcile.read.call for step in steps if step.reconcile),
            *(probe.read.call for probe in (validation.probes if validation else ())),
        ]
        cost = plan["cost"]
        return cls(
            revision=revision_of(plan),
            document=document,
            kind=plan["kind"],
            hinted_read=bool(plan.get("hinted_read")),
            service=plan["service"],
            targets={name: TargetPin(**pin) for name, pin in plan["targets"].items()},
            effect_key_source=plan["effect_key"],
            retry=Retry(**plan["retry"]),
            before=before,
            steps=steps,
            validation=validation,
            uses_results=len(steps) > 1
            or any(each[0] == "steps" for call in calls for each in call.references),
            _resource=plan["resource"] and compile_key(plan["resource"]),
            _effect_key=plan["effect_key"] and compile_key(plan["effect_key"]),
            _cost=compile_template(cost).expressions[0] if isinstance(cost, str) else cost,
            _checked_calls=tuple(call for call in calls if call.early or call.by),
        )

    @property
    def changed_targets(self) -> frozenset[TargetPin]:
        """Where its steps may go."""
        names = (name for step in self.steps for name in step.call.one_of.values())
        return frozenset(self.targets[name] for name in names)

    @property
    def calls_digest(self) -> str:
        """Of the requests that its steps make, whatever the tool is called."""
        return revision_of([step["call"] for step in json.loads(self.document)["steps"]])

    @property
    def shape_digest(self) -> str:
        """The same, whatever its arguments are called."""
        return revision_of(self._anonymous_calls())

    @property
    def paths(self) -> list[Json]:
        """Where at its targets each step goes, whatever its arguments are called."""
        return [call["fields"].get("path") for call in self._anonymous_calls()]

    def _anonymous_calls(self) -> list[Json]:
        steps = json.loads(_ARGUMENT.sub("args", self.document))["steps"]
        return [step["call"] for step in steps]

    def expressions(self) -> Iterator[Expression]:
        """Those of its steps, lookups and probes."""
        conditions: list[Condition | None] = []
        for step in self.steps:
            yield from step.call.expressions
            yield from filter(None, [step.result, step.reconcile and step.reconcile.result])
            conditions += [step.applied_when, *step.rejections.values()]
            if lookup := step.reconcile:
                yield from lookup.read.call.expressions
                conditions += [lookup.applied_when, lookup.absent_when]
        for probe in self.validation.probes if self.validation else ():
            yield from probe.read.call.expressions
            conditions += [probe.expect, probe.fail_when]
        yield from (each.expression for each in conditions if each)

    def bind(self, scope: Scope, *, but_first: bool = False) -> Binding:
        """Render all that the arguments alone decide. Raises `InvalidArguments`.

        `but_first` is for a caller that builds the first request next, unless pre-reads come first.
        """
        built_next = self.steps[0].call if but_first and not self.before else None
        part = "resource: "
        try:
            resource = self._resource.render(scope) if self._resource else None
            part = "effect_key: "
            effect_key = self._effect_key.render(scope) if self._effect_key else None
            part = "cost: "
            cost = _amount(self._cost, scope) if isinstance(self._cost, Expression) else self._cost
            part = ""
            for call in self._checked_calls:
                if call is not built_next:
                    call.check(scope)
        except ExpressionError as error:
            raise InvalidArguments(f"{part}{error}") from None
        return Binding(resource, effect_key, cost)


def _amount(expression: Expression, scope: Scope) -> int | float:
    value: int | float = expression.value(scope)
    if not is_amount(value):
        raise expression.error("it must be a number from 0 to 2^53-1")
    return value


def _condition(source: str) -> Condition:
    return Condition(compile_expression(source))


def _optional_condition(source: str | None) -> Condition | None:
    return None if source is None else _condition(source)


def _optional_expression(source: str | None) -> Expression | None:
    return None if source is None else compile_expression(source)


def _read(read: Json) -> Read:
    statuses = None if read["statuses"] is None else frozenset(read["statuses"])
    return Read(Call.from_document(read["call"]), read["timeout_ms"], statuses)


def _finds(lookup: Reconcile | None) -> Literal["nothing", "by_id", "by_content"]:
    if lookup is None:
        return "nothing"
    read = lookup.read.call.references | lookup.applied_when.expression.syntax.references
    by_content = all(each[0] == "response" or is_known_at_admission(each) for each in read)
    return "by_content" if by_content else "by_id"


def _step(step: Json) -> Step:
    reconcile = step["reconcile"] and _reconcile(step["reconcile"])
    return Step(
        name=step["name"],
        call=Call.from_document(step["call"]),
        timeout_ms=step["timeout_ms"],
        applied_when=_optional_condition(step["applied_when"]),
        result=_optional_expression(step["result"]),
        resend=step["resend"],
        resend_within_ms=step["resend_within_ms"],
        reconcile=reconcile,
        lookup_finds=_finds(reconcile),
        closes_on_error=frozenset(step.get("closes_on_error") or ()),
        rejections={target: _condition(source) for target, source in step["rejections"].items()},
    )


def _reconcile(lookup: Json) -> Reconcile:
    return Reconcile(
        read=_read(lookup),
        applied_when=_condition(lookup["applied_when"]),
        result=_optional_expression(lookup["result"]),
        absent_when=_optional_condition(lookup["absent_when"]),
        absent_after_ms=lookup["absent_after_ms"],
    )


def _validation(validation: Json) -> Validation:
    return Validation(
        within_ms=validation["within_ms"],
        interval_ms=validation["interval_ms"],
        attempts=validation["attempts"],
        hold_for_ms=validation["hold_for_ms"],
        probes=tuple(
            Probe(
                name=probe["name"],
                read=_read(probe),
                expect=_condition(probe["expect"]),
                fail_when=_optional_condition(probe["fail_when"]),
                scope=probe["scope"],
                for_each=_optional_expression(probe.get("for_each")),
            )
            for probe in validation["probes"]
        ),
    )
