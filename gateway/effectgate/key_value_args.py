"""Reads command-line arguments of the form `name=value`, with types from the tool's schema."""

import json
from collections.abc import Sequence
from typing import Any, NoReturn

from effectgate.errors import EffectgateError

_JSON_TYPES = {
    type(None): {"null"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    str: {"string"},
    list: {"array"},
    dict: {"object"},
}


class InvalidPair(EffectgateError, ValueError):
    """An argument is badly written. The message names it, and never quotes its value."""


def read_pairs(pairs: Sequence[str], schema: Any = None) -> dict[str, Any]:
    """Read each value as JSON if it parses, unless the schema wants a string there instead."""
    values: dict[str, Any] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not name or not equals or name in values:
            raise InvalidPair(f"`{name}` must be given only once, in the form name=value")
        wanted = [_part(each, "properties", name) for each in _branches([schema], schema)]
        values[name] = _quoted(read_value(name, text, _types(wanted, schema)), wanted, schema)
    return values


def _quoted(value: Any, schemas: list[Any], root: Any) -> Any:
    """Turn integers that JSON would round into strings, wherever the schema allows a string."""
    if not any(schemas):
        return value
    branches = _branches(schemas, root)
    if isinstance(value, list):
        return [_quoted(item, [each.get("items") for each in branches], root) for item in value]
    if isinstance(value, dict):
        return {
            key: _quoted(item, [_member(each, key) for each in branches], root)
            for key, item in value.items()
        }
    is_large = isinstance(value, int) and abs(value) >= 2**53
    return str(value) if is_large and "string" in _types(schemas, root) else value


def _member(schema: dict[str, Any], key: str) -> Any:
    return _part(schema, "properties", key) or schema.get("additionalProperties")


def read_value(name: str, text: str, types: set[str]) -> Any:
    """Read one value. `types` are the JSON types that it may have, if they are known."""

    def once_each(members: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(dict(members)) < len(members):
            raise InvalidPair(f"{name} has a key twice in one object")
        return dict(members)

    if types == {"string"}:
        return text
    try:
        value = json.loads(text, object_pairs_hook=once_each, parse_constant=_not_json)
    except InvalidPair:
        raise
    except (ValueError, RecursionError):
        return text
    return text if "string" in types and not types & _JSON_TYPES[type(value)] else value


def _not_json(word: str) -> NoReturn:
    raise ValueError(word)


def _types(schemas: list[Any], root: Any) -> set[str]:
    types: set[str] = set()
    for each in _branches(schemas, root):
        declared = each.get("type", [])
        types.update([declared] if isinstance(declared, str) else declared)
        for value in [each["const"]] if "const" in each else each.get("enum", []):
            types |= _JSON_TYPES[type(value)]
    return types


def _branches(schemas: list[Any], root: Any) -> list[dict[str, Any]]:
    """Return these schemas, and all those reached through `$ref`, `anyOf`, `oneOf` or `allOf`."""
    found: dict[int, dict[str, Any]] = {}
    left = list(schemas)
    while left:
        schema = left.pop()
        if not isinstance(schema, dict) or id(schema) in found:
            continue
        found[id(schema)] = schema
        left += [each for key in ("anyOf", "oneOf", "allOf") for each in schema.get(key, [])]
        if "$ref" in schema:
            left.append(_part(root, *schema["$ref"].split("/")[1:]))
    return list(found.values())


def _part(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
