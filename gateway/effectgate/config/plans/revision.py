"""Computes a tool's revision: the digest of its plan, without what does not change its meaning.

Every field of a plan is in the digest as it is written, unless its type carries a `Digest` marker
that says otherwise. Pacing, descriptions, key order and the layout of expressions are left out in
this way, so that editing them invalidates no approval. Null values are left out too.
"""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, get_args

from pydantic import BaseModel

from effectgate.config.expressions.syntax import tokens
from effectgate.config.expressions.templates import split_template
from effectgate.config.plans.schema_keywords import BY_NAME
from effectgate_adapters import Json

_ANNOTATIONS = {"description", "title", "examples", "example", "$comment", "deprecated"}
_SCHEMA_DATA = {"const", "enum", "default", "dependentRequired"}


@dataclass(frozen=True, slots=True)
class Digest:
    """Marks how a field enters the digest."""

    meaning: Callable[[Json], Json]
    """Turns the stored value into what is digested. None leaves the field out."""


NOT_IN_DIGEST = Digest(lambda _: None)


def digest_of(meaning: Json) -> str:
    return f"sha256:{hashlib.sha256(canonical(meaning).encode()).hexdigest()}"


def canonical(value: Json) -> str:
    """One text for equal JSON: `1.0` is `1`, and `true` is neither.

    Not RFC 8785, which refuses the 64-bit bounds that generated schemas often hold.
    """
    same_numbers = json.loads(json.dumps(value), parse_float=_number)
    return json.dumps(same_numbers, sort_keys=True, separators=(",", ":"))


def _number(text: str) -> int | float:
    return int(number) if (number := float(text)).is_integer() else number


def meaning_of(model: type[BaseModel], stored: Json) -> Json:
    """What is digested of a stored model, or of a list of them. Unknown keys are included."""
    if isinstance(stored, list):
        return [meaning_of(model, each) for each in stored]
    meanings = {}
    for name, value in stored.items():
        field = model.model_fields.get(name)
        marker = field and _marker_in([*field.metadata, field.annotation])
        meanings[name] = marker.meaning(value) if marker and value is not None else value
    return {name: value for name, value in meanings.items() if value is not None}


def _marker_in(annotations: Iterable[Any]) -> Digest | None:
    for each in annotations:
        if isinstance(each, type) and issubclass(each, BaseModel):
            return Digest(partial(meaning_of, each))
        if marker := each if isinstance(each, Digest) else _marker_in(get_args(each)):
            return marker
    return None


def expression_meaning(source: str | dict[str, str]) -> Json:
    """An expression, or a mapping of them, without layout and comments."""
    if isinstance(source, dict):
        return {key: tokens(each) for key, each in source.items()}
    return tokens(source)


def template_meaning(value: Json) -> Json:
    """A value without the layout and comments of the expressions in its templates."""
    if isinstance(value, dict):
        return {key: template_meaning(item) for key, item in value.items()}
    if isinstance(value, list):
        return [template_meaning(item) for item in value]
    if isinstance(value, str):
        parts = enumerate(split_template(value))
        return json.dumps([tokens(part) if index % 2 else part for index, part in parts])
    return value


def call_meaning(call: Json) -> Json:
    if not isinstance(target := call["target"], str):
        target = {**target, "by": template_meaning(target["by"])}
    return {**call, "target": target, "fields": template_meaning(call["fields"])}


def schema_meaning(schema: Json) -> Json:
    """A schema without its prose. A property that is called `description` stays."""
    if isinstance(schema, list):
        return [schema_meaning(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    kept: dict[str, Any] = {}
    for keyword, value in schema.items():
        if keyword in BY_NAME and isinstance(value, dict):
            kept[keyword] = {name: schema_meaning(item) for name, item in value.items()}
        elif keyword not in _ANNOTATIONS:
            kept[keyword] = value if keyword in _SCHEMA_DATA else schema_meaning(value)
    return kept
