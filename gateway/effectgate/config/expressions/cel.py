"""Compiles CEL expressions, and evaluates them over plain JSON.

Every variable is declared here. Which of them a given place may read is decided from an
expression's references, in `visibility`. A plain path such as `args.amount` is followed in Python,
which is many times faster than a trip through the library.
"""

import hashlib
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from enum import Enum, auto
from functools import cache, lru_cache
from typing import Any, Final, TypeAlias

from cel_expr_python import cel  # type: ignore[import-untyped]
from cel_expr_python.ext import (  # type: ignore[import-untyped]
    ext_bindings,
    ext_encoders,
    ext_lists,
    ext_math,
    ext_optional,
    ext_strings,
)

from effectgate.config.errors import ExpressionError, Location, OverLimit, dotted, suggestion
from effectgate.config.expressions import values
from effectgate.config.expressions.arithmetic import is_only_mixing, mixing_source
from effectgate.config.expressions.confinement import SMALL_BYTES, TooCostly, confined, size_of
from effectgate.config.expressions.items import keyed, without
from effectgate.config.expressions.lists import with_linear_lists
from effectgate.config.expressions.merging import merged
from effectgate.config.expressions.numbers import in_decimal, quote_int64, rounded, scaled, total
from effectgate.config.expressions.ordering import has_order, restored, tagged, tagged_source
from effectgate.config.expressions.paths import matching_paths, unquoted
from effectgate.config.expressions.read_back import differing, field_of, unconfirmed
from effectgate.config.expressions.syntax import MOST_TURNS, Syntax, read_syntax, tokens
from effectgate.config.expressions.text import captures, patched, stamp_of, stamped
from effectgate.errors import EffectgateError
from effectgate_adapters import Json

Scope: TypeAlias = Mapping[str, Json]

VARIABLES = ("args", "operation", "step", "before", "steps", "response", "env", "task", "page")


class _Absence(Enum):
    """A member is still itself when it has come back from another process."""

    ABSENT = auto()


ABSENT: Final[object] = _Absence.ABSENT
"""What an optional argument that was left out, or an empty optional, evaluates to."""

MASKED: Final = "masked"
"""The key under which a scope lists its paths at which a mask stands for the true value."""

_SMALL_FOR_A_LOOP_BYTES = 2**10
_LARGEST_RUN_TWICE_BYTES = 2**20
_PATIENCE = 3
"""One result can take several runs."""
_ONLY_MASKED = (
    "it reads a value that this gateway has only in masked form. Either an earlier release stored "
    "it, or the gateways that handled it do not all have the journal's data key"
)
_FUNCTIONS = "size has sha256 string int double timestamp duration matches contains startsWith \
endsWith exists all filter map orValue hasValue lowerAscii upperAscii replace split join trim \
round scaled merged quote_int64 stamped stamp_of differing unconfirmed captures patched unquoted \
field_of matching_paths keyed without sha1 sum now"
_OPERATORS = {"=": "==", "===": "==", "!==": "!=", "<>": "!=", "and": "&&", "or": "||", "not": "!"}
_OPERATORS |= {"not in": "!(x in y)"}
_FOREIGN_OPERATOR = re.compile(
    r"(?<!\S)(?<!\. )(?<!\. \? )(===|=|!==|<>|and|or|not in|not)(?!\S)", re.IGNORECASE
)
_CAUSES = {
    "diff does not fit": "a diff does not fit the text",
    "out of range for": "the data has an integer that does not fit in 64 bits",
    "key not found": "a key is missing",
    "index": "an index is out of range",
    "applying select": "a field is read from something that is not an object",
    "sum needs": "`sum` is given something that is not a number",
    "by zero": "division by zero",
    "overflow": "a number overflows",
    "regular expression": "a regular expression is not valid",
    "conver": "a value cannot be converted",
}


class InvalidExpression(EffectgateError, ValueError):
    """Text is not an expression or a template that can be compiled."""


