"""Gives the journal's recorded inputs to a candidate policy, and lists the changed decisions."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise

from effectgate.admin.workbench.bench import NO_DECISION, Bench, WorkbenchError, verdict
from effectgate.admin.workbench.past import PastDecision, journal_of, past_decisions
from effectgate.config import Config
from effectgate.payloads.redaction import redaction
from effectgate_journal.model.encryption import DataKey
from effectgate_policies import Policy, PolicyInput, PolicyUnavailable, Reason, moment
from effectgate_policies.policy_input import AttemptFacts

UNKNOWN = "cannot know"

_FAULTS_IN_A_ROW = 20


@dataclass(frozen=True, slots=True)
class Flip:
    """A decision that would change, or might. It holds no arguments, so it is safe to share."""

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
    outcome, faults, config = Replay(), 0, bench.config
    url, key = journal_of(config)
    decisions = past_decisions(config, bench.policy, url, key, since_ms)
    for past, following in pairwise(chain(decisions, [None])):
        assert past is not None
        outcome.decisions += 1
        flip = await _flip(bench, past, key)
        if flip is None and (implied := _implied_dispatch(config, past, following)):
            flip = await _flip(bench, implied, key)
        faults = faults + 1 if flip and flip.now == NO_DECISION else 0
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
    config: Config, past: PastDecision, following: PastDecision | None
) -> PastDecision | None:
    """The `dispatch` that an allowed proposal stood for, if none was asked.

    The built-in pack answers the two alike, so the gateway asks it once. A candidate may not.
    """
    recorded, after = past.recorded, following and following.recorded
    asked = recorded.policy_input
    tool = config.tools.get(asked["manifest"]["tool"])
    if not tool or asked["phase"] != "propose" or not recorded.allow or recorded.approvals_required:
        return None
    same_operation = after and after.operation_id == recorded.operation_id
    if after and same_operation and after.policy_input["phase"] == "dispatch":
        return None
    first: AttemptFacts = {"step": tool.plan.steps[0].name, "number": 1}

    def at_dispatch(proposal: PolicyInput) -> PolicyInput:
        return {**proposal, "phase": "dispatch", "attempt": first}

    doubts = (replace(e, otherwise=e.otherwise and at_dispatch(e.otherwise)) for e in past.doubts)
    return PastDecision(replace(recorded, policy_input=at_dispatch(asked)), tuple(doubts))


async def _answer(policy: Policy, past: PastDecision) -> tuple[str, Sequence[Reason]]:
    """Raises `PolicyUnavailable`."""
    decision = await policy.decide(past.recorded.policy_input)
    answer = verdict(decision.allow, decision.approvals_required)
    open_questions = []
    for doubt in past.doubts:
        if doubt.otherwise:
            other = await policy.decide(doubt.otherwise)
            matters = verdict(other.allow, other.approvals_required) != answer
        else:
            matters = answer != verdict(True, 0) if doubt.could_ease else decision.allow
        if matters:
            open_questions.append(Reason("not_recorded", doubt.why))
    return (UNKNOWN, open_questions) if open_questions else (answer, decision.reasons)


async def _flip(bench: Bench, past: PastDecision, key: DataKey | None) -> Flip | None:
    recorded = past.recorded
    asked = recorded.policy_input
    try:
        now, reasons = await _answer(bench.policy, past)
    except PolicyUnavailable as error:
        now, reasons = NO_DECISION, (Reason("policy_unavailable", str(error)),)
    was = verdict(recorded.allow, recorded.approvals_required)
    if now == was:
        return None
    hide = redaction(bench.config, recorded.operation, key)[1]
    return Flip(
        operation_id=recorded.operation_id,
        at=moment(recorded.at_ms)["rfc3339"],
        phase=asked["phase"],
        tenant=asked["manifest"]["tenant"],
        subject=asked["principal"]["subject"],
        tool=asked["manifest"]["tool"],
        was=was,
        now=now,
        reasons=tuple(replace(each, message=hide(each.message)) for each in reasons),
    )
