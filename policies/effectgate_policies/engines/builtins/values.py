"""Represents Rego values in Python, and converts them to and from the text that a module uses.

Null, booleans and strings are Python's own. A number is a `Number`, an array a tuple, a set a
frozenset and an object an `Object`, so that any value can be a key or a member of a set.
A result may also hold an int, a list or a dict.
"""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, TypeVar

from effectgate_policies.errors import Undefined, UnsupportedOperand

MAX_ITEMS = 100_000
MAX_TEXT_CHARACTERS = 16 * 1024 * 1024
INT64 = range(-(2**63), 2**63)

_T = TypeVar("_T")
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|set\(\)|[\[\]{}:]|[^\s,\[\]{}:"]+', re.DOTALL)
_INTEGER = re.compile(r"[-+]?[0-9]{1,400}")


@dataclass(frozen=True, slots=True)
class Number:
    """OPA keeps a number as it was written, and some built-ins tell `1` from `1.0`."""

    text: str = field(compare=False)
    value: Decimal = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "value", Decimal(self.text))

    def as_written_integer(self) -> int | None:
        return int(self.text) if _INTEGER.fullmatch(self.text) else None


class Object(dict[Any, Any]):
    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def expect(value: object, kind: type[_T]) -> _T:
    if not isinstance(value, kind):
        raise Undefined
    return value


def on_text(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a built-in so that it is undefined unless every operand is a string."""
    return lambda *operands: function(*(expect(each, str) for each in operands))


def succeeds(parse: Callable[[str], object]) -> Callable[[Any], bool]:
    """Makes an `is_valid` built-in from a parser that raises `Undefined` for invalid text."""

    def is_valid(text: Any) -> bool:
        try:
            parse(expect(text, str))
        except Undefined:
            return False
        return True

    return is_valid


def integer(value: object) -> int:
    """Reads an operand that must be written as a whole number of 64 bits."""
    number = expect(value, Number)
    whole = number.as_written_integer()
    if whole is None and number.value == number.value.to_integral_value():
        raise UnsupportedOperand("a whole number that is written with a point or an exponent")
    if whole is None or whole not in INT64:
        raise Undefined
    return whole


def members(value: object) -> list[Any]:
    """The items of an array, or of a set in OPA's order."""
    if isinstance(value, frozenset):
        return ordered(value)
    return list(expect(value, tuple))


def ordered(values: Iterable[Any]) -> list[Any]:
    return sorted(values, key=_rank)


def _rank(value: Any) -> tuple[int, Any]:
    match value:
        case None:
            return 0, 0
        case bool():
            return 1, value
        case Number():
            return 2, value.value
        case str():
            return 3, value
        case tuple():
            return 4, [_rank(item) for item in value]
        case dict():
            return 5, sorted((_rank(key), _rank(item)) for key, item in value.items())
    return 6, sorted(map(_rank, value))


def bound(count: int, most: int = MAX_ITEMS) -> None:
    """Limits the work of a built-in, because the deadline cannot interrupt Python code."""
    if count > most:
        raise UnsupportedOperand("a result this large")


def text_of(content: bytes) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise UnsupportedOperand("bytes that are not UTF-8 text") from None


_STRINGS = json.JSONDecoder(strict=False)
_WORDS = {"null": None, "true": True, "false": False, "set()": frozenset[Any]()}


def read(content: bytes) -> Any:
    """Parses Rego's notation, which is JSON with sets and with keys of any type."""
    items: list[Any] = []
    has_keys, around = False, []
    for token in _TOKEN.findall(text_of(content)):
        if token[0] == '"':
            items.append(_STRINGS.decode(token) if "\\" in token else token[1:-1])
        elif token in ("[", "{"):
            around.append((items, has_keys))
            items, has_keys = [], False
        elif token == ":":
            has_keys = True
        elif token in ("]", "}"):
            value: Any = tuple(items)
            if token == "}" and (has_keys or not items):
                value = Object(zip(items[::2], items[1::2], strict=True))
            elif token == "}":
                value = frozenset(items)
            items, has_keys = around.pop()
            items.append(value)
        else:
            items.append(_WORDS[token] if token in _WORDS else Number(token))
    (whole,) = items
    return whole


def write(value: Any) -> bytes:
    text = notation(value, lambda text: json.dumps(text, ensure_ascii=False))
    bound(len(text), MAX_TEXT_CHARACTERS)
    try:
        return text.encode()
    except UnicodeEncodeError:
        raise UnsupportedOperand("text with an unpaired surrogate") from None


def notation(value: Any, quote: Callable[[str], str], *, sort: bool = False) -> str:
    def written(each: Any) -> str:
        match each:
            case str():
                return quote(each)
            case Number():
                return each.text
            case tuple() | list():
                return f"[{', '.join(map(written, each))}]"
            case dict():
                keys = ordered(each) if sort else each
                return f"{{{', '.join(f'{written(key)}: {written(each[key])}' for key in keys)}}}"
            case frozenset():
                items = ordered(each) if sort else each
                return f"{{{', '.join(map(written, items))}}}" if each else "set()"
        return json.dumps(each)

    return written(value)


def plain(value: Any) -> Any:
    """Converts a value to JSON types as OPA does, so a set becomes a sorted list."""
    match value:
        case Number():
            return json.loads(value.text)
        case tuple() | frozenset():
            return [plain(item) for item in members(value)]
        case dict():
            return {
                key if isinstance(key, str) else json.dumps(plain(key)): plain(item)
                for key, item in value.items()
            }
    return value
