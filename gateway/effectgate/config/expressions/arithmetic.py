"""Adds arithmetic between an integer and a double, which CEL does not have.

JSON has one kind of number, so `args.usd` is an integer for 20 and a double for 19.99. The library
takes no further overloads for its operators. So an expression that fails as it is written is tried
again with each operator spelt out to convert such a pair, and one that works is never affected.
Such a pair is worked out in decimal, so that `int(19.99 * 100)` does not lose a cent.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

from effectgate.config.expressions.syntax import TOKEN

_TOKEN = re.compile(
    rf"0[xX]\w+ | \d*\.?\d+(?:[eE][-+]?\d+)?[uU]? | \.\? | [=!<>]= | && | \|\| | {TOKEN.pattern}",
    TOKEN.flags,
)
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_LOOSER = {",", "?", ":", "||", "&&", "==", "!=", "<", "<=", ">", ">=", "in"}
_LEVELS = (("+", "-"), ("*", "/", "%"))
_BEFORE_A_SIGN = {"!", *_LEVELS[0], *_LEVELS[1]}


def is_only_mixing(message: str) -> bool:
    """Whether all that the compiler objects to is such a pair."""
    mixing = re.findall(r"'_\S+_' applied to '\((?:bool, )?(?:int, double|double, int)\)'", message)
    return 0 < len(mixing) == len(re.findall(r"<input>:\d+:", message))


def mixing_source(source: str) -> str | None:
    """The source of a valid expression, respelt. None if it has no arithmetic."""
    tokens = [each[0] for each in _TOKEN.finditer(source) if not each["blank"]]
    return _group(iter(tokens)) if {*tokens} & {*"+-*/"} else None


def _group(tokens: Iterator[str]) -> str:
    """Up to the bracket that closes it. Operators that bind more loosely split it into sums."""
    written: list[str] = []
    run: list[str] = []
    for token in tokens:
        if token in _CLOSING:
            run.append(f"{token}{_group(tokens)}{_CLOSING[token]}")
        elif token in _CLOSING.values():
            break
        elif token in _LOOSER:
            written += [_operations(run, 0), token]
            run = []
        else:
            run.append(token)
    return " ".join([*written, _operations(run, 0)])


def _operations(run: list[str], level: int) -> str:
    if level == len(_LEVELS):
        return " ".join(run)
    places = [
        index
        for index in range(1, len(run))
        if run[index] in _LEVELS[level] and run[index - 1] not in _BEFORE_A_SIGN
    ]
    if not places:
        return _operations(run, level + 1)
    if level:  # one step at a time, since two integers divide as integers
        left, right = _operations(run[: places[-1]], level), " ".join(run[places[-1] + 1 :])
        operator = run[places[-1]]
        return f"{left} % {right}" if operator == "%" else _chain([left, right], [operator])
    bounds = pairwise([-1, *places, len(run)])
    terms = [_operations(run[start + 1 : end], level + 1) for start, end in bounds]
    return _chain(terms, [run[index] for index in places])


def _chain(operands: list[str], operators: list[str]) -> str:
    """In doubles if all are numbers and one is a double. Each operand is evaluated once."""

    def joined(spelling: str, between: list[str]) -> str:
        steps = enumerate(["", *between])
        return "".join(f"{before} {spelling.format(f'_p[{index}]')} " for index, before in steps)

    gaps, exact = len(operators), "double(_p[0])"
    for index, operator in enumerate(operators, 1):
        exact = f"_in_decimal({exact}, '{operator}', double(_p[{index}]))"
    # The bare name of a type would be taken for a variable.
    numbers = joined("type({}) in [type(0), type(0.0)]", ["&&"] * gaps)
    return (
        f"cel.bind(_p, [{', '.join(operands)}, dyn(0)], "
        f"type(0.0) in [{joined('type({})', [','] * gaps)}] && {numbers}"
        f"? dyn({exact}) : dyn({joined('{}', operators)}))"
    )
