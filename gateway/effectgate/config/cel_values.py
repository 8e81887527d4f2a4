"""Carrying JSON into CEL and back with nothing changed on the way.

Left to itself the library cuts text at a NUL, copies every variable whole, and returns a map's
keys in an order that differs from one process to the next.
"""

import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import msgspec
from google.protobuf.wrappers_pb2 import StringValue

from effectgate.config.errors import ExpressionError, Location
from effectgate_adapters import Json

Selection: TypeAlias = "dict[str, Selection] | None"
"""The keys that an expression reads, at each level. None stands for the whole value."""


def selection_of(references: Iterable[Location]) -> Selection:
    below: dict[str, list[Location]] = {}
    for reference in references:
        if not reference or not isinstance(reference[0], str):
            return None
        below.setdefault(reference[0], []).append(reference[1:])
    return {key: selection_of(rest) for key, rest in below.items()}


def to_cel(value: Json, selection: Selection) -> Any:
    """The selected part of a value, so that the rest costs nothing and cannot spoil the result."""
    if selection is not None and isinstance(value, dict | Mapping):
        return {key: to_cel(value[key], rest) for key, rest in selection.items() if key in value}
    return _with_nul_kept(value) if b"\\u0000" in msgspec.json.encode(value) else value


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
    if isinstance(value, list):
        return [from_cel(item) for item in value]
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise ExpressionError("the result has a key that is not text")
        return {key: from_cel(value[key]) for key in sorted(value)}
    if isinstance(value, float) and not math.isfinite(value):
        raise ExpressionError("the result is not a finite number")
    if value is None or isinstance(value, str | int | float):
        return value
    raise ExpressionError("the result is not JSON; convert it with string() or base64.encode()")
