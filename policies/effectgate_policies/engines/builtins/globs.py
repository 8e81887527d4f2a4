"""Implements `glob.match` by translating the glob to a regular expression.

OPA's glob library departs from its own documentation for some shapes of pattern and text: it lets
`a**a` match `a`, for one, and counts bytes for `?` in some places. Those shapes are unsupported.
"""

import re
from collections.abc import Callable
from typing import Any

from effectgate_policies.engines.builtins.regexes import expression
from effectgate_policies.engines.builtins.values import expect, on_text
from effectgate_policies.errors import Undefined, UnsupportedOperand

_LITERAL = r"(?:[^*?\[\]{}\\%s]|\\.)+"
_CHOICE = _LITERAL % ","
_PIECE = re.compile(
    rf"(?P<stars>\*\*?(?!\*))|(?P<one>\?)|(?P<text>{_LITERAL % ''})"
    r"|\[(?P<negated>!?+)(?:(?P<low>[^\]\\])-(?P<high>[^\]\\])|(?P<listed>[^\]\\-]+))\]"
    rf"|\{{(?P<choices>{_CHOICE}(?:,{_CHOICE})*)\}}",
    re.DOTALL,
)


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text, flags=re.DOTALL)


def _spelt(text: str) -> str:
    return "".join(f"\\x{{{ord(each):x}}}" for each in text)


def _choices(piece: re.Match[str]) -> list[str]:
    return [_unescaped(each) for each in re.findall(_CHOICE, piece["choices"] or "", re.DOTALL)]


def _pieces(pattern: str) -> list[re.Match[str]]:
    pieces = list(_PIECE.finditer(pattern))
    if sum(len(piece[0]) for piece in pieces) != len(pattern) or re.search("[\0\ufffd]", pattern):
        raise UnsupportedOperand(
            "a malformed pattern, or one with more than plain text in its {...}"
        )
    if any(len(set(_choices(piece))) == 1 for piece in pieces):
        raise UnsupportedOperand("a pattern with one choice in its {...}")
    return pieces


def _translated(piece: re.Match[str], separators: str) -> str:
    within = f"[^{_spelt(separators)}]" if separators else "."
    if piece["stars"]:
        return f"{within}*" if piece[0] == "*" else ".*"
    if piece["one"]:
        return within
    if piece["text"]:
        return _spelt(_unescaped(piece[0]))
    if piece["choices"]:
        return f"(?:{'|'.join(map(_spelt, _choices(piece)))})"
    listed = _spelt(piece["listed"] or "") or f"{_spelt(piece['low'])}-{_spelt(piece['high'])}"
    return f"[{'^' * len(piece['negated'])}{listed}]"


def _separators(delimiters: Any) -> str:
    if delimiters is None:
        return ""
    characters = [expect(each, str) for each in expect(delimiters, tuple)]
    if any(len(each) != 1 for each in characters):
        raise Undefined
    return "".join(characters) or "."


def _match(pattern: Any, delimiters: Any, value: Any) -> bool:
    separators, text = _separators(delimiters), expect(value, str)
    pieces = _pieces(expect(pattern, str))
    if departure := _departure(pieces, separators, text):
        raise UnsupportedOperand(departure)
    translated = "".join(_translated(piece, separators) for piece in pieces)
    return expression(rf"(?s)\A{translated}\z").matches(text)


def _departure(pieces: list[re.Match[str]], separators: str, text: str) -> str | None:
    shape = "".join(
        "*" if each["stars"] else "t" if each["text"] else "?" if each["one"] else each[0][0]
        for each in pieces
    )
    open_ended = "?" in shape or any(each["negated"] for each in pieces)
    if open_ended and not text and len(pieces) == 1:
        return "`?` or [!...] against empty text"
    ascii_pattern = all(each[0].isascii() for each in pieces)
    if not text.isascii() and (open_ended or (set(shape) & set("[{") and not ascii_pattern)):
        return "`?`, [...] or {...} against text that is not ASCII"
    if len(separators) > 1 and re.search(r"\?[*?]|\*[?\[{]", shape):
        return "several delimiters with a wildcard next to `?`, [...] or {...}"
    if shape == "t*t" and (pieces[1][0] == "**" or not separators):
        start, end = _unescaped(pieces[0][0]), _unescaped(pieces[2][0])
        if text.startswith(start) and text.endswith(end) and len(text) < len(start + end):
            return "text in which the pattern's start and end overlap"
    return None


BUILTINS: dict[str, Callable[..., Any]] = {
    "glob.match": _match,
    "glob.quote_meta": on_text(lambda text: re.sub(r"[*?\\\[\]{}]", r"\\\g<0>", text)),
}
