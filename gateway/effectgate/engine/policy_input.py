"""Building the input that the policy is given about an operation."""

from collections.abc import Mapping, Sequence

from effectgate.config import Config, Tool
from effectgate.engine.pre_reads import bounded
from effectgate.identity import Principal
from effectgate.payloads.manifests import draft_operation, true_manifest
from effectgate_journal.model.encryption import DataKey
from effectgate_journal.model.operation import Json, Operation
from effectgate_policies import Phase, PolicyInput, moment
from effectgate_policies.policy_input import (
    PHASES_WITH_PRE_READS,
    AttemptFacts,
    EarlierFacts,
    PrincipalFacts,
    ScopeFacts,
)


def first_phase(operation: Operation) -> Phase:
    return "read" if operation.kind == "read" else "propose"


def policy_input(
    phase: Phase,
    principal: Principal,
    operation: Operation,
    now_ms: int,
    key: DataKey | None,
    approvers: Sequence[Principal] = (),
    *,
    scope: ScopeFacts | None = None,
    earlier: list[EarlierFacts] | None = None,
) -> PolicyInput:
    step = operation.open_step
    attempt: AttemptFacts | None = None
    if phase == "dispatch" and step:
        attempt = {"step": step.name, "number": 1 + sum(not a.withheld for a in step.attempts)}
    digest, task_id, kind = operation.manifest_digest, operation.task_id, operation.task_kind
    asked: PolicyInput = {
        "phase": phase,
        "principal": _principal(principal),
        "manifest": true_manifest(operation, key),
        "manifest_digest": digest,
        "tool": {"kind": operation.kind, "service": operation.service, "cost": operation.cost},
        "operation": {
            "id": operation.id,
            "proposer": operation.proposer.subject,
            "state": operation.state.value if operation.number else None,
            "repeat_of": operation.repeat_of,
            "compensates": operation.compensates,
        },
        "approvals": [
            {"subject": each.subject, "roles": sorted(each.roles), "manifest_digest": digest}
            for each in approvers
        ],
        "task": {"id": task_id, "kind": kind} if task_id and kind else None,
        "attempt": attempt,
        "time": moment(now_ms),
    }
    if scope:
        asked["scope"] = scope
    if earlier is not None:
        asked["earlier"] = earlier
    return asked


def listing_input(principal: Principal, tool: Tool, now_ms: int) -> PolicyInput:
    """Whether to show this caller the tool at all."""
    return {
        "phase": "list",
        "principal": _principal(principal),
        "manifest": {
            "tenant": principal.tenant,
            "tool": tool.name,
            "tool_revision": tool.plan.revision,
            "arguments": {},
            "resource": None,
            "evidence_revision": None,
        },
        "manifest_digest": "",
        "tool": {"kind": tool.plan.kind, "service": tool.plan.service, "cost": 0},
        "operation": None,
        "approvals": [],
        "task": None,
        "attempt": None,
        "time": moment(now_ms),
    }


def sample_input(
    config: Config,
    principal: Principal,
    tool_name: str,
    arguments: Json,
    *,
    phase: Phase | None = None,
    now_ms: int,
    scope: ScopeFacts | None = None,
    earlier: list[EarlierFacts] | None = None,
    before: Mapping[str, Json] | None = None,
) -> PolicyInput:
    """About a call that nobody has made. Raises `InvalidArguments`.

    With `before`, the phase is by default the one in which its send is decided.
    """
    tool = config.tools[tool_name]
    if phase == "list":
        return listing_input(principal, tool, now_ms)
    draft = draft_operation("trial", tool, arguments, principal, principal.tenant)
    is_send = before is not None and draft.kind == "mutation"
    phase = phase or ("dispatch" if is_send else first_phase(draft))
    asked = policy_input(phase, principal, draft, now_ms, None, scope=scope, earlier=earlier)
    if before is not None and phase in PHASES_WITH_PRE_READS:
        asked["before"] = bounded(before)
    elif tool.plan.before:
        asked["before_pending"] = True
    return asked


def _principal(principal: Principal) -> PrincipalFacts:
    return {
        "subject": principal.subject,
        "tenant": principal.tenant,
        "roles": sorted(principal.roles),
        "issuer": principal.issuer,
        "claims": dict(principal.claims),
    }
