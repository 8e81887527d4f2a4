"""Measures the depth and size of a JSON text, without the cost of parsing it."""

import json
from itertools import accumulate

MOST_VALUES = 1_000_000
"""The highest that `input_limits.values` can be."""

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_NOT_A_START = bytes(set(range(256)) - set(b'",[{'))
_FEW_VALUES = 100
_DEPTH_STEP = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}


def count_values(raw: bytes, most: int) -> int:
    """Count list items and object members. The count is exact between 100 and `most`."""
    if (at_most := sum(map(raw.count, b",[{"))) <= min(most, _FEW_VALUES):
        return at_most
    text = _unescaped(raw).translate(None, b" \t\r\n")
    if text.count(b'"') > 4 * most or len(_outside_strings(text, _NOT_STRUCTURE)) > 2 * most + 2:
        return most + 1
    return len(_outside_strings(text.replace(b"[]", b"").replace(b"{}", b""), _NOT_A_START))


def is_deeper_than(raw: bytes, nesting: int) -> bool:
    brackets = _outside_strings(_unescaped(raw), _NOT_STRUCTURE)
    return any(map(nesting.__lt__, accumulate(map(_DEPTH_STEP.__getitem__, brackets))))


def _unescaped(raw: bytes) -> bytes:
    """Remove escaped quotes, so that each quote that is left starts or ends a string."""
    return raw.replace(b"\\\\", b"").replace(b'\\"', b"")


def _outside_strings(unescaped: bytes, ignored: bytes) -> bytes:
    return b"".join(unescaped.translate(None, ignored).split(b'"')[::2])


def utf8_json(value: object) -> bytes:
    """Encode a value without `\\u` escapes, which would make most text two or three times as large.

    NaN and lone surrogates are kept, so that the receiver can refuse them by name.
    """
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")