@dataclass(frozen=True, slots=True)
class Expression:
    source: str
    syntax: Syntax = field(repr=False)
    type_name: str
    _program: cel.Expression = field(repr=False, compare=False)
    _selection: values.Selection = field(repr=False, compare=False)
    _quotes_int64: bool = field(default=False, repr=False)
    """Whether all of it is `quote_int64(PATH)`, which needs no trip through the library either."""

    def value(self, scope: Scope) -> Json:
        """Raises `ExpressionError`."""
        value = self.value_or_absent(scope)
        if value is ABSENT:
            raise self.error("it has no value")
        return value

    def value_or_absent(self, scope: Scope) -> Any:
        if MASKED in scope:
            self.refuse_masks(scope)
        path = self.syntax.path
        if path is None:
            return self._evaluate(scope)
        value: Any = scope
        for depth, key in enumerate(path):
            if isinstance(key, str) and isinstance(value, dict | Mapping):
                if key not in value:
                    if depth and path[0] == "args":
                        return ABSENT
                    raise self.error(f"`{dotted(path[: depth + 1])}` is missing")
            elif not (isinstance(key, int) and isinstance(value, list) and key < len(value)):
                raise self.error(f"`{dotted(path[: depth + 1])}` is missing")
            value = value[key]
        return quote_int64(value) if self._quotes_int64 else value

    def refuse_masks(self, scope: Scope) -> None:
        """Raises `ExpressionError` if it would take a mask for the value that it stands for."""
        for masked in scope.get(MASKED, ()):
            if any(each[: len(masked)] == masked[: len(each)] for each in self.syntax.references):
                raise self.error(_ONLY_MASKED)

    def error(self, cause: str) -> ExpressionError:
        shown = " ".join(self.source.split())
        return ExpressionError(f"`{shown[:120]}{'...' if len(shown) > 120 else ''}`: {cause}")

    def _evaluate(self, scope: Scope) -> Any:
        passed: list[Json] = []
        try:
            data = values.to_cel(scope, self._selection, passed)
            size_bytes = size_of(data)
            if size_bytes > (_SMALL_FOR_A_LOOP_BYTES if self.syntax.loops else SMALL_BYTES):
                value = confined(Expression._in_order, self, data, size_bytes, patience=_PATIENCE)
            else:
                value = self._in_order(data, size_bytes)
            return values.with_passed(value, passed) if passed else value
        except (OverLimit, TooCostly) as error:
            raise OverLimit(*self.error(str(error)).args) from None
        except ExpressionError as error:
            raise self.error(str(error)) from None

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return compile_expression, (self.source,)

    def _in_order(self, data: Scope, size_bytes: int) -> Any:
        value = self._run(data)
        if not has_order(value):
            return value
        tagged_result = None
        if size_bytes <= _LARGEST_RUN_TWICE_BYTES:
            with suppress(ExpressionError, InvalidExpression):
                twin = compile_expression(tagged_source(self.source))
                tagged_result = twin._run({name: tagged(data[name]) for name in data})
        return restored(value, tagged_result, data, self.syntax.objects)

    def _run(self, data: Scope) -> Any:
        try:
            failed, value = self._outcome(self._program, data)
            if failed and (mixing := _mixing_program(self.source)):
                failed, value = self._outcome(mixing, data)
            if failed:
                raise ExpressionError(self._cause(value))
        except (RuntimeError, SystemError, ValueError, TypeError, OverflowError) as error:
            if "iteration budget" in str(error).lower():
                raise OverLimit(f"it loops over {MOST_TURNS:,} items or more") from None
            raise ExpressionError(self._cause(str(error))) from None
        if self.type_name.startswith("optional"):
            return value[0] if value else ABSENT
        return value

    def _outcome(self, program: cel.Expression, data: Scope) -> tuple[bool, Any]:
        """Whether it failed, and its message or value. The library's copy of the data ends here."""
        result = program.eval(data=data)
        # `plain_value` is quicker, but copies each object's keys, and crashes on a nested optional.
        by_levels = self.syntax.loops or self.syntax.may_have_optionals
        value = values.from_cel(result if by_levels else result.plain_value())
        return result.type() == cel.Type.ERROR, value

    def _cause(self, message: str) -> str:
        """Words a failure without the library's message, which may quote data."""
        missing = re.fullmatch(r'NOT_FOUND: Key not found in map : "(.*)"', message)
        if missing and missing[1] in {token.strip("'\"`") for token in tokens(self.source)}:
            return f"`{missing[1]}` is missing"
        mismatch = re.fullmatch(r"UNKNOWN: No matching overloads found( : [^\"']*)?", message)
        if mismatch:
            return f"a value has the wrong type{(mismatch[1] or '').replace(' :', ' for', 1)}"
        causes = (cause for sign, cause in _CAUSES.items() if sign in message.lower())
        return next(causes, "it cannot be evaluated on this data")


