"""A tool's revision: the digest of its plan, less whatever does not change its meaning.

Pacing, descriptions, key order and the layout of expressions are left out, so that editing them
strands no approval. So are keys with no value, which lets a later release add optional keys
without moving any revision.
"""

import hashlib
import json
from typing import Any

from effectgate.config.expressions.syntax import tokens
from effectgate.config.expressions.templates import split_template
from effectgate_adapters import Json

_LEFT_OUT = {"format", "retry", "timeout_ms", "within_ms", "interval_ms", "attempts"}
_EXPRESSIONS = {
    "require",
    "applied_when",
    "result",
    "absent_when",
    "expect",
    "fail_when",
    "for_each",
}
_TEMPLATES = {"resource", "effect_key", "cost", "fields", "by"}
_VERBATIM = {"targets", "one_of"}

_ANNOTATIONS = {"description", "title", "examples", "example", "$comment", "deprecated"}
_SCHEMAS_BY_NAME = {
    "properties",
    "patternProperties",
    "definitions",
    "$defs",
    "dependentSchemas",
    "dependencies",
}
_SCHEMA_DATA = {"const", "enum", "default", "dependentRequired"}


def revision_of(plan: Json) -> str:
    return f"sha256:{hashlib.sha256(canonical(_meaning(plan)).encode()).hexdigest()}"


def canonical(value: Json) -> str:
    """One text for equal JSON: `1.0` is `1`, and `true` is neither.

    Not RFC 8785, which refuses the 64-bit bounds that generated schemas often hold.
    """
    same_numbers = json.loads(json.dumps(value), parse_float=_number)
    return json.dumps(same_numbers, sort_keys=True, separators=(",", ":"))


def _number(text: str) -> int | float:
    return int(number) if (number := float(text)).is_integer() else number


def _meaning(value: Json, key: str = "") -> Any:
    if key in _VERBATIM:
        return value
    if key in _EXPRESSIONS:
        return tokens(value)
    if key in _TEMPLATES:
        return _templates(value)
    if key == "rejections":
        return {target: tokens(source) for target, source in value.items()}
    if key == "input_schema":
        return _constraints(value)
    if isinstance(value, list):
        return [_meaning(item) for item in value]
    if isinstance(value, dict):
        kept = (name for name, item in value.items() if item is not None and name not in _LEFT_OUT)
        return {name: _meaning(value[name], name) for name in kept}
    return value


def _templates(value: Json) -> Any:
    if isinstance(value, dict):
        return {key: _templates(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_templates(item) for item in value]
    if isinstance(value, str):
        parts = enumerate(split_template(value))
        return json.dumps([tokens(part) if index % 2 else part for index, part in parts])
    return value


def _constraints(schema: Json) -> Any:
    """A schema without its prose. A property that is called `description` stays."""
    if isinstance(schema, list):
        return [_constraints(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kept: dict[str, Any] = {}
    for keyword, value in schema.items():
        if keyword in _SCHEMAS_BY_NAME and isinstance(value, dict):
            kept[keyword] = {name: _constraints(item) for name, item in value.items()}
        elif keyword not in _ANNOTATIONS:
            kept[keyword] = value if keyword in _SCHEMA_DATA else _constraints(value)
    return kept
