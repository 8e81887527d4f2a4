"""Decides a made-up call as a gateway would, alone or as one step of a sequence.

A call alone is put to the policy in one phase. A step goes through all that a real call does: the
proposal, the service's limits, its pre-reads and the send. Later steps then see what it left.
"""

from dataclasses import replace
from typing import Any, Literal, Self

from pydantic import model_validator

from effectgate.admin.workbench.bench import Bench, WorkbenchError, pre_reads_wanted
from effectgate.admin.workbench.calls import Call, Caller, unix_ms
from effectgate.admin.workbench.checks import exceeded_limit, unmet_requirement
from effectgate.admin.workbench.scene import Scene, Trial
from effectgate.config.schema.section import Count, PositiveDuration, Section, Text
from effectgate_journal.model.operation import Operation
from effectgate_journal.model.states import NOTHING_APPLIED, State
from effectgate_policies import Decision, PolicyInput, Reason

_STATES = {
    "succeeded": State.OUTCOME_VERIFIED,
    "compensated": State.OUTCOME_VERIFIED,
    "failed": State.VALIDATION_FAILED,
    "unknown": State.OUTCOME_UNKNOWN,
    "not_applied": State.FAILED,
}


class Case(Call):
    name: Text | None = None
    expect: Literal["allow", "deny"]
    approvals: Count = 0
    reason: Text | None = None

    @model_validator(mode="after")
    def _can_hold(self) -> Self:
        if self.expect == "deny" and self.approvals:
            raise ValueError("a denial takes no approvals; write `expect: allow` with them")
        return self


class Step(Case):
    expect: Literal["allow", "deny"] = "allow"
    outcome: Literal["succeeded", "failed", "unknown", "not_applied", "compensated"] | None = None
    response: dict[str, Any] | None = None

    @model_validator(mode="after")
    def _can_be_sent(self) -> Self:
        if (self.outcome or self.response is not None) and (self.expect == "deny" or self.phase):
            raise ValueError(
                "a step that is denied or has a `phase` is not sent, "
                "so it has no `outcome` or `response`"
            )
        status = (self.response or {}).get("status")
        if isinstance(status, int) and status >= 400 and not self.has_no_good_answer:
            raise ValueError("this response is an error; give the outcome not_applied or unknown")
        return self

    @property
    def has_no_good_answer(self) -> bool:
        return self.outcome in ("not_applied", "unknown")


class Wait(Section):
    wait: PositiveDuration


class Clear(Caller):
    clear: Literal["scope"]


async def decide_alone(bench: Bench, scene: Scene, call: Call) -> tuple[Decision, PolicyInput]:
    """Raises `WorkbenchError`, `PolicyUnavailable`."""
    trial = scene.begin(call)
    asked = scene.input_of(trial, call.phase, call.before)
    if asked["phase"] != "approve" and (unmet := _unmet(scene, trial)):
        return _denial(bench, unmet), asked
    return await bench.policy.decide(asked), asked


async def take(bench: Bench, scene: Scene, step: Step) -> Decision:
    """Raises `WorkbenchError`, `PolicyUnavailable`."""
    if step.at:
        if unix_ms(step.at) < scene.now.ms:
            raise WorkbenchError("`at` is before the previous step, or the case's own `at`")
        scene.wait(unix_ms(step.at) - scene.now.ms)
    if step.phase:
        return (await decide_alone(bench, scene, step))[0]
    trial = scene.begin(step)
    draft = trial.draft
    assert draft is not None
    proposal = await bench.policy.decide(scene.input_of(trial, None, None))
    if not proposal.allow:
        return proposal
    _require_new_effect(scene, draft)
    if exceeded := exceeded_limit(bench.config, draft, scene.operations, scene.now.ms):
        return _denial(bench, exceeded)
    decision = await _decide_send(bench, scene, trial, proposal)
    if not decision.allow:
        return decision
    if decision.approvals_required and not step.outcome and step.response is None:
        scene.record(draft, State.AWAITING_APPROVAL)
        return decision
    state = _STATES[step.outcome or "succeeded"]
    if state is State.OUTCOME_VERIFIED and trial.tool.plan.validation is None:
        state = State.ANSWERED if draft.kind == "read" else State.CLOSED_UNVERIFIED
    scene.record(draft, state, is_compensated=step.outcome == "compensated")
    scene.answer(trial.tool, draft, None if step.has_no_good_answer else step.response)
    return decision


async def _decide_send(bench: Bench, scene: Scene, trial: Trial, proposal: Decision) -> Decision:
    call, tool = trial.call, trial.tool
    wanted = pre_reads_wanted(bench.policy, tool)
    if call.before is None and wanted and bench.policy.pre_reads_used:
        names = ", ".join(sorted(wanted))
        raise WorkbenchError(f"the policy reads the pre-read {names}; give it under `before`")
    if unmet := _unmet(scene, trial):
        return _denial(bench, unmet)
    if not bench.policy.custom:
        return proposal
    is_read = tool.plan.kind == "read"
    send = await bench.policy.decide(
        scene.input_of(trial, "read" if is_read else "dispatch", call.before)
    )
    if send.allow and send.approvals_required < proposal.approvals_required:
        return replace(proposal, revision=send.revision)
    return send


def _unmet(scene: Scene, trial: Trial) -> Reason | None:
    if trial.draft is None or trial.call.before is None:
        return None
    return unmet_requirement(trial.tool, trial.draft, trial.call.before, scene.now.ms)


def _denial(bench: Bench, reason: Reason) -> Decision:
    return Decision(False, 0, (reason,), bench.policy.revision)


def _require_new_effect(scene: Scene, draft: Operation) -> None:
    """A gateway would answer with the earlier operation, and count nothing against a limit."""
    effect = draft.tenant, draft.tool, draft.effect_key
    for each in scene.operations if draft.effect_key else ():
        stands = each.state not in NOTHING_APPLIED and not each.compensated_by
        if stands and (each.tenant, each.tool, each.effect_key) == effect:
            raise WorkbenchError(
                "an earlier step has the same effect key, so this would not be a new call; "
                "change its arguments"
            )
