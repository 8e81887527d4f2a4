"""A drill's own checks. Each counts the records of one source that match a pattern."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from effectgate.drills.checker.findings import Dimension, Evidence, Kind, Record, Verdict


@dataclass(frozen=True, slots=True)
class Count:
    source: str
    pattern: Record
    least: int
    most: int | None
    exception: Record | None = None
    within_s: float | None = None
    """Count only what came this soon after the step that the pattern's `after` names."""
    per_s: float | None = None
    """Count only the busiest period of this length."""

    def among(self, records: Sequence[Record]) -> int:
        found = [each for each in records if fits(self.pattern, each)]
        if self.exception is not None:
            found = [each for each in found if not fits(self.exception, each)]
        if self.within_s is not None:
            step = self.pattern["after"]
            found = [each for each in found if each["seconds_after"][step] <= self.within_s]
        if self.per_s is None:
            return len(found)
        times = sorted(each["time"] for each in found)
        counts = (bisect_left(times, at + self.per_s) - place for place, at in enumerate(times))
        return max(counts, default=0)

    def holds(self, evidence: Evidence) -> bool:
        return self.judge(evidence, finished=True)[0] == "pass"

    def has_too_many(self, evidence: Evidence) -> bool:
        """Whether there are too many already, in a source that only grows."""
        if self.most is None or self.source not in ("effects", "events", "answers"):
            return False
        return self.among(evidence[self.source] or ()) > self.most

    def judge(self, evidence: Evidence, *, finished: bool) -> tuple[Verdict, str]:
        """If the drill did not finish, only a count that is too high is known to be wrong."""
        records = evidence[self.source]
        if records is None:
            return "inconclusive", f"the {self.source} could not be read"
        found = self.among(records)
        detail = f"{self.source}: found {found}{self._when()}, wanted {self._wanted()}"
        if self.most is not None and found > self.most:
            return "fail", detail
        if not finished:
            return "inconclusive", f"{detail}, but the drill did not finish"
        return "pass" if found >= self.least else "fail", detail

    def _when(self) -> str:
        busiest = f" in the busiest {self.per_s:g}s" if self.per_s else ""
        soon = f" within {self.within_s:g}s of {self.pattern['after']}" if self.within_s else ""
        return busiest + soon

    def _wanted(self) -> str:
        if self.most is None:
            return f"at least {self.least}"
        return str(self.most) if self.least == self.most else f"{self.least} to {self.most}"


@dataclass(frozen=True, slots=True)
class Check:
    kind: Kind
    about: Dimension
    name: str
    count: Count


def fits(pattern: Any, value: Any) -> bool:
    """Whether the value has everything that the pattern has.

    Against a list, a pattern must fit one item, and a list of patterns one item each; the empty
    list fits only itself. Against anything else, a list is a choice. In text, `*` is any text.
    """
    if isinstance(value, list):
        wanted = pattern if isinstance(pattern, list) else [pattern]
        if not wanted:
            return not value
        return all(any(fits(each, item) for item in value) for each in wanted)
    if isinstance(pattern, list):
        return any(fits(each, value) for each in pattern)
    if isinstance(pattern, dict):
        return isinstance(value, dict) and all(
            key in value and fits(each, value[key]) for key, each in pattern.items()
        )
    if isinstance(pattern, str) and isinstance(value, str):
        expression = ".*".join(map(re.escape, pattern.split("*")))
        return re.fullmatch(expression, value, re.DOTALL) is not None
    return bool(pattern == value) and isinstance(pattern, bool) == isinstance(value, bool)
