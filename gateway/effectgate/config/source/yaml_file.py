"""A YAML file as plain JSON values, each of which can be traced to its line.

ruamel.yaml parses; the values are put together here from its events, under the YAML 1.2 core
rules, so that size and depth are bounded before anything is expanded. `no` and dates are text,
every key is text as written, and whatever would be read differently than it looks is refused.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.reader import ReaderError

from effectgate.config.errors import ConfigError, Problem, suggestion
from effectgate_policies.yaml_tabs import TabScanner

MAX_FILE_BYTES = 8 * 2**20
MAX_DEPTH = 100
MAX_VALUES = 1_000_000
"""With every alias expanded. Long text counts as one value for each 32 characters."""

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
class _Node:
    value: Any
    line: int
    children: dict[str | int, tuple[int, "_Node"]] = field(default_factory=dict)
    """For each key or position: the line where it is written, and its value."""
    written: str | None = None
    size: int = 1
    depth: int = 0


@dataclass(frozen=True)
class YamlFile:
    path: Path
    data: Any
    _root: _Node = field(repr=False)

    @classmethod
    def unwritten(cls, path: Path) -> "YamlFile":
        """For checking a value that is in no file yet."""
        return cls(path, None, _Node(None, 1))

    def line_of(self, location: Sequence[str | int]) -> int:
        """The line of a value, or of the nearest thing around it that the file has."""
        return self._find(location)[0]

    def written(self, location: Sequence[str | int]) -> str | None:
        """A scalar as it was typed, which for a number may say more than its value: `1.10`."""
        return self._find(location)[1].written

    def value_at(self, location: Sequence[str | int]) -> Any:
        """A value, or the nearest thing around it that the file has."""
        return self._find(location)[1].value

    def _find(self, location: Sequence[str | int]) -> tuple[int, _Node]:
        line, node = self._root.line, self._root
        for part in location:
            if part == 0 and not isinstance(node.value, list):
                continue  # one value that stands for a list
            if part not in node.children:
                break
            line, node = node.children[part]
        return line, node


def read_yaml(path: Path, *, odd_numbers_are_text: bool = False) -> YamlFile:
    """Read one UTF-8 YAML document. Raises `ConfigError`.

    `odd_numbers_are_text` is for someone else's file, where `example: 007` cannot be put in quotes.
    """
    text = read_text(path, MAX_FILE_BYTES)
    parser = YAML(typ="safe", pure=True)
    parser.Scanner = TabScanner
    builder = _Builder(path, parser.parse(text), odd_numbers_are_text)
    try:
        root = builder.document()
    except MarkedYAMLError as error:
        raise ConfigError([*builder.problems, _syntax_problem(path, text, error)]) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        cause = f"the control character U+{error.character:04X} is not allowed; save as UTF-8 text"
        raise ConfigError([Problem(path, line, cause)]) from None
    except (ValueError, OverflowError, AssertionError):
        # The parser's answer to an escape such as "\UFFFFFFFF", or a %YAML version it lacks.
        cause = "not valid YAML: a bad escape or directive, on or after this line"
        raise ConfigError([Problem(path, builder.line, cause)]) from None
    if builder.problems:
        raise ConfigError(builder.problems)
    return YamlFile(path, root.value, root)


def read_text(path: Path, max_bytes: int) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
        if len(content) > max_bytes:
            raise ConfigError([Problem(path, 1, f"the file is over {max_bytes >> 20} MiB")])
        return content.decode("utf-8-sig")
    except OSError as error:
        raise ConfigError([Problem(path, 1, f"cannot read the file: {error.strerror}")]) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError([Problem(path, line, "this is not UTF-8; save it as UTF-8")]) from None


def _syntax_problem(path: Path, text: str, error: MarkedYAMLError) -> Problem:
    """The parser's own message quotes the line, which may hold a secret; this one does not."""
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
    return Problem(path, mark.line + 1, cause)


