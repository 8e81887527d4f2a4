"""Reads `data.json` and `data.yaml` files into the one document that Rego sees as `data`.

OPA would read YAML 1.1, in which the country `NO` is false, and would keep the last of two equal
keys. These files are read as the gateway's configuration is instead: by YAML 1.2's core rules,
with every key as it is written, and refusing what would be read differently than it looks.
"""

import json
import math
import re
from collections.abc import Mapping
from decimal import Decimal
from pathlib import Path, PurePosixPath
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import (
    AliasEvent,
    CollectionEndEvent,
    DocumentStartEvent,
    ScalarEvent,
    SequenceStartEvent,
)

from effectgate_policies.engines.encoding import encode
from effectgate_policies.errors import InvalidPolicy, PolicyError
from effectgate_policies.yaml_tabs import TabScanner

_MAX_DEPTH = 100
_TOO_DEEP = f"the data is nested more than {_MAX_DEPTH} levels deep"
_MAX_REPEATED_BYTES = 32 * 1024 * 1024
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?[0-9]+|0o[0-7]+|0x[0-9a-fA-F]+")
_FRACTION = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
# These are text here. A rule that takes one for a number or a boolean would deny nothing.
_LIKE_A_NUMBER = re.compile(r"[-+]?(?:(?=.*_)[0-9][0-9_]*|[0-9]{1,3}(?:,[0-9]{3})+)(?:\.[0-9_]+)?")
_LIKE_A_BOOLEAN = re.compile(r"[yYnN]|[Yy]es|YES|[Nn]o|[Oo]n|[Oo]ff|OFF")  # NO and ON are places
# A no-break space in these places looks like YAML's own spacing, but is read as text.
_FALSE_SPACE = re.compile(r"(^-?|:)\xa0|\xa0(#|$)")
_JSON_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*+:)?|[{}\[\]]|[^\s,:{}\[\]"]+')


class _DataError(PolicyError):
    """A mistake in a data file. Its arguments are the line number and the message."""


def read_data(origin: Path, files: Mapping[str, str]) -> bytes:
    """Merges the files, each nested under the names of its folders. Raises `InvalidPolicy`."""
    document: dict[str, Any] = {}
    for name, text in files.items():
        path = PurePosixPath(name)
        try:
            is_json = path.suffix.lower() == ".json"
            value = _from_json(text) if is_json else _from_yaml(text)
            for folder in reversed(path.parent.parts):
                value = {folder: value}
            if not isinstance(value, dict | None):
                raise _DataError(1, "data at the top of the folder must be a mapping")
            document = _merged(document, value or {}, "data")
        except _DataError as error:
            raise InvalidPolicy("{}:{}: {}".format(origin / name, *error.args)) from None
    return encode(document)


def _merged(first: Any, second: Any, path: str) -> dict[str, Any]:
    if not (isinstance(first, dict) and isinstance(second, dict)):
        raise _DataError(1, f"another data file also sets {path}; set it in only one")
    both = {key: _merged(first[key], second[key], f"{path}.{key}") for key in first.keys() & second}
    return first | second | both


def _number(text: str, line: int) -> int | Decimal:
    if _INTEGER.fullmatch(text):
        if re.match(r"[-+]?0[0-9]", text):
            raise _DataError(line, "a number with a leading zero is ambiguous; quote it if text")
        if len(text) <= 100:
            return int(text, 0)
    elif _FRACTION.fullmatch(text) and math.isfinite(float(text)):
        return Decimal(text) if float(text) else 0
    raise _DataError(line, "this number is too large or not finite; quote it if it is text")


def _whole_characters(text: str, line: int) -> str:
    try:
        return text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeDecodeError:
        raise _DataError(line, "a \\u escape gives only half of a surrogate pair") from None


def _from_json(text: str) -> Any:
    try:
        json.loads(text, parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        raise _DataError(error.lineno, f"the file is not JSON: {error.msg}") from None
    except RecursionError:
        raise _DataError(1, _TOO_DEEP) from None
    # The parser accepts duplicate keys and NaN, so scan the tokens to report those with a line.
    keys: list[dict[str, int]] = []
    line, counted = 1, 0
    for token in _JSON_TOKEN.finditer(text):
        line, counted = line + text.count("\n", counted, token.start()), token.start()
        if token[1]:
            string = token[1][1:-1]
            if "\\" in string:
                string = _whole_characters(json.loads(token[1]), line)
            if token[2]:
                _note_key(keys[-1], string, line)
        elif token[0] in "{[":
            keys.append({})
            if len(keys) > _MAX_DEPTH:
                raise _DataError(line, _TOO_DEEP)
        elif token[0] in "}]":
            keys.pop()
        elif token[0] not in _WORDS:
            _number(token[0], line)
    return json.loads(text, parse_float=lambda number: _number(number, 1))


def _note_key(lines: dict[str, int], key: str, line: int) -> None:
    if key in lines:
        raise _DataError(line, f"duplicate key {key[:80]!r}, first on line {lines[key]}")
    lines[key] = line


def _from_yaml(text: str) -> Any:
    if not text.strip():
        raise _DataError(1, "the file is empty; if it is meant to hold no data, write {}")
    try:
        return _YamlReader(text).document()
    except MarkedYAMLError as error:
        lines = text.rstrip("\n").split("\n")
        at = min((error.problem_mark or error.context_mark).line, len(lines) - 1)
        cause = error.problem
        if re.match(r"[ ?-]*\t", lines[at]):
            cause = "this line is indented with a tab; use spaces"
        elif lines[at].startswith("```"):
            cause = "it has a Markdown code fence; remove the lines that start with ```"
        elif any("\xa0" in line for line in lines[max(at - 1, 0) : at + 1]):
            cause += "; this line or the one above has a no-break space (U+00A0)"
        raise _DataError(at + 1, f"the file is not valid YAML: {cause}") from None
    except (YAMLError, ValueError, OverflowError, AssertionError) as error:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        raise _DataError(line, "the YAML has an invalid character, escape or directive") from None


def _plain(text: str, line: int, *, is_item: bool) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if _LIKE_A_BOOLEAN.fullmatch(text) and not is_item:
        raise _DataError(line, f"`{text}` is ambiguous; write true or false, or quote it if text")
    if _LIKE_A_NUMBER.fullmatch(text):
        raise _DataError(line, "a number with _ or , is ambiguous; remove it, or quote it if text")
    if any(form.fullmatch(text) for form in (_INTEGER, _FRACTION, _NOT_FINITE)):
        return _number(text, line)
    return text


class _YamlReader:
    def __init__(self, text: str) -> None:
        parser = YAML(typ="safe", pure=True)
        parser.Scanner = TabScanner
        self._events = iter(parser.parse(text))
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._repeated_bytes = 0

    def document(self) -> Any:
        whole = None
        for event in self._events:
            if isinstance(event, DocumentStartEvent):
                line = event.start_mark.line + 1
                if event.version not in (None, (1, 2)):
                    raise _DataError(line, "only YAML 1.2 is read; remove the %YAML line")
                value = self._value(next(self._events), 0)
                if whole is not None and value is not None:
                    raise _DataError(line, "a second document starts here; remove it")
                whole = value if whole is None else whole
        return whole

    def _value(self, event: Any, depth: int, *, is_key: bool = False, is_item: bool = False) -> Any:
        line = event.start_mark.line + 1
        if isinstance(event, AliasEvent):
            if event.anchor not in self._anchors:
                raise _DataError(line, "this alias has no anchor; quote text that starts with *")
            value, size = self._anchors[event.anchor]
            self._repeated_bytes += size
            if self._repeated_bytes > _MAX_REPEATED_BYTES:
                raise _DataError(line, "the data is too large once its aliases are expanded")
            return value
        if depth > _MAX_DEPTH:
            raise _DataError(line, _TOO_DEEP)
        is_scalar = isinstance(event, ScalarEvent)
        if event.tag is not None and not (is_scalar and event.tag == "tag:yaml.org,2002:str"):
            raise _DataError(line, "YAML tags are not supported; quote text that starts with !")
        if is_scalar:
            value = _whole_characters(event.value, line)
            if not event.style and _FALSE_SPACE.search(value):
                raise _DataError(line, "replace the no-break space (U+00A0), or quote the text")
            if not (is_key or event.style or event.tag):
                value = _plain(value, line, is_item=is_item)
        elif isinstance(event, SequenceStartEvent):
            items = iter(self._next_item, None)
            value = [self._value(item, depth + 1, is_item=True) for item in items]
        else:
            value = self._mapping(depth + 1)
        if event.anchor is not None:
            self._anchors[event.anchor] = value, len(encode(value))
        return value

    def _next_item(self) -> Any:
        event = next(self._events)
        return None if isinstance(event, CollectionEndEvent) else event

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for event in iter(self._next_item, None):
            line = event.start_mark.line + 1
            key = self._value(event, depth, is_key=True)
            value = self._value(next(self._events), depth)
            if not isinstance(key, str):
                raise _DataError(line, "a key must be text, not a list or a mapping")
            if key == "<<" and isinstance(event, ScalarEvent) and not event.style:
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise _DataError(line, "`<<` needs a mapping, or a list of mappings")
                    inherited = source | inherited
            else:
                _note_key(lines, key, line)
                own[key] = value
        return inherited | own
