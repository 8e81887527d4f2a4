"""Reads YAML into plain JSON values, for the gateway's configuration and for a policy's data.

ruamel.yaml parses, and the values are put together here from its events, so that size and depth
are bounded before anything is expanded. The YAML 1.2 core rules apply: `no` and dates are text.
Every key is text as it is written, and a value that would be read differently than it looks is
refused.
"""

import math
import re
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from effectgate_policies.errors import InvalidData
from effectgate_policies.yaml_tabs import TabScanner

MAX_DEPTH = 100

_WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?[0-9]+|0o[0-7]+|0x[0-9a-fA-F]+")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_TEXT_TAG = "tag:yaml.org,2002:str"


@dataclass(slots=True)
class Node:
    value: Any
    line: int
    children: dict[str | int, tuple[int, "Node"]] = field(default_factory=dict)
    """For each key or position: the line where it is written, and its value."""
    written: str | None = None
    size: int = 1
    depth: int = 0


def plain_value(text: str) -> Any:
    """The value of unquoted text. Raises `ValueError` for a number that cannot be trusted."""
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        if re.match(r"[-+]?0[0-9]", text):
            raise ValueError("a number with a leading zero is ambiguous; quote it if it is text")
        if len(text) <= 100:
            return int(text, 0)
    elif _FLOAT.fullmatch(text):
        if math.isfinite(number := float(text)):
            return number
    elif not _NOT_FINITE.fullmatch(text):
        return text
    raise ValueError("a number is too large or not finite; quote it if it is text")


def whole_characters(text: str) -> str:
    """Joins the two halves in which JSON escapes an emoji. Raises `ValueError` for a lone half."""
    try:
        return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeDecodeError:
        raise ValueError("a \\u escape gives half of a character (a lone surrogate)") from None


