"""Reads the schemas that MCP servers publish, which their libraries often write loosely.

A schema that is valid as it was sent is used as it is. Otherwise it is respelt, with no constraint
lost, or read as an older draft.
"""

import re
from urllib.parse import quote

import jsonschema_rs

from effectgate.config.plans.arguments import ArgumentSchema
from effectgate.config.plans.schema_keywords import within
from effectgate_adapters import Json

_OLDER_DRAFTS = (
    "http://json-schema.org/draft-07/schema#",
    "http://json-schema.org/draft-04/schema#",
)
_PATTERN_PART = re.compile(r"\\[pPu]\{\w[^}]*\}|\\.|\[(?:\\.|[^]\\])*\]|\{[\d,]+\}|\(\?P<|.", re.S)
"""An escape, a character class, a count, the start of a named group, or one character."""
_STRICT_PARTS = {"{": r"\{", "}": r"\}", "[^]": r"[\s\S]", "(?P<": "(?<", r"\Z": "$"}
_PLAIN_HYPHEN = re.compile(r"(\\[dsw])-|-(?=\\[dsw])|(\\.)", re.I | re.S)
"""A hyphen beside a class, as in `[\\w-.]`, makes no range. The last group skips other escapes."""


def input_schema(definition: Json) -> dict[str, Json]:
    """The schema as it was sent if that is valid, or else the nearest reading of it that is."""
    sent: dict[str, Json] = definition["inputSchema"]
    if is_valid_schema(sent):
        return sent
    tidy = _respelt(sent)
    # Servers often drop or misspell `$schema`, and go on writing an older draft.
    undeclared = {key: value for key, value in tidy.items() if key != "$schema"}
    readings = [tidy, undeclared, *({"$schema": each, **undeclared} for each in _OLDER_DRAFTS)]
    return next(filter(is_valid_schema, readings), sent)


def is_valid_schema(schema: Json) -> bool:
    try:
        ArgumentSchema.of(schema)
    except (ValueError, jsonschema_rs.ReferencingError):
        return False
    return True


def _respelt(schema: Json) -> Json:
    if not isinstance(schema, dict):
        return schema
    # Some libraries write `"required": null` for a keyword that they mean to leave out.
    tidy = {
        keyword: within(keyword, value, _respelt)
        for keyword, value in schema.items()
        if value is not None or keyword in ("const", "default")
    }
    if isinstance(reference := tidy.get("$ref"), str):  # such as `#/$defs/Page[Item]`
        tidy["$ref"] = quote(reference, safe="#/$%:")
    if isinstance(pattern := tidy.get("pattern"), str):
        tidy["pattern"] = _strict_pattern(pattern)
    if isinstance(patterned := tidy.get("patternProperties"), dict):
        tidy["patternProperties"] = {_strict_pattern(key): each for key, each in patterned.items()}
    return tidy


def _strict_pattern(pattern: str) -> str:
    """What JavaScript or Python would accept, in the stricter syntax of JSON Schema."""

    def strict(part: str) -> str:
        if part in _STRICT_PARTS or not part.startswith("["):
            return _STRICT_PARTS.get(part, part)
        return _PLAIN_HYPHEN.sub(lambda found: found[2] or (found[1] or "") + r"\-", part)

    if is_valid_schema({"pattern": pattern}):
        return pattern
    return "".join(map(strict, _PATTERN_PART.findall(pattern)))
