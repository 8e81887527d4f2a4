"""Arguments written on a command line as `name=value`, typed by the tool's schema."""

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
    """Its text names the argument, and never quotes the value."""


def read_pairs(pairs: Sequence[str], schema: Any = None) -> dict[str, Any]:
    """A value is JSON if it reads as JSON, unless the schema wants text and not that."""
    values: dict[str, Any] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not name or not equals or name in values:
            raise InvalidPair(f"write each value once, as name=value; `{name}` is not")
        wanted = [_part(each, "properties", name) for each in _branches([schema], schema)]
        values[name] = _quoted(read_value(name, text, _types(wanted, schema)), wanted, schema)
    return values


def _quoted(value: Any, schemas: list[Any], root: Any) -> Any:
    """An integer that JSON would round goes as its digits, where the schema takes a string."""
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
    """`types` are the JSON types that the value may have, as far as they are known."""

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
    """These schemas, and all that they refer to or choose among."""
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