@dataclass(frozen=True, slots=True)
class Condition:
    expression: Expression

    @property
    def source(self) -> str:
        return self.expression.source

    def holds(self, scope: Scope) -> bool:
        """Raises `ExpressionError`, also for a result that is not true or false."""
        return self._verdict(self.expression.value(scope))

    def selects(self, scope: Scope) -> bool:
        """As `holds`, but an optional argument that was left out counts as false."""
        value = self.expression.value_or_absent(scope)
        return value is not ABSENT and self._verdict(value)

    def _verdict(self, value: Json) -> bool:
        if not isinstance(value, bool):
            raise self.expression.error("the result is not true or false")
        return value


def at(scope: Scope, now_ms: int) -> Scope:
    """The scope, with `now`."""
    return {**scope, "now": datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=now_ms)}


def follow(scope: Scope, path: Location) -> Json:
    """The value at a path, or None."""
    value: Any = scope
    try:
        for key in path:
            value = value[key]
    except (LookupError, TypeError):
        return None
    return value


@lru_cache(maxsize=16_384)
def compile_expression(source: str) -> Expression:
    """Raises `InvalidExpression`."""
    source = source.strip()
    if quoted := re.fullmatch(r"quote_int64\(((?:response|steps|before)(?:\.\w+)*)\)", source):
        return replace(compile_expression(quoted[1]), source=source, _quotes_int64=True)
    try:
        try:
            program, syntax, type_name = _compiled(source)
        except RuntimeError as error:
            if not is_only_mixing(str(error)):
                raise
            program, syntax, type_name = _compiled(mixing_source(source) or source)
    except RuntimeError as error:
        raise InvalidExpression(_compile_cause(source, str(error))) from None
    return Expression(source, syntax, type_name, program, values.selection_of(syntax.reaches))


def _compiled(source: str) -> tuple[cel.Expression, Syntax, str]:
    program = _environment().compile(source)
    syntax, type_name = read_syntax(program.serialize()), program.return_type().name()
    if type_name.startswith("optional"):
        # An optional cannot leave the library, but a list of none or one can.
        program = _environment().compile(f"[?({source}\n)]")
    if syntax.loops:
        with suppress(RuntimeError):  # the library compiles deeper trees than it reads back
            program = _environment(lists=True).deserialize(with_linear_lists(program.serialize()))
    return program, syntax, type_name


@lru_cache(maxsize=1024)
def _mixing_program(source: str) -> cel.Expression | None:
    with suppress(RuntimeError, RecursionError):
        if respelt := mixing_source(source):
            return _compiled(respelt)[0]
    return None


def _compile_cause(source: str, message: str) -> str:
    if tokens(source)[:2] == ["$", "{"]:
        return "this is a bare expression; write it without ${...}"
    code = " ".join("''" if each[-1] in "'\"`" else each for each in tokens(source))
    if foreign := _FOREIGN_OPERATOR.search(re.sub(r"(?<=[=!<>]) (?=[=>])", "", code)):
        meant = _OPERATORS[foreign[0].lower()]
        return f"not a valid expression: write `{meant}` for `{foreign[0]}`"
    if unknown := re.search(r"undeclared reference to '\.?(\w+)", message):
        near = suggestion(unknown[1], [*VARIABLES, *_FUNCTIONS.split()])
        return f"unknown name `{unknown[1]}`{near}"
    if placed := re.search(r"<input>:\d+:(-?\d+): (.*)", message):
        return f"not a valid expression: {placed[2]} (column {placed[1]})"
    return f"not a valid expression: {message.splitlines()[0]}"