class YamlReader:
    max_size = 1_000_000
    """With every alias expanded. Each value counts 1, and 1 more for each `unit` characters."""
    unit = 32
    too_large = f"over {max_size:,} values once aliases are expanded"

    def __init__(self, text: str, *, odd_numbers_are_text: bool = False) -> None:
        parser = YAML(typ="safe", pure=True)
        parser.Scanner = TabScanner
        self._text, self._stream = text, parser.parse(text)
        self._odd_numbers_are_text = odd_numbers_are_text
        self._problems: list[tuple[int, str]] = []
        self._anchors: dict[str, Node] = {}
        self._line, self._size = 1, 0

    def read(self) -> Node:
        """Raises `InvalidData`, with every problem that was found."""
        try:
            root = self._document()
        except MarkedYAMLError as error:
            raise self._refusal(*_syntax_problem(self._text, error)) from None
        except ReaderError as error:
            cause = f"the control character U+{error.character:04X} is not allowed; save as UTF-8"
            raise InvalidData((self._text.count("\n", 0, error.position) + 1, cause)) from None
        except (ValueError, OverflowError, AssertionError):
            # The parser's answer to an escape such as "\UFFFFFFFF", or a %YAML version it lacks.
            cause = "not valid YAML: a bad escape or directive, on or after this line"
            raise InvalidData((self._line, cause)) from None
        if self._problems:
            raise InvalidData(*self._problems)
        return root

    def unquoted(self, text: str, *, is_text: bool, is_item: bool) -> Any:
        """The value of a scalar or key without quotes. Raises `ValueError` to refuse it."""
        try:
            return text if is_text else plain_value(text)
        except ValueError:
            if self._odd_numbers_are_text:
                return text
            raise

    def _document(self) -> Node:
        root = Node(None, 1)
        for event in self._stream:
            if not isinstance(event, events.DocumentStartEvent):
                continue
            line = event.start_mark.line + 1
            if event.version not in (None, (1, 2)):
                self._report(line, "only YAML 1.2 is read; remove the %YAML line")
            node = self._node(next(self._stream), 0)
            if root.value is None:
                root = node
            elif node.value is not None:
                raise self._refusal(line, "a second document starts here; the file may hold one")
        return root

    def _report(self, line: int, cause: str) -> None:
        self._problems.append((line, cause))

    def _refusal(self, line: int, cause: str) -> InvalidData:
        return InvalidData(*self._problems, (line, cause))

    def _spend(self, line: int, size: int, depth: int) -> None:
        self._size += size
        if self._size > self.max_size:
            raise self._refusal(line, self.too_large)
        if depth > MAX_DEPTH:
            raise self._refusal(line, f"nested more than {MAX_DEPTH} levels deep")

    def _node(self, event: Any, depth: int, *, is_key: bool = False, is_item: bool = False) -> Node:
        self._line = line = event.start_mark.line + 1
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                close = get_close_matches(event.anchor[:80], self._anchors, n=1)
                near = f" (did you mean `{close[0]}`?)" if close else ""
                cause = f"no anchor of this name ends above{near}; quote text that starts with *"
                raise self._refusal(line, cause)
            node = self._anchors[event.anchor]
            self._spend(line, node.size, depth + node.depth)
            return node
        is_scalar = isinstance(event, events.ScalarEvent)
        if event.tag is not None and not (is_scalar and event.tag == _TEXT_TAG):
            self._report(line, "YAML tags are not supported; quote text that starts with !")
        size_before = self._size
        self._spend(line, 1 + (len(event.value) // self.unit if is_scalar else 0), depth)
        if is_scalar:
            node = Node("", line, written="")
            try:
                node.value = node.written = text = whole_characters(event.value)
                if not event.style:
                    is_text = is_key or bool(event.tag)
                    node.value = self.unquoted(text, is_text=is_text, is_item=is_item)
            except ValueError as error:
                self._report(line, str(error))
        elif isinstance(event, events.SequenceStartEvent):
            node = self._sequence(line, depth + 1)
        else:
            node = self._mapping(line, depth + 1)
        node.size = self._size - size_before
        node.depth = max((child.depth + 1 for _, child in node.children.values()), default=0)
        if event.anchor is not None:
            self._anchors[event.anchor] = node
        return node

    def _sequence(self, line: int, depth: int) -> Node:
        node = Node([], line)
        while not isinstance(event := next(self._stream), events.SequenceEndEvent):
            item = self._node(event, depth, is_item=True)
            node.children[len(node.value)] = (event.start_mark.line + 1, item)
            node.value.append(item.value)
        return node

    def _mapping(self, line: int, depth: int) -> Node:
        own: dict[str | int, tuple[int, Node]] = {}
        merged: dict[str | int, tuple[int, Node]] = {}
        while not isinstance(event := next(self._stream), events.MappingEndEvent):
            key_line = event.start_mark.line + 1
            key = self._node(event, depth, is_key=True).written
            value = self._node(next(self._stream), depth)
            if key is None:
                self._report(key_line, "a key must be text, not a list or a mapping")
            elif key.startswith("\u00a0") and not getattr(event, "style", None):
                raise self._refusal(key_line, "a no-break space (U+00A0) that indents; use spaces")
            elif key == "<<" and isinstance(event, events.ScalarEvent) and not event.style:
                merged = self._merged(value, key_line) | merged
            elif key in own:
                self._report(key_line, f"duplicate key `{key[:80]}`, first on line {own[key][0]}")
            else:
                own[key] = (key_line, value)
        children = merged | own
        return Node({key: child.value for key, (_, child) in children.items()}, line, children)

    def _merged(self, value: Node, line: int) -> dict[str | int, tuple[int, Node]]:
        items = [item for _, item in value.children.values()]
        children: dict[str | int, tuple[int, Node]] = {}
        for source in reversed(items if isinstance(value.value, list) else [value]):
            if not isinstance(source.value, dict):
                self._report(line, "`<<` merges a mapping, or a list of mappings")
                return {}
            children |= source.children
        return children


def _syntax_problem(text: str, error: MarkedYAMLError) -> tuple[int, str]:
    """The line and the cause. Unlike the parser's message, it quotes nothing that may be secret."""
    mark = error.problem_mark or error.context_mark
    source = text.splitlines()[mark.line : mark.line + 1]
    nearby = text.splitlines()[max(mark.line - 2, 0) : mark.line + 1]
    cause = f"not valid YAML: {error.problem}"
    if error.context_mark and error.context_mark.line != mark.line:
        cause += f" ({error.context}, begun on line {error.context_mark.line + 1})"
    if source and re.match(r"[ ?-]*\t", source[0]):
        cause = "not valid YAML: a tab that indents; use spaces"
    elif source and source[0].startswith("```"):
        cause = "not valid YAML: a Markdown code fence; remove the lines that start with ```"
    elif any(line.lstrip().startswith(("//", "/*")) for line in nearby):
        cause = "not valid YAML: a comment on or just above this line; start it with #"
    elif any("\u00a0" in line for line in nearby):
        cause += "; there is a no-break space (U+00A0) on or just above this line"
    elif source and "${" in source[0] and "flow" in (error.context or ""):
        cause += "; inside {...} or [...], put quotes around a value that holds ${...}"
    elif "mapping values" in cause:
        cause += "; check the indentation, and put quotes around a value that holds `: `"
    return min(mark.line + 1, len(text.splitlines())), cause  # the mark may be past the last line
