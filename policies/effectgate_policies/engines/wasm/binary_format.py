"""Reads and writes enough of WebAssembly's binary format to redirect calls and add functions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import wasmtime

_HEADER = b"\0asm\1\0\0\0"
_TYPES, _IMPORTS, _FUNCTIONS, _EXPORTS, _CODE = 1, 2, 3, 7, 10
_CALL, _I32_CONST = 0x10, 0x41

# How many numbers follow each opcode that OPA's compiler or `prelude.wat` uses.
_OPERANDS = {
    **dict.fromkeys((0x00, 0x01, 0x05, 0x0B, 0x0F, 0x1A, 0x1B, *range(0x45, 0xC5)), 0),
    **dict.fromkeys((0x02, 0x03, 0x04, 0x0C, 0x0D, _CALL, *range(0x20, 0x25)), 1),
    **dict.fromkeys(range(0x3F, 0x43), 1),
    **dict.fromkeys((0x11, *range(0x28, 0x3F)), 2),
}


def call(function: int) -> bytes:
    return bytes([_CALL]) + _number(function)


def constant(value: int) -> bytes:
    """Returns the instruction that pushes a value, which must not be negative."""
    return bytes([_I32_CONST]) + _number(value, signed=True)


def _number(value: int, *, signed: bool = False) -> bytes:
    encoded = bytearray()
    while value >= (0x40 if signed else 0x80):
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def _sized(content: bytes) -> bytes:
    return _number(len(content)) + content


@dataclass(slots=True)
class _Reader:
    content: bytes
    at: int = 0

    def number(self) -> int:
        value = shift = 0
        while True:
            byte = self.content[self.at]
            self.at += 1
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value

    def sized(self) -> bytes:
        size = self.number()
        self.at += size
        return self.content[self.at - size : self.at]

    def sections(self) -> Iterator[tuple[int, bytes]]:
        while self.at < len(self.content):
            yield self.number(), self.sized()


def _calls(body: bytes) -> Iterator[tuple[int, int, int]]:
    """Yields the start, the end and the callee of each call instruction."""
    reader = _Reader(body)
    for _ in range(2 * reader.number()):  # the locals
        reader.number()
    while (start := reader.at) < len(body):
        reader.at += 1
        operands = [reader.number() for _ in range(_OPERANDS[body[start]])]
        if body[start] == _CALL:
            yield start, reader.at, operands[0]


class Module:
    """A module that can be edited. It identifies functions by the names in its name section.

    Every method raises `LookupError` or `ValueError` for a module that it cannot parse.
    """

    def __init__(self, content: bytes) -> None:
        if not content.startswith(_HEADER):
            raise ValueError("it is not WebAssembly")
        sections = list(_Reader(content, len(_HEADER)).sections())
        self._sections = {kind: section for kind, section in sections if kind}
        self.names: dict[int, str] = {}
        for kind, section in sections:
            if kind == 0 and (reader := _Reader(section)).sized() == b"name":
                names = _Reader(dict(reader.sections())[1])
                for _ in range(names.number()):
                    index = names.number()
                    self.names[index] = names.sized().decode()
        self.indexes = {name: index for index, name in self.names.items()}
        self._imported = self._count_imported()
        code = _Reader(self._sections[_CODE])
        self._bodies = [code.sized() for _ in range(code.number())]

    def _count_imported(self) -> int:
        reader, functions = _Reader(self._sections[_IMPORTS]), 0
        for _ in range(reader.number()):
            reader.sized(), reader.sized()
            kind, detail = reader.number(), reader.number()
            if kind == 0:
                functions += 1
            else:  # a memory: its least size and, if flagged, its greatest
                for _ in range(1 + detail % 2):
                    reader.number()
        return functions

    def defined(self) -> range:
        return range(self._imported, self._imported + len(self._bodies))

    def callees(self, function: int) -> set[str]:
        return {self.names[each] for *_, each in _calls(self._bodies[function - self._imported])}

    def redirect(self, function: int, instead: Callable[[str], bytes]) -> None:
        """Put the code that `instead` gives for a callee in place of each call to it."""
        at = function - self._imported
        body, pieces, copied = self._bodies[at], [], 0
        for start, end, callee in _calls(body):
            pieces += [body[copied:start], instead(self.names[callee])]
            copied = end
        self._bodies[at] = b"".join([*pieces, body[copied:]])

    def append(self, text: str, exported: str) -> None:
        """Add the functions of a module in text format. Its imports are this module's functions."""
        other = Module(bytes(wasmtime.wat2wasm(text)))
        self.names |= {
            self.defined().stop + at: other.names[index] for at, index in enumerate(other.defined())
        }
        self.indexes = {name: index for index, name in self.names.items()}
        for index in other.defined():
            other.redirect(index, lambda name: call(self.indexes[name]))
        self._bodies += other._bodies
        types = _Reader(other._sections[_TYPES])
        first_type = self._extend(_TYPES, types.number(), types.content[types.at :])
        functions = _Reader(other._sections[_FUNCTIONS])
        numbers = [_number(first_type + functions.number()) for _ in range(functions.number())]
        self._extend(_FUNCTIONS, len(numbers), b"".join(numbers))
        entry = _sized(exported.encode()) + b"\0" + _number(self.indexes[exported])
        self._extend(_EXPORTS, 1, entry)

    def _extend(self, kind: int, count: int, entries: bytes) -> int:
        reader = _Reader(self._sections[kind])
        before = reader.number()
        self._sections[kind] = _number(before + count) + reader.content[reader.at :] + entries
        return before

    def encode(self) -> bytes:
        code = _number(len(self._bodies)) + b"".join(map(_sized, self._bodies))
        sections = self._sections | {_CODE: code}
        return _HEADER + b"".join(bytes([kind]) + _sized(each) for kind, each in sections.items())
