"""Finds what a CEL expression reads, from its checked syntax tree.

The library hands out the tree only as a serialised `cel.expr.CheckedExpr` and ships no message
classes for it, so its fields are read by number. The numbers are those of CEL's `syntax.proto`,
which are fixed for good. Text in a string literal, or a comprehension's own variable that is
called `response`, is therefore never taken for a reference.
"""

import re
from dataclasses import dataclass
from typing import Any

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from effectgate.config.errors import Location

CONSTANT, IDENTIFIER, SELECT, CALL, LIST, MAP, COMPREHENSION = range(3, 10)
_OPTIONAL_ACCESS = (b"_?._", b"_[?_]")
MOST_TURNS = 10_000
"""The library stops an expression whose loops have taken this many turns between them."""
PASSED = "\0passed"

TOKEN = re.compile(
    r"""(?P<blank>\s+|//[^\n]*)
      | [bB]?[rR](?:'''.*?'''|\"\"\".*?\"\"\"|'[^'\n]*'|"[^"\n]*")
      | [bB]?(?:'''(?:\\.|[^\\])*?'''|\"\"\"(?:\\.|[^\\])*?\"\"\")
      | [bB]?(?:'(?:\\.|[^\\'\n])*'|"(?:\\.|[^\\"\n])*")
      | `[^`\n]*` | \w+ | .""",
    re.VERBOSE | re.DOTALL,
)
"""Enough of CEL's tokens to tell code from the inside of a string or comment."""


def tokens(source: str) -> list[str]:
    """An expression without its layout and comments."""
    return [match[0] for match in TOKEN.finditer(source) if not match["blank"]]


@dataclass(frozen=True, slots=True)
class Syntax:
    references: frozenset[Location]
    """Each variable that is read, with as much of the path into it as is constant."""
    reaches: frozenset[Location]
    """The same, with one more step where not all of the value is needed: the last index needed of
    a list that is counted or looped over, or `PASSED` if nothing looks inside the value."""
    path: Location | None
    """Set if the whole expression is one such path, such as `args.items[0].id`."""
    listed: frozenset[Location]
    """The references that `map` or `filter` turn into a list, whose order then matters."""
    loops: bool
    may_have_optionals: bool
    objects: tuple[tuple[str | int | None, ...], ...]
    """The keys of each map that it writes out. None stands for one that is computed."""


def read_syntax(serialized: bytes) -> Syntax:
    checked = fields_of(fields_of(serialized)[2][0])
    walk = _Walk()
    path = walk.visit(checked[4][0], frozenset(), PASSED)
    return Syntax(
        frozenset(walk.references),
        frozenset(walk.reaches),
        None if walk.guarded else path,
        frozenset(walk.listed),
        walk.loops,
        b"optional" in serialized,  # the name of their type, and of each overload on them
        tuple(walk.objects),
    )


def fields_of(message: bytes) -> dict[int, list[Any]]:
    fields: dict[int, list[Any]] = {}
    parsed = Empty.FromString(message)
    for field in UnknownFieldSet(parsed):  # type: ignore[attr-defined]  # it does iterate
        fields.setdefault(field.field_number, []).append(field.data)
    return fields


def _constant_key(expression: bytes) -> str | int | None:
    constant = fields_of(fields_of(expression).get(CONSTANT, [b""])[0])
    if 6 in constant:
        return bytes(constant[6][0]).decode()
    return int(constant[3][0]) if 3 in constant else None


class _Walk:
    def __init__(self) -> None:
        self.references: set[Location] = set()
        self.reaches: set[Location] = set()
        self.listed: set[Location] = set()
        self.objects: list[tuple[str | int | None, ...]] = []
        self.guarded = False
        self.loops = False

    def visit(self, node: bytes, local: frozenset[bytes], *reach: str | int) -> Location | None:
        return self._note(self._path(node, local, *{PASSED}.intersection(reach)), *reach)

    def _note(self, path: Location | None, *reach: str | int) -> Location | None:
        if path is not None:
            self.references.add(path)
            self.reaches.add((*path, *reach))
        return path

    def _path(self, expression: bytes, local: frozenset[bytes], *passed: str) -> Location | None:
        """The path that an expression is, or None once the paths inside it are noted."""
        node = fields_of(expression)
        kind = max(node)
        parts = fields_of(node[kind][0]) if kind > CONSTANT else {}
        inner: list[bytes] = []
        carried: list[bytes] = []
        if kind == IDENTIFIER:
            return None if parts[1][0] in local else (parts[1][0].decode().removeprefix("."),)
        if kind == SELECT:
            operand = self._path(parts[1][0], local)
            path = operand and (*operand, parts[2][0].decode())
            if 3 not in parts:
                return path
            self._note(path, PASSED)  # `has` reads nothing of the value
        elif kind == CALL:
            function, inner = parts[2][0], parts.get(1, []) + parts.get(3, [])
            is_access = function == b"_[_]" or function in _OPTIONAL_ACCESS
            if is_access and (key := _constant_key(inner[1])) is not None:
                self.guarded |= function in _OPTIONAL_ACCESS
                operand = self._path(inner[0], local)
                return operand and (*operand, key)
            if function == b"size":
                self.visit(inner.pop(), local, 0)
            elif function == b"_?_:_":
                inner, carried = inner[:1], inner[1:]
            elif function == b"orValue":
                inner, carried = [], inner
        elif kind == LIST:
            carried = parts.get(1, [])
        elif kind == MAP:
            entries = [fields_of(entry) for entry in parts.get(2, [])]
            self.objects.append(tuple(_constant_key(entry.get(3, [b""])[0]) for entry in entries))
            inner = [key for entry in entries for key in entry.get(3, [])]
            carried = [entry[4][0] for entry in entries]
            passed = () if 1 in parts else passed  # a protobuf message converts its fields
        elif kind == COMPREHENSION:
            self.loops = True
            source = self.visit(parts[2][0], local, MOST_TURNS)
            if source and LIST in fields_of(parts[4][0]):
                self.listed.add(source)
            self.visit(parts[4][0], local)
            self.visit(parts[7][0], local | {parts[3][0]})
            local |= {*parts[1], *parts[3], *parts.get(8, [])}
            inner = parts[5] + parts[6]
        for part in inner:
            self.visit(part, local)
        for part in carried:
            self.visit(part, local, *passed)
        return None
