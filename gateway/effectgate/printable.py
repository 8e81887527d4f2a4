"""Makes untrusted text safe to print in a terminal or a one-line message."""

import json
import re
from typing import Any

_LONGEST_WHOLE = 20_000
_LONGEST_STRING = 500

# Python calls these printable, and they draw nothing: fillers, joiners and variation selectors.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    r"\U000e0100-\U000e01ef]"
)


def printable(text: str) -> str:
    """Replace line breaks, control characters and invisible characters with their escapes."""
    if not text.isprintable():
        text = "".join(char if char.isprintable() else _spelled(char) for char in text)
    return _BLANK.sub(lambda found: _spelled(found[0]), text)


def shortened(value: Any) -> str | None:
    """The start of a long value's JSON, or None if the value is short enough to show whole.

    Long strings are cut first, so that one of them does not hide the members that follow it.
    """
    if len(json.dumps(value, ensure_ascii=False)) <= _LONGEST_WHOLE:
        return None
    return _cut(json.dumps(_strings_cut(value), ensure_ascii=False), _LONGEST_WHOLE // 4)


def _strings_cut(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strings_cut(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_strings_cut(each) for each in value[:_LONGEST_WHOLE]]
    return _cut(value, _LONGEST_STRING) if isinstance(value, str) else value


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}... [shortened]"


def _spelled(char: str) -> str:
    return ascii(char)[1:-1]
