"""One OpenAPI operation as a tool's `input_schema` and `call`.

Each parameter is an argument, and the request body is the argument `body`. An argument's name is
made here from letters, digits and `_`, so none of the document's text is ever in an expression.
"""

import re
from collections.abc import Collection
from typing import Any

from effectgate.config.templates import compile_tree, literal, render_tree
from effectgate.importing.draft import schema_fault, unaccented
from effectgate.importing.openapi_document import Document, Unsupported, items, mapping, text
from effectgate.importing.openapi_schemas import Schemas
from effectgate_adapters import InvalidCall, Json, adapter_kind

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_CEL_WORDS = "as break const continue else false for function if import in let loop namespace \
null package return true var void while"
_NOT_THE_CALLERS = re.compile(
    r"accept|authorization|connection|cookie|expect|forwarded|host|keep-alive|te|trailer|upgrade"
    r"|content-(length|type|encoding)|transfer-encoding|proxy-.*|x-forwarded-.*|x-original-.*"
    r"|x-rewrite-url|x-(http-)?method(-override)?"
)
_KEY_HEADER = re.compile(r"(x-)?idempotency-key")
_SEPARATORS = {"form": ",", "simple": ",", "spaceDelimited": " ", "pipeDelimited": "|"}


def argument(name: str) -> str:
    """The expression for an argument."""
    return f"args['{name}']" if name in _CEL_WORDS.split() else f"args.{name}"


