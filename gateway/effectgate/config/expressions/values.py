"""Converts JSON into CEL's values and back, without changing it.

Left to itself the library cuts text at a NUL, copies every variable whole, and returns a map's
keys in an order that differs from one process to the next.
"""

import math
import secrets
import sys
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import msgspec
from cel_expr_python import cel  # type: ignore[import-untyped]
from google.protobuf.wrappers_pb2 import StringValue

from effectgate.config.errors import ExpressionError, Location
from effectgate.config.expressions.syntax import PASSED
from effectgate_adapters import Json

Selection: TypeAlias = "dict[str | int, Selection] | None"
"""The steps of an expression's `reaches`, at each level. None stands for the whole value."""

# Keys that no data can guess.
_OBJECT_MARK, _LIST_MARK = secrets.token_hex(), secrets.token_hex()


def selection_of(reaches: Iterable[Location]) -> Selection:
    below: dict[str | int, list[Location]] = {}
    for reach in reaches:
        if not reach:
            return None
        below.setdefault(reach[0], []).append(reach[1:])
    return {key: selection_of(rest) for key, rest in below.items()}


def to_cel(value: Json, selection: Selection, passed: list[Json]) -> Any:
    """The selected part of a value, so that the rest costs nothing and cannot spoil the result.

    What only goes into the result is added to `passed`, and its selected part is marked.
    """
    if selection is not None:
        count = max((key + 1 for key in selection if isinstance(key, int)), default=0)
        if isinstance(value, list) and count < len(value):
            items = to_cel(value[:count], None, passed) + [None] * (len(value) - count)
            if PASSED in selection:
                items[-1] = {_LIST_MARK: len(passed)}
                passed.append(value)
            return items
        if isinstance(value, dict | Mapping) and not count:
            keys = [key for key in selection if key in value]
            part = {key: to_cel(value[key], selection[key], passed) for key in keys}
            if PASSED in selection:
                part[_OBJECT_MARK] = len(passed)
                passed.append(value)
            return part
    return _with_nul_kept(value) if b"\\u0000" in msgspec.json.encode(value) else value


def with_passed(result: Json, passed: list[Json]) -> Json:
    """With each marked part replaced by the whole that it was selected from."""
    if isinstance(result, list):
        if result and isinstance(result[-1], dict) and _LIST_MARK in result[-1]:
            return passed[result[-1][_LIST_MARK]]
        return [with_passed(item, passed) for item in result]
    if isinstance(result, dict):
        if _OBJECT_MARK in result:
            return passed[result[_OBJECT_MARK]]
        return {key: with_passed(item, passed) for key, item in result.items()}
    return result


def _with_nul_kept(value: Json) -> Any:
    if isinstance(value, str):
        # CEL unwraps this message into a string, by a route that keeps its length.
        return StringValue(value=value) if "\0" in value else value
    if isinstance(value, list):
        return [_with_nul_kept(item) for item in value]
    if isinstance(value, dict):
        if any("\0" in key for key in value):
            raise ExpressionError("the data has a key that holds a NUL character")
        return {key: _with_nul_kept(item) for key, item in value.items()}
    return value


def from_cel(value: Any) -> Json:
    """From a plain value, or from one of the library's a level at a time."""
    if isinstance(value, cel.Value):
        try:
            value = value.value()
        except RuntimeError:
            raise ExpressionError("the result holds an optional; end it with orValue()") from None
    if isinstance(value, list):
        for index in reversed(range(len(value))):  # in place, so that each is freed in turn
            item = value[index] = from_cel(value[index])
            if isinstance(item, dict) and _LIST_MARK in item:
                return [item]
        return value
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise ExpressionError("the result has a key that is not text")
        return {sys.intern(key): from_cel(value[key]) for key in sorted(value)}
    if isinstance(value, float) and not math.isfinite(value):
        raise ExpressionError("the result is not a finite number")
    if value is None or isinstance(value, str | int | float):
        return value
    raise ExpressionError("the result is not JSON; convert it with string() or base64.encode()")
