"""Puts the journal's recorded questions to a candidate policy, and tells which answers change."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise

from effectgate.config import Config
from effectgate.config.yaml_file import read_yaml
from effectgate.engine.decisions import Recorded, recorded_decisions
from effectgate.workbench.bench import Bench, WorkbenchError, verdict
from effectgate_policies import PolicyUnavailable, Reason, moment
from effectgate_policies.question import AttemptFacts

FAULT = "no decision"

_FAULTS_IN_A_ROW = 20


@dataclass(frozen=True, slots=True)
class Flip:
    """It holds no arguments, so that it is safe to paste into a review."""

    operation_id: str
    at: str
    phase: str
    tenant: str
    subject: str
    tool: str
    was: str
    now: str
    reasons: tuple[Reason, ...]


@dataclass(slots=True)
class Replay:
    """`changes` counts every flip by tool, old and new answer; `flips` holds the first few."""

    decisions: int = 0
    changes: Counter[tuple[str, str, str]] = field(default_factory=Counter)
    flips: list[Flip] = field(default_factory=list)


async def replay(bench: Bench, *, since_ms: int, limit: int) -> Replay:
    """Raises `JournalError`, `WorkbenchError`."""
    outcome, faults = Replay(), 0
    for recorded in _with_implied(recorded_decisions(_journal_url(bench.config)), bench.config):
        if recorded.at_ms < since_ms:
            continue
        outcome.decisions += 1
        try:
            decision = await bench.policy.decide(recorded.question)
        except PolicyUnavailable as error:
            now, reasons, faults = FAULT, _fault(error), faults + 1
            if faults == _FAULTS_IN_A_ROW:
                raise WorkbenchError(f"stopped after {faults} faults in a row: {error}") from None
        else:
            now = verdict(decision.allow, decision.approvals_required)
            reasons, faults = decision.reasons, 0
        was = verdict(recorded.allow, recorded.approvals_required)
        if now != was:
            outcome.changes[recorded.question["manifest"]["tool"], was, now] += 1
            if len(outcome.flips) < limit:
                outcome.flips.append(_flip(recorded, was, now, reasons))
    if not outcome.decisions:
        raise WorkbenchError("the journal has no decisions in this period, so nothing was compared")
    return outcome


def _with_implied(decisions: Iterable[Recorded], config: Config) -> Iterator[Recorded]:
    """Adds the `dispatch` that an allowed proposal stood for, where none was asked.

    The built-in pack answers the two alike, so the gateway asks it once. A candidate may not.
    """
    for recorded, following in pairwise(chain(decisions, [None])):
        if recorded is None:
            break
        yield recorded
        asked = recorded.question
        if asked["phase"] != "propose" or not recorded.allow or recorded.approvals_required:
            continue
        next_up = following and (following.operation_id, following.question["phase"])
        tool = config.tools.get(asked["manifest"]["tool"])
        if tool and next_up != (recorded.operation_id, "dispatch"):
            first: AttemptFacts = {"step": tool.plan.steps[0].name, "number": 1}
            yield replace(recorded, question={**asked, "phase": "dispatch", "attempt": first})


def _fault(error: PolicyUnavailable) -> tuple[Reason, ...]:
    return (Reason("policy_unavailable", str(error)),)


def _flip(recorded: Recorded, was: str, now: str, reasons: tuple[Reason, ...]) -> Flip:
    asked = recorded.question
    return Flip(
        operation_id=recorded.operation_id,
        at=moment(recorded.at_ms)["rfc3339"],
        phase=asked["phase"],
        tenant=asked["manifest"]["tenant"],
        subject=asked["principal"]["subject"],
        tool=asked["manifest"]["tool"],
        was=was,
        now=now,
        reasons=reasons,
    )


def _journal_url(config: Config) -> str:
    # Loaded without secrets, a URL whose variable is unset reads as the default file.
    written = read_yaml(config.path).written(("journal", "url")) or ""
    for name in re.findall(r"\$\{\s*env\.(\w+)\s*\}", written):
        if name not in os.environ:
            raise WorkbenchError(f"journal.url uses the variable {name}, which is not set")
    return config.journal.url