class _Builder:
    def __init__(self, path: Path, stream: Iterator[Any], odd_numbers_are_text: bool) -> None:
        self._odd_numbers_are_text = odd_numbers_are_text
        self.problems: list[Problem] = []
        self.line = 1
        self._path = path
        self._stream = stream
        self._anchors: dict[str, _Node] = {}
        self._size = 0

    def document(self) -> _Node:
        root = _Node(None, 1)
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
        self.problems.append(Problem(self._path, line, cause))

    def _refusal(self, line: int, cause: str) -> ConfigError:
        return ConfigError([*self.problems, Problem(self._path, line, cause)])

    def _spend(self, line: int, size: int, depth: int) -> None:
        self._size += size
        if self._size > MAX_VALUES:
            raise self._refusal(line, f"over {MAX_VALUES:,} values once aliases are expanded")
        if depth > MAX_DEPTH:
            raise self._refusal(line, f"nested more than {MAX_DEPTH} levels deep")

    def _node(self, event: Any, depth: int, *, is_key: bool = False) -> _Node:
        self.line = line = event.start_mark.line + 1
        if isinstance(event, events.AliasEvent):
            if event.anchor not in self._anchors:
                near = suggestion(event.anchor, self._anchors)
                cause = f"no anchor of this name ends above{near}; quote text that starts with *"
                raise self._refusal(line, cause)
            node = self._anchors[event.anchor]
            self._spend(line, node.size, depth + node.depth)
            return node
        is_scalar = isinstance(event, events.ScalarEvent)
        if event.tag is not None and not (is_scalar and event.tag == _TEXT_TAG):
            self._report(line, "YAML tags are not supported; quote text that starts with !")
        size_before = self._size
        self._spend(line, 1 + (len(event.value) // 32 if is_scalar else 0), depth)
        if is_scalar:
            text = self._text(event.value, line)
            is_text = is_key or event.style or event.tag
            node = _Node(text if is_text else self._plain(text, line), line, written=text)
        elif isinstance(event, events.SequenceStartEvent):
            node = self._sequence(line, depth + 1)
        else:
            node = self._mapping(line, depth + 1)
        node.size = self._size - size_before
        node.depth = max((child.depth + 1 for _, child in node.children.values()), default=0)
        if event.anchor is not None:
            self._anchors[event.anchor] = node
        return node

    def _sequence(self, line: int, depth: int) -> _Node:
        node = _Node([], line)
        while not isinstance(event := next(self._stream), events.SequenceEndEvent):
            item = self._node(event, depth)
            node.children[len(node.value)] = (event.start_mark.line + 1, item)
            node.value.append(item.value)
        return node

    def _mapping(self, line: int, depth: int) -> _Node:
        own: dict[str | int, tuple[int, _Node]] = {}
        merged: dict[str | int, tuple[int, _Node]] = {}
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
                self._report(key_line, f"duplicate key `{key}`, first on line {own[key][0]}")
            else:
                own[key] = (key_line, value)
        children = merged | own
        return _Node({key: child.value for key, (_, child) in children.items()}, line, children)

    def _merged(self, value: _Node, line: int) -> dict[str | int, tuple[int, _Node]]:
        is_list = isinstance(value.value, list)
        children: dict[str | int, tuple[int, _Node]] = {}
        for source in reversed(
            [item for _, item in value.children.values()] if is_list else [value]
        ):
            if not isinstance(source.value, dict):
                self._report(line, "`<<` merges a mapping, or a list of mappings")
                return {}
            children |= source.children
        return children

    def _text(self, text: str, line: int) -> str:
        if text.isascii():
            return text
        try:
            # JSON, which is also YAML, escapes an emoji as two halves.
            return text.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeDecodeError:
            self._report(line, "a \\u escape gives half of a character (a lone surrogate)")
            return ""

    def _plain(self, text: str, line: int) -> Any:
        if text in _WORDS:
            return _WORDS[text]
        if _INTEGER.fullmatch(text):
            if re.match(r"[-+]?0[0-9]", text):
                return self._odd(text, line, "with a leading zero is ambiguous")
            if len(text) <= 100:
                return int(text, 0)
        elif _FLOAT.fullmatch(text):
            if math.isfinite(number := float(text)):
                return number
        elif not _NOT_FINITE.fullmatch(text):
            return text
        return self._odd(text, line, "is too large or not finite")

    def _odd(self, text: str, line: int, fault: str) -> str:
        if not self._odd_numbers_are_text:
            self._report(line, f"a number {fault}; quote it if it is text")
        return text