def _sha256(value: str | bytearray) -> str:
    return hashlib.sha256(value.encode() if isinstance(value, str) else value).hexdigest()


def _sha1(value: str | bytearray) -> str:
    content = value.encode() if isinstance(value, str) else value
    return hashlib.sha1(content, usedforsecurity=False).hexdigest()


def _functions() -> list[cel.FunctionDecl]:
    kind = cel.Type
    numbers = (kind.INT, kind.DOUBLE, kind.STRING)
    kinds = (*numbers, kind.BOOL, kind.NULL, kind.LIST, kind.MAP)
    compared = [[sent, stored, kind.LIST] for sent in (kind.MAP, kind.NULL) for stored in kinds]

    def quoted(value: Any) -> Any:
        return values.to_cel(quote_int64(values.from_cel(value)), None, [])

    def merging(value: Any, patch: Any) -> Any:
        return values.to_cel(merged(values.from_cel(value), values.from_cel(patch)), None, [])

    def whole(function: Callable[..., Json]) -> Callable[..., Any]:
        """The library would cut the result's text at a NUL."""
        return lambda *arguments: values.to_cel(function(*arguments), None, [])

    functions: dict[str, list[tuple[cel.Type, list[cel.Type], Any]]] = {
        "sha256": [(kind.STRING, [each], _sha256) for each in (kind.STRING, kind.BYTES)],
        "sha1": [(kind.STRING, [each], _sha1) for each in (kind.STRING, kind.BYTES)],
        "scaled": [(kind.INT, [each, kind.INT], scaled) for each in numbers],
        "round": [
            *((kind.INT, [each], scaled) for each in numbers),
            *((kind.DOUBLE, [each, kind.INT], rounded) for each in numbers),
        ],
        "sum": [(kind.DYN, [kind.LIST], total)],
        "_in_decimal": [(kind.DOUBLE, [kind.DOUBLE, kind.STRING, kind.DOUBLE], in_decimal)],
        "quote_int64": [(kind.DYN, [each], quoted) for each in kinds],
        "field_of": [(kind.DYN, [each, kind.STRING], whole(field_of)) for each in kinds],
        "differing": [(kind.LIST, each, differing) for each in compared],
        "unconfirmed": [(kind.LIST, each, unconfirmed) for each in compared],
        "merged": [(kind.DYN, [kind.MAP, kind.MAP], merging)],
        "stamped": [(kind.DYN, [kind.STRING, kind.STRING], whole(stamped))],
        "captures": [(kind.LIST, [kind.STRING, kind.STRING], whole(captures))],
        "patched": [(kind.DYN, [kind.STRING, kind.STRING], whole(patched))],
        "unquoted": [(kind.LIST, [kind.LIST], whole(unquoted))],
        "matching_paths": [(kind.LIST, [kind.LIST, kind.LIST, kind.STRING], whole(matching_paths))],
        "keyed": [(kind.MAP, [kind.LIST, kind.STRING], whole(keyed))],
        "without": [(kind.LIST, [kind.LIST, kind.LIST], whole(without))],
        "stamp_of": [(kind.STRING, [each], stamp_of) for each in (kind.STRING, kind.NULL)],
    }
    return [
        cel.FunctionDecl(
            name,
            [
                cel.Overload(f"{name}_{index}", result, parameters, impl=function)
                for index, (result, parameters, function) in enumerate(overloads)
            ],
        )
        for name, overloads in functions.items()
    ]


@cache
def _environment(*, lists: bool = False) -> cel.Env:
    """The list functions are there only for `with_linear_lists`."""
    variables = dict.fromkeys(VARIABLES, cel.Type.Map(cel.Type.STRING, cel.Type.DYN))
    return cel.NewEnv(
        variables={**variables, "item": cel.Type.DYN, "now": cel.Type.TIMESTAMP},
        extensions=[
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
            ext_encoders.ExtEncoders(),
            ext_bindings.ExtBindings(),
            ext_math.ExtMath(),
            *([ext_lists.ExtLists()] if lists else []),
        ],
        functions=_functions(),
    )
