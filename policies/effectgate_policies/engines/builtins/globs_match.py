"""Implements `regex.globs_match`, which tells whether some text matches both of two patterns.

OPA walks both patterns at once and wants them to end together. It therefore misses some common
texts, such as `a` for `ab*` and `a`, and this module does the same.
"""

import re
import sys
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

from effectgate_policies.engines.builtins.values import bound, on_text
from effectgate_policies.errors import UnsupportedOperand

_MAX_CHARACTERS = 100
_MEMBER = r"([^\]\\-])(?:-([^\]\\-]))?"
_ATOM = re.compile(
    rf"(?:\[(?P<listed>(?:{_MEMBER})+)\]|\\(?P<escaped>.)|(?P<plain>[^\[\]\\*+]))(?P<repeat>[*+]?)",
    re.DOTALL,
)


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


BUILTINS: dict[str, Callable[..., Any]] = {"regex.globs_match": on_text(_overlap)}
