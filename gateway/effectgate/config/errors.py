"""The errors of a configuration, both at load and later, when its expressions are evaluated.

None of these errors quotes a secret, an argument or a reply, so their text is safe to log.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import TypeAlias
from unicodedata import normalize

from effectgate.errors import EffectgateError
from effectgate.printable import printable

Location: TypeAlias = tuple[str | int, ...]
"""The keys and list positions that lead to a value."""

_LONGEST_NAME = 80


@dataclass(frozen=True, order=True)
class Problem:
    path: Path
    line: int
    cause: str

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {printable(self.cause)}"


class ConfigError(EffectgateError):
    """A file cannot be used. Its text is every problem, one a line."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(sorted(set(problems)))
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class ExpressionError(EffectgateError):
    """An expression or template failed, or an adapter refused the call that it rendered."""


class OverLimit(ExpressionError):
    """An expression was stopped at a limit, so it might have had any value."""


class InvalidArguments(EffectgateError):
    """A caller's arguments do not fit the tool."""


def dotted(location: Iterable[str | int]) -> str:
    """Write a location as `tools.refund.steps[0]`."""
    parts = (
        f"[{part}]" if isinstance(part, int) else f".{printable(part[:_LONGEST_NAME])}"
        for part in location
    )
    return "".join(parts).removeprefix(".")


def nearest(name: object, known: Iterable[str]) -> str | None:
    names = {candidate.lower(): candidate for candidate in sorted(known)}
    near = get_close_matches(str(name)[:_LONGEST_NAME].lower(), names, n=1)
    return names[near[0]] if near else None


def suggestion(name: object, known: Collection[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or all of a few."""
    if near := nearest(name, known):
        if near != name and normalize("NFC", near) == normalize("NFC", str(name)):
            return f" (did you mean `{near}`? Its accents are encoded in another way)"
        return f" (did you mean `{near}`?)"
    return f" (known: {', '.join(sorted(known))})" if 0 < len(known) <= 12 else ""
