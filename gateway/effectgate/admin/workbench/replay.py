"""Gives the journal's recorded inputs to a candidate policy, and lists the changed decisions."""

from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise

from effectgate.admin import archive
from effectgate.admin.workbench.bench import Bench, WorkbenchError, verdict
from effectgate.config import Config
from effectgate.config.loading import load_for_journal
from effectgate.engine.decisions import Recorded, recorded_decisions
from effectgate_journal.storage.key_files import read_data_key
from effectgate_policies import Policy, PolicyUnavailable, Reason, moment
from effectgate_policies.policy_input import AttemptFacts

FAULT = "no decision"

_FAULTS_IN_A_ROW = 20


@dataclass(frozen=True, slots=True)
class Flip:
    """A decision that would change. It holds no arguments, so it is safe to share."""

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
    config = load_for_journal(bench.config.path)
    url, data_key = config.journal.url, archive.keys(config).data_key
    key = read_data_key(data_key.file) if data_key.needed else None
    reading = {name for name, tool in bench.config.tools.items() if tool.plan.before}
    for recorded, following in pairwise(chain(recorded_decisions(url, key, reading), [None])):
        if recorded is None or recorded.at_ms < since_ms:
            continue
        outcome.decisions += 1
        flip = await _flip(bench.policy, recorded)
        if flip is None and (implied := _implied_dispatch(bench.config, recorded, following)):
            flip = await _flip(bench.policy, implied)
        faults = faults + 1 if flip and flip.now == FAULT else 0
        if flip is None:
            continue
        if faults == _FAULTS_IN_A_ROW:
            cause = flip.reasons[0].message
            raise WorkbenchError(f"the replay stopped after {faults} faults in a row: {cause}")
        outcome.changes[flip.tool, flip.was, flip.now] += 1
        if len(outcome.flips) < limit:
            outcome.flips.append(flip)
    if not outcome.decisions:
        raise WorkbenchError("the journal has no decisions in this period, so nothing was compared")
    return outcome


def _implied_dispatch(
    config: Config, recorded: Recorded, following: Recorded | None
) -> Recorded | None:
    """The `dispatch` that an allowed proposal stood for, if none was asked.

    The built-in pack answers the two alike, so the gateway asks it once. A candidate may not.
    """
    asked = recorded.policy_input
    tool = config.tools.get(asked["manifest"]["tool"])
    if not tool or asked["phase"] != "propose" or not recorded.allow or recorded.approvals_required:
        return None
    same_operation = following and following.operation_id == recorded.operation_id
    if following and same_operation and following.policy_input["phase"] == "dispatch":
        return None
    first: AttemptFacts = {"step": tool.plan.steps[0].name, "number": 1}
    return replace(recorded, policy_input={**asked, "phase": "dispatch", "attempt": first})


async def _flip(policy: Policy, recorded: Recorded) -> Flip | None:
    asked = recorded.policy_input
    try:
        decision = await policy.decide(asked)
        now, reasons = verdict(decision.allow, decision.approvals_required), decision.reasons
    except PolicyUnavailable as error:
        now, reasons = FAULT, (Reason("policy_unavailable", str(error)),)
    was = verdict(recorded.allow, recorded.approvals_required)
    if now == was:
        return None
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
