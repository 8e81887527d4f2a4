"""Checks, at load, that each expression reads only the variables that it may see.

This is where a probe is kept from seeing a step's result, so that a target's own "OK" can never
verify itself, and where a misspelt name is caught before it can make a probe inconclusive.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Self

from effectgate.config.errors import Location, dotted, suggestion
from effectgate.config.expressions.cel import Expression, InvalidExpression, compile_expression
from effectgate.config.expressions.templates import Template, compile_template
from effectgate.config.plans.arguments import ArgumentSchema
from effectgate.config.source.location import SourceLocation

Shape = Mapping[str, "Shape"] | None
"""The names under a variable, and under those. None where anything may follow."""

IDENTITY: Shape = dict.fromkeys(["id", "tenant", "subject"])

_WHY_NOT = {
    "env": "only targets, journal, policy, listen and notify can read the environment",
    "steps": "a step can read only earlier steps, and a probe can read steps only in its `call`",
    "response": "there is no reply yet",
    "item": "only a task's probe with `for_each` has one",
    "page": "only a lookup with `pages` has one",
    "now": "only pre-reads and probes have it, since all else must be the same on every attempt",
    "before": "no pre-read comes before it",
}


def names(keys: Collection[str] | None) -> Shape:
    return None if keys is None else dict.fromkeys(keys)


@dataclass(frozen=True, slots=True)
class Visibility:
    variables: Mapping[str, Shape]
    arguments: ArgumentSchema | None = None

    def seeing(self, **variables: Shape) -> Self:
        return replace(self, variables={**self.variables, **variables})

    def adding(self, variable: str, name: str, shape: Shape) -> Self:
        return self.seeing(**{variable: {**(self.variables.get(variable) or {}), name: shape}})

    def expression(self, source: str | None, where: SourceLocation) -> str | None:
        """Checks a bare expression, and returns it for the plan."""
        if source is not None:
            self._compiled(source, where)
        return source and source.strip()

    def condition(
        self, source: str | None, where: SourceLocation, *, is_evidence: bool = True
    ) -> str | None:
        """Checks a condition, and returns it. One that is evidence must read the reply."""
        expression = None if source is None else self._compiled(source, where)
        if expression is not None:
            variables = {reference[0] for reference in expression.syntax.references}
            if expression.type_name not in ("BOOL", "DYN"):
                where.report(f"must give true or false, not {expression.type_name.lower()}")
            elif is_evidence and "response" not in variables:
                where.report("must use `response`: without it, nothing about the target is checked")
        return source and source.strip()

    def listing(self, source: str, where: SourceLocation) -> Expression | None:
        """Checks and compiles an expression that must give a list."""
        expression = self._compiled(source, where)
        if expression is not None and not expression.type_name.startswith(("LIST", "DYN")):
            where.report(f"must give a list, not {expression.type_name.lower()}")
        return expression

    def template(self, text: str, where: SourceLocation) -> Template | None:
        try:
            template = compile_template(text)
        except InvalidExpression as error:
            where.report(str(error))
            return None
        for expression in template.expressions:
            self._check(expression, where)
        return template

    def _compiled(self, source: str, where: SourceLocation) -> Expression | None:
        try:
            expression = compile_expression(source)
        except InvalidExpression as error:
            where.report(str(error))
            return None
        self._check(expression, where)
        return expression

    def _check(self, expression: Expression, where: SourceLocation) -> None:
        if expression.syntax.path == ("now",) and "now" in self.variables:
            where.report("`now` is a timestamp; write string(now), or int(now) for Unix seconds")
        for reference in expression.syntax.references:
            if fault := self._fault(reference):
                where.report(fault)

    def _fault(self, reference: Location) -> str | None:
        variable = str(reference[0])
        if variable not in self.variables:
            reason = f": {_WHY_NOT[variable]}" if variable in _WHY_NOT else ""
            return f"`{variable}` cannot be used here{reason} (only {', '.join(self.variables)})"
        if variable == "args" and self.arguments is not None:
            return self.arguments.undeclared(reference[1:])
        match reference:
            case ("response", "headers", str(name)) | ("before", _, "headers", str(name)):
                if name != name.lower():
                    return f"a reply's header names are in lower case: write `{name.lower()}`"
        shape = self.variables[variable]
        for depth, key in enumerate(reference[1:], start=2):
            if shape is None:
                break
            if not isinstance(key, str) or key not in shape:
                return f"`{dotted(reference[:depth])}` is not known here{suggestion(key, shape)}"
            shape = shape[key]
        return None