class Request:
    """Raises `Unsupported`."""

    def __init__(
        self,
        document: Document,
        method: str,
        path: str,
        operation: dict[str, Json],
        credentials: Collection[tuple[str, str]],
    ) -> None:
        """`credentials` are the target's own, each as where it goes and its lower-case name."""
        self._document, self._schemas = document, Schemas(document)
        self._properties: dict[str, Json] = {}
        self._required: list[str] = []
        self.call: dict[str, Any] = {"method": method, "path": path}
        self.sends_key = False
        self.notes: list[str] = []
        parameters = {
            (text(each.get("in")), text(each.get("name"))): each
            for each in map(document.resolved, operation["parameters"])
        }
        if "requestBody" in operation:
            self._body(document.resolved(operation["requestBody"]))
        self.call["path"] = self._path(path, parameters)
        for (place, name), parameter in parameters.items():
            if place != "path" and (place, name.lower()) not in credentials:
                self._optional_or_fail(place, name, parameter)
        self.input_schema = self._input_schema()
        try:
            adapter_kind("http").prepare(render_tree(compile_tree(self.call), {}, lambda _: False))
        except InvalidCall as error:
            raise Unsupported(f"{'.'.join(map(str, error.field))}: {error}") from None

    def _declare(self, name: str, described: dict[str, Json], schema: Json, required: bool) -> str:
        # A name in another script leaves nothing below, so the schema has to tell it.
        description = text(described.get("description")) or ("" if name.isascii() else name)
        name = re.sub(r"[^A-Za-z0-9]+", "_", unaccented(name)).strip("_")[:60]
        name = name if name[:1].isalpha() else f"p{name}"
        while name in self._properties:
            name += "_"
        schema = self._schemas.converted({} if schema is None else schema)
        if isinstance(schema, dict) and description:
            schema = {**schema, "description": description}
        self._properties[name] = schema
        self._required += [name] if required else []
        return argument(name)

    def _path(self, path: str, parameters: dict[tuple[str, str], dict[str, Json]]) -> str:
        parts = _PLACEHOLDER.split(path)
        values = {}
        for name in dict.fromkeys(parts[1::2]):
            parameter = parameters.get(("path", name), {"schema": {"type": "string"}})
            if parameter.get("style", "simple") != "simple" or self._type(parameter) == "object":
                raise Unsupported(f"the path parameter {name[:80]} is not a simple value")
            values[name] = self._value(name, {**parameter, "required": True}, ",")
        # The document's own `$` must not join the `${` that follows it.
        return "".join(
            values[part] if index % 2 else re.sub(r"\$$", "%24", literal(part))
            for index, part in enumerate(parts)
        )

    def _optional_or_fail(self, place: str, name: str, parameter: dict[str, Json]) -> None:
        if place == "header" and _NOT_THE_CALLERS.fullmatch(name.lower()):
            return
        if place == "header" and _KEY_HEADER.fullmatch(name.lower()):
            self.call.setdefault("headers", {})[name] = "${step.key}"
            self.sends_key = True
        elif name and "schema" in parameter and (fields := self._fields(place, name, parameter)):
            self.call.setdefault("query" if place == "query" else "headers", {}).update(fields)
        elif parameter.get("required") is True:
            raise Unsupported(f"the {place[:20]} parameter {name[:80]} cannot be sent")
        else:
            self.notes.append(f"the {place[:20]} parameter {name[:80]} is left out.")

    def _fields(self, place: str, name: str, parameter: dict[str, Json]) -> dict[str, str]:
        style = text(parameter.get("style")) or ("form" if place == "query" else "simple")
        exploded = parameter.get("explode", style in ("form", "deepObject")) is True
        if place == "query" and self._type(parameter) == "object":
            schema = self._document.resolved(parameter["schema"])
            return {
                field: self._value(field, {"schema": each}, None)
                for key, each in mapping(schema.get("properties")).items()
                if exploded and self._type({"schema": each}) != "object"
                for field in [f"{name}[{key}]" if style == "deepObject" else key]
            }
        if place == "query" and style == "deepObject" and self._type(parameter) == "array":
            return {f"{name}[]": self._value(name, parameter, None)}
        if place not in ("query", "header") or self._type(parameter) == "object":
            return {}
        separator = None if exploded and place == "query" else _SEPARATORS.get(style)
        return {name: self._value(name, parameter, separator)}

    def _value(self, name: str, parameter: dict[str, Json], separator: str | None) -> str:
        required = parameter.get("required") is True
        source = self._declare(name, parameter, parameter.get("schema"), required)
        if separator is not None and self._type(parameter) == "array":
            optional = source.replace("args.", "args.?").replace("args[", "args[?")
            source = f"{optional}.optMap(all, all.map(one, string(one)).join('{separator}'))"
        return f"${{{source}}}"

    def _type(self, parameter: dict[str, Json]) -> str | None:
        """`array` or `object`, if the value is that or null."""
        schema = self._document.resolved(parameter.get("schema"))
        others = [each for key in ("allOf", "anyOf", "oneOf") for each in items(schema.get(key))]
        written = [each.get("type") for each in (schema, *map(self._document.resolved, others))]
        types = {text(one) for each in written for one in items(each) or [each]} - {"", "null"}
        return types.pop() if types in ({"array"}, {"object"}) else None

    def _body(self, body: dict[str, Json]) -> None:
        offered = {
            media.partition(";")[0].strip().lower(): mapping(each).get("schema")
            for media, each in mapping(body.get("content")).items()
        }
        json_types = [media for media in offered if re.fullmatch(r"[\w.-]+/[\w.-]+\+json", media)]
        keys = {
            **dict.fromkeys(("application/json", *json_types, "*/*"), "json"),
            "application/x-www-form-urlencoded": "form",
            "text/plain": "body",
        }
        media = next((media for media in keys if media in offered), None)
        required = body.get("required") is True
        if self.call["method"] in ("GET", "HEAD") and not required:
            return
        if media is None:
            raise Unsupported("its body is not JSON, a URL-encoded form or plain text")
        self.call[keys[media]] = f"${{{self._declare('body', body, offered[media], required)}}}"
        if media in json_types:
            self.call["headers"] = {"Content-Type": media}

    def _input_schema(self) -> dict[str, Json]:
        definitions = self._schemas.definitions()
        schema = {
            "type": "object",
            **({"required": self._required} if self._required else {}),
            "additionalProperties": False,
            "properties": self._properties,
            **({"$defs": definitions} if definitions else {}),
        }
        if fault := schema_fault(schema):
            raise Unsupported(fault)
        if self._schemas.is_cut:
            self.notes.append(
                "the schema was too large, so each empty entry of $defs is unchecked."
            )
        return schema
