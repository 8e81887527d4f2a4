"""Puts an MCP tool's definition into a normal form, to tell whether it has really changed.

A new version of a server's library often writes the same tool differently: in another order, with
defaults spelt out, or with a `$ref` where there was a copy. The forms made here are equal for such
definitions. They serve only for comparison: what is enforced, and shown to a model, is the pin.
"""

from effectgate.config.plans.revision import canonical
from effectgate.config.plans.schema_keywords import BY_NAME, pointed_at, within
from effectgate_adapters import Json

_DEFINITIONS = ("$defs", "definitions")
_CHOICES = {"allOf", "anyOf", "oneOf"}
_HINTS = {
    "readOnlyHint": False,
    "destructiveHint": True,
    "idempotentHint": False,
    "openWorldHint": True,
}
_SETS = {"required", "enum", "type", *_CHOICES}
_PROSE = {"title", "description"}
_NOTES = {*_PROSE, "default", "examples", "deprecated", "readOnly", "writeOnly"}
_DEFAULTS = {
    **dict.fromkeys(_PROSE, '""'),
    **dict.fromkeys(("required", "examples"), "[]"),
    **dict.fromkeys((*BY_NAME, "items", "additionalProperties", "propertyNames"), "{}"),
    **dict.fromkeys(("minLength", "minItems", "minProperties"), "0"),
    **dict.fromkeys(("uniqueItems", "deprecated", "readOnly", "writeOnly", "nullable"), "false"),
}
_MAX_EXPANDED = 5000
"""Subschemas. References to references can double a schema at every level."""


def meaning(definition: Json) -> dict[str, str]:
    """A text for each part of a tool. A part that says nothing is absent."""
    notes = _present(definition.get("annotations"))
    # The title has moved out of the annotations, and clients look in both places.
    noted_title = notes.pop("title", None)
    execution = _present(definition.get("execution"))
    output, icons = definition.get("outputSchema"), definition.get("icons")
    name, arguments = definition["name"], {**definition["inputSchema"], "type": "object"}
    parts = {
        **definition,
        "_meta": None,  # It is for programs, and some servers put a time or a process id in it.
        "title": sorted({_words(definition.get("title")), _words(noted_title)} - {""}),
        "description": _words(definition.get("description")),
        "annotations": {key: hint for key, hint in notes.items() if hint is not _HINTS.get(key)},
        "execution": None if execution == {"taskSupport": "forbidden"} else execution,
        "icons": _set(list(map(_present, icons))) if isinstance(icons, list) else icons,
        "inputSchema": _untitled(_schema(arguments), name, f"{name}Arguments"),
        "outputSchema": output and _untitled(_schema(output), f"{name}Output"),
    }
    # An integer beyond 64 bits is a string of its digits in some lock files.
    return {key: canonical(_digits(part)) for key, part in parts.items() if part}


def has_renamed_a_type(before: Json, now: Json) -> bool:
    """Whether a type that only its name describes was renamed, as from `Cents` to `Dollars`."""
    old, new = _bare_types(before), _bare_types(now)
    return bool(old - new and new - old)


def _bare_types(schema: Json) -> set[str]:
    """The names of undescribed types, without the numbers that some libraries append."""
    return {
        _letters(name).rstrip("0123456789")
        for keyword in _DEFINITIONS
        for name, each in _present(_present(schema).get(keyword)).items()
        if not _present(each).keys() & {*_PROSE, "properties", "enum"}
    }


def _schema(schema: Json) -> Json:
    try:
        return _Schema(schema, expands=True).form(schema)
    except (LookupError, RecursionError):
        return _Schema(schema, expands=False).form(schema)


class _Schema:
    def __init__(self, root: Json, expands: bool) -> None:
        """If it `expands`, each reference is replaced by what it points to."""
        self._root, self._expands = root, expands
        self._open: list[int] = [id(root)]
        self._count = 0

    def form(self, schema: Json) -> Json:
        if not isinstance(schema, dict):
            return {} if schema is True else schema
        self._count += 1
        ignored = {"$schema", "$comment", *(_DEFINITIONS if self._expands else ())}
        form = {
            keyword: within(keyword, value, self.form)
            for keyword, value in schema.items()
            if keyword not in ignored and (value is not None or keyword == "const")
        }
        if self._expands:
            rebased = "$id" in form and schema is not self._root
            if rebased or self._count > _MAX_EXPANDED or {"$dynamicRef", "$recursiveRef"} & {*form}:
                raise LookupError("the references cannot be expanded")
            if "$ref" in form and isinstance(others := form.get("allOf", []), list):
                form["allOf"] = [*others, self._referred(form.pop("$ref"))]
        return _simplest(form)

    def _referred(self, reference: Json) -> Json:
        found = pointed_at(self._root, str(reference))
        if id(found) in self._open:
            return {"$ref": self._open[::-1].index(id(found))}
        self._open.append(id(found))
        form = self.form(found)
        self._open.pop()
        return form


def _simplest(form: dict[str, Json]) -> dict[str, Json]:
    """One spelling of a schema whose subschemas have theirs."""
    if "const" in form and "enum" not in form:
        form["enum"] = [form.pop("const")]
    if isinstance(named := form.get("properties"), dict):
        form["properties"] = {name: _untitled(each, name) for name, each in named.items()}
    if isinstance(form.get("type"), str):
        form["type"] = [form["type"]]
    if "type" not in form and (types := _only_types(form.get("anyOf"))):
        del form["anyOf"]
        form["type"] = types
    for keyword, value in list(form.items()):
        if keyword in _SETS and isinstance(value, list):
            # A value that fits a branch of `oneOf` twice is refused, so its repeats count.
            form[keyword] = sorted(value, key=canonical) if keyword == "oneOf" else _set(value)
        elif keyword in _PROSE and isinstance(value, str):
            form[keyword] = _words(value)
        is_empty = keyword in _DEFAULTS and not form[keyword]
        if is_empty and canonical(form[keyword]) == _DEFAULTS[keyword]:
            del form[keyword]
    for keyword in form.keys() & _CHOICES:
        match form[keyword]:
            case [dict(only)] if form.keys() - {keyword} <= _NOTES - only.keys():
                return {key: note for key, note in form.items() if key != keyword} | only
    return form


def _untitled(form: Json, *names: str) -> Json:
    """Without a title that only repeats a name. Pydantic adds those, and servers may prune them."""
    if isinstance(form, dict) and _letters(form.get("title")) in map(_letters, names):
        return {keyword: value for keyword, value in form.items() if keyword != "title"}
    return form


def _letters(text: Json) -> str:
    return _words(text).replace("_", "").replace(" ", "").lower()


def _only_types(choices: Json) -> list[Json] | None:
    if not isinstance(choices, list):
        return None
    types = []
    for choice in choices:
        match choice:
            case {"type": list(named), **rest} if not rest:
                types += named
            case _:
                return None
    return types


def _set(values: list[Json]) -> list[Json]:
    by_text = {canonical(_digits(value)): value for value in values}
    return [by_text[text] for text in sorted(by_text)]


def _present(mapping: Json) -> dict[str, Json]:
    given = mapping.items() if isinstance(mapping, dict) else ()
    return {key: value for key, value in given if value is not None}


def _words(text: Json) -> str:
    """Python 3.13, for one, changed how a docstring is indented."""
    return " ".join(str(text or "").split())


def _digits(value: Json) -> Json:
    if isinstance(value, dict):
        return {key: _digits(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_digits(item) for item in value]
    return str(value) if isinstance(value, int) and not -(2**63) <= value < 2**63 else value
