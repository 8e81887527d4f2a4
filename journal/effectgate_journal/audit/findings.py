"""What a check found."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

Kind: TypeAlias = Literal["edited", "removed", "reordered", "truncated", "signature", "state"]

_MOST_PROBLEMS = 100


@dataclass(frozen=True, slots=True)
class Problem:
    kind: Kind
    where: str
    message: str


@dataclass(slots=True)
class Findings:
    events: int = 0
    pruned: int = 0
    redacted: int = 0
    restores: int = 0
    """Each may have lost events, which no check can detect."""
    last_seq: int = 0
    last_hash: str = ""
    signed_through: int = 0
    """The last event that a trusted key vouches for."""
    lost_data_keys: int = 0
    problem_count: int = 0
    problems: list[Problem] = field(default_factory=list)
    """The first of them."""

    def add(self, kind: Kind, where: str, message: str) -> None:
        self.problem_count += 1
        if len(self.problems) < _MOST_PROBLEMS:
            self.problems.append(Problem(kind, where, message))
