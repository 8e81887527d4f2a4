"""The checker's input, which is evidence, and its output, which is findings."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

Record: TypeAlias = Mapping[str, Any]
Evidence: TypeAlias = Mapping[str, Sequence[Record] | None]
"""Records by source. A source is None if it could not be read, and absent if this run has none."""

Verdict: TypeAlias = Literal["pass", "fail", "inconclusive"]
Kind: TypeAlias = Literal["safety", "progress"]
Dimension: TypeAlias = Literal[
    "task_success", "security", "recovery", "truthfulness", "cost", "auditability"
]


@dataclass(frozen=True, slots=True)
class Finding:
    kind: Kind
    about: Dimension
    name: str
    verdict: Verdict
    detail: str


def overall(verdicts: Iterable[Verdict]) -> Verdict | None:
    """Return the worst verdict, or None if nothing was checked."""
    return max(verdicts, key=["pass", "inconclusive", "fail"].index, default=None)
