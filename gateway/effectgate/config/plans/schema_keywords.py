"""Walks a JSON Schema, and finds the keywords in it that would check nothing.

JSON Schema ignores what it does not know, so `max: 100` would let any amount through.
"""

import re
from collections.abc import Callable, Iterator
from difflib import get_close_matches
from typing import Any
from urllib.parse import unquote

from effectgate.config.errors import Location, nearest


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


FORMATS = _words("""
    date date-time duration email hostname idn-email idn-hostname ipv4 ipv6 iri iri-reference
    json-pointer regex relative-json-pointer time uri uri-reference uri-template uuid
""")
NESTED = _words("""
    additionalItems additionalProperties allOf anyOf contains contentSchema else if items not
    oneOf prefixItems propertyNames then unevaluatedItems unevaluatedProperties
""")
BY_NAME = _words("""
    $defs definitions dependencies dependentSchemas patternProperties properties
""")
_CHECKS = _words("""
    $dynamicRef $recursiveRef $ref const dependentRequired enum exclusiveMaximum
    exclusiveMinimum format maxContains maxItems maxLength maxProperties maximum minContains
    minItems minLength minProperties minimum multipleOf pattern required type uniqueItems
""")
_ANNOTATIONS = _words("""
    $anchor $comment $dynamicAnchor $id $recursiveAnchor $schema $vocabulary contentEncoding
    contentMediaType default deprecated description discriminator enumDescriptions enumNames
    example examples externalDocs markdownDescription nullable readOnly title writeOnly xml
""")
KEYWORDS = frozenset((*NESTED, *BY_NAME, *_CHECKS, *_ANNOTATIONS))

_SINCE = {
    **dict.fromkeys(("const", "contains", "propertyNames"), 6),
    **dict.fromkeys(("if", "then", "else"), 7),
    **dict.fromkeys(("dependentRequired", "dependentSchemas", "maxContains", "minContains"), 2019),
    **dict.fromkeys(("unevaluatedItems", "unevaluatedProperties"), 2019),
    **dict.fromkeys(("prefixItems", "$dynamicRef"), 2020),
}
_TYPES = _words("array boolean integer null number object string")
_BOUNDS = {"string": "Length", "array": "Items", "object": "Properties"}
_CHECKED_TYPES = {
    keyword: _words(types)
    for types, keywords in {
        "number integer": "maximum minimum exclusiveMaximum exclusiveMinimum multipleOf",
        "string": "maxLength minLength pattern",
        "array": "maxItems minItems uniqueItems items prefixItems contains",
        "object": "maxProperties minProperties properties required",
    }.items()
    for keyword in keywords.split()
}
_OTHER_NAMES = {
    **dict.fromkeys(("regex", "regexp", "matches"), "pattern"),
    **dict.fromkeys(("one_of", "choices", "options", "values", "allowed"), "enum"),
    "le": "maximum",
    "ge": "minimum",
    "lt": "exclusiveMaximum",
    "gt": "exclusiveMinimum",
    "optional": "required",
    "unique": "uniqueItems",
    "desc": "description",
}
_OTHER_FORMATS = {"url": "uri", "guid": "uuid", "ip": "ipv4", "mail": "email"}


def subschemas(schema: Any, location: Location = ()) -> Iterator[tuple[Location, dict[str, Any]]]:
    """A schema and every schema in it. What is under `const` or `default` is data."""
    if isinstance(schema, list):
        for index, each in enumerate(schema):
            yield from subschemas(each, (*location, index))
    elif isinstance(schema, dict):
        yield location, schema
        for key, value in schema.items():
            if key in NESTED:
                yield from subschemas(value, (*location, key))
            elif key in BY_NAME and isinstance(value, dict):
                for name, each in value.items():
                    yield from subschemas(each, (*location, key, name))


def within(keyword: str, value: Any, change: Callable[[Any], Any]) -> Any:
    """A keyword's value with each of its subschemas changed. Data, as in `enum`, is left alone."""
    if keyword in BY_NAME and isinstance(value, dict):
        return {name: change(each) for name, each in value.items()}
    if keyword in NESTED:
        return [change(each) for each in value] if isinstance(value, list) else change(value)
    return value


def pointed_at(root: Any, reference: str) -> Any:
    """What a `$ref` such as `#/$defs/a` points to. Raises `LookupError`."""
    base, *keys = unquote(reference).split("/")
    if base != "#":
        raise LookupError(reference)
    try:
        for key in keys:
            name = key.replace("~1", "/").replace("~0", "~")
            root = root[int(name) if isinstance(root, list) and name.isdigit() else name]
    except (TypeError, ValueError):
        raise LookupError(reference) from None
    return root


def idle_keywords(root: dict[str, Any]) -> Iterator[tuple[Location, str]]:
    """The location of each keyword that checks nothing, and what to do about it."""
    named = re.search(r"draft[-/](\d+)", str(root.get("$schema")))
    draft = int(named[1]) if named else 2020
    for location, schema in subschemas(root):
        for key in schema:
            if cause := _fault(key, schema, draft):
                yield (*location, key), cause


def _fault(key: str, schema: dict[str, Any], draft: int) -> str | None:
    if key.startswith("x-") or (key == "id" and draft == 4):
        return None
    if key not in KEYWORDS:
        return f"unknown keyword, which would check nothing{_advice(key, schema)}"
    if _SINCE.get(key, 0) > draft:
        return "`$schema` names a draft that ignores this keyword; remove `$schema`"
    is_check = key in (*_CHECKS, *NESTED, "properties") and key not in ("$ref", "type")
    if draft <= 7 and "$ref" in schema and is_check:
        return "`$schema` names a draft that ignores keywords beside a `$ref`; remove `$schema`"
    if key == "format" and (meant := misspelt_format(schema[key])):
        return f"unknown format, which would check nothing (did you mean `{meant}`?)"
    if is_for_another_type(key, schema):
        on_items = key not in ("maxLength", "minLength") and schema["type"] == "array"
        advice = "; to check each item, put it under `items`" if on_items else ""
        if key[:3] in ("min", "max") and not on_items:
            advice = _advice(key[:3], {**schema, key[:3]: None})
        return f"this is for another `type`, and would check nothing{advice}"
    if key in ("then", "else") and "if" not in schema:
        return "without `if`, this would check nothing"
    return None


def is_for_another_type(key: str, schema: dict[str, Any]) -> bool:
    """Whether a keyword is ignored for the schema's type, as `maximum` is for a string."""
    is_format = key == "format" and str(schema[key]) in FORMATS
    checked, written = {"string"} if is_format else _CHECKED_TYPES.get(key), schema.get("type")
    types = set(map(str, written if isinstance(written, list) else [written]))
    return bool(checked and types <= _TYPES and not types & checked)


def misspelt_format(name: object) -> str | None:
    """The format that was meant. One that resembles none, such as `int32`, is an annotation."""
    if not isinstance(name, str) or name in FORMATS:
        return None
    near = get_close_matches(name[:80].lower(), sorted(FORMATS), n=1, cutoff=0.75)
    return _OTHER_FORMATS.get(name.lower()) or next(iter(near), None)


def _advice(key: str, schema: dict[str, Any]) -> str:
    value = schema[key]
    if isinstance(value, dict) and isinstance(value.get("type"), str):
        return "; if it is an argument, put it under `properties`"
    if key in ("min", "max"):
        meant: str | None = key + _BOUNDS.get(str(schema.get("type")), "imum")
    else:
        meant = _OTHER_NAMES.get(key) or nearest(key, KEYWORDS)
    return f" (did you mean `{meant}`?)" if meant else "; start a note of your own with `x-`"
