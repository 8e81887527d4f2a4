"""Implements `regex.globs_match`, and `glob.match` by translating the glob to a regular expression.

OPA's glob library departs from its own documentation for some shapes of pattern and text: it lets
`a**a` match `a`, for one, and counts bytes for `?` in some places. Those shapes are unsupported.
"""

import re
import sys
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

from effectgate_policies.engines.builtins.regexes import expression
from effectgate_policies.engines.builtins.values import bound, expect, on_text
from effectgate_policies.errors import Undefined, UnsupportedOperand

_LITERAL = r"(?:[^*?\[\]{}\\%s]|\\.)+"
_CHOICE = _LITERAL % ","
_PIECE = re.compile(
    rf"(?P<stars>\*\*?(?!\*))|(?P<one>\?)|(?P<text>{_LITERAL % ''})"
    r"|\[(?P<negated>!?+)(?:(?P<low>[^\]\\])-(?P<high>[^\]\\])|(?P<listed>[^\]\\-]+))\]"
    rf"|\{{(?P<choices>{_CHOICE}(?:,{_CHOICE})*)\}}",
    re.DOTALL,
)
_MAX_CHARACTERS = 100
_MEMBER = r"([^\]\\-])(?:-([^\]\\-]))?"
_ATOM = re.compile(
    rf"(?:\[(?P<listed>(?:{_MEMBER})+)\]|\\(?P<escaped>.)|(?P<plain>[^\[\]\\*+]))(?P<repeat>[*+]?)",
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


class _Atom(NamedTuple):
    ranges: list[tuple[str, str]]
    repeat: str

    def meets(self, other: "_Atom") -> bool:
        return any(a <= d and c <= b for a, b in self.ranges for c, d in other.ranges)


def _atoms(pattern: str) -> list[_Atom]:
    bound(len(pattern), _MAX_CHARACTERS)
    pieces = list(_ATOM.finditer(pattern))
    atoms: list[_Atom] = []
    for piece in pieces:
        single = piece["escaped"] or piece["plain"]
        listed = [(low, high or low) for low, high in re.findall(_MEMBER, piece["listed"] or "")]
        ranges = [("\0", chr(sys.maxunicode))] if piece["plain"] == "." else [(single, single)]
        atoms.append(_Atom(listed or ranges, piece["repeat"]))
    is_whole = sum(len(piece[0]) for piece in pieces) == len(pattern)
    if not is_whole or any(low > high for atom in atoms for low, high in atom.ranges):
        raise UnsupportedOperand("a malformed pattern, or one with a `\\` in its [...]")
    if any(a.repeat and b.repeat and a.meets(b) for a, b in pairwise(atoms)):
        raise UnsupportedOperand(
            "a pattern in which one character can repeat in two places in a row"
        )
    return atoms


def _overlap(first: str, second: str) -> bool:
    """Tells whether some text matches both patterns.

    OPA walks both at once and wants them to end together. It therefore misses some common texts,
    such as `a` for `ab*` and `a`, and this function does the same.
    """
    sides = _atoms(first), _atoms(second)

    @cache
    def rest_overlaps(side: int, here: int, there: int) -> bool:
        """`side` is the pattern that leads, should both start with a repeat."""
        mine, theirs = sides[side][here:], sides[1 - side][there:]
        if not mine or not theirs:
            return not mine and not theirs
        if not mine[0].repeat and theirs[0].repeat:
            return rest_overlaps(1 - side, there, here)
        if mine[0].repeat != "*" and not mine[0].meets(theirs[0]):
            return False
        if not mine[0].repeat:
            return rest_overlaps(side, here + 1, there + 1)
        if mine[0].repeat == "+" and theirs[0].repeat and rest_overlaps(side, here + 1, there):
            return True
        for at in range(mine[0].repeat == "+", len(theirs)):
            if mine[1:] and mine[1].meets(theirs[at]) and rest_overlaps(side, here + 1, there + at):
                return True
            if not mine[0].meets(theirs[at]):
                return False
        return not mine[1:]

    return rest_overlaps(0, 0, 0)


BUILTINS: dict[str, Callable[..., Any]] = {
    "glob.match": _match,
    "glob.quote_meta": on_text(lambda text: re.sub(r"[*?\\\[\]{}]", r"\\\g<0>", text)),
    "regex.globs_match": on_text(_overlap),
}
