"""Whether an admitted operation may send now: its tool, its proposer and its approvers as they are.

Nothing decided earlier counts here. The journal then checks, in the transaction that commits the
attempt, what only it can know: halts, withdrawals, limits and the lease.
"""

from dataclasses import dataclass

from effectgate.engine.decisions import decide
from effectgate.engine.policy_input import first_phase, policy_input
from effectgate.identity import Principal
from effectgate.payloads.manifests import principal_of
from effectgate.runtime.setup import Setup
from effectgate_adapters import ToolsUnavailable
from effectgate_journal.model import events
from effectgate_journal.model.encryption import DataKey
from effectgate_journal.model.operation import Actor, Moment, Operation, Reason
from effectgate_policies import Phase, PolicyUnavailable

OUTAGES = frozenset({"policy_unavailable", "target_unavailable"})
"""Causes of a block that pass with nobody's help."""


@dataclass(frozen=True, slots=True)
class Allowed:
    approvals_required: int
    approvers: frozenset[str]


@dataclass(frozen=True, slots=True)
class Barred:
    reasons: tuple[Reason, ...]
    is_denial: bool
    """False where no answer could be had, so that the operation only waits."""


async def current_authority(
    setup: Setup, operation: Operation, now: Moment, key: DataKey, notes: list[events.Note]
) -> Allowed | Barred:
    tool = setup.config.tools.get(operation.tool)
    if tool is None or tool.plan.revision != operation.revision:
        change = "changed" if tool else "been removed"
        return _denial(
            "manifest_mismatch", f"tool {operation.tool} has {change} since the proposal"
        )
    proposer = _as_configured(setup, operation.proposer, operation)
    if proposer is None:
        return _denial("proposer_unknown", f"{operation.proposer.subject} is no longer a principal")
    if proposer.expires_ms is not None and now.ms >= proposer.expires_ms:
        renewal = "it goes on once they read, resume or repeat it with a current one"
        return _pause("credential_expired", f"the token of {proposer.subject} expired; {renewal}")
    try:
        if drift := await setup.drift.fault(tool.name):
            return _denial("manifest_mismatch", drift)
    except ToolsUnavailable as error:
        return _pause("target_unavailable", f"the tool cannot be compared with its lock: {error}")
    try:
        return await _ask(setup, operation, proposer, now, key, notes)
    except PolicyUnavailable as error:
        return _pause("policy_unavailable", str(error))


async def _ask(
    setup: Setup,
    operation: Operation,
    proposer: Principal,
    now: Moment,
    key: DataKey,
    notes: list[events.Note],
) -> Allowed | Barred:
    approvers = []
    for approval in operation.valid_approvals(now):
        if approver := _as_configured(setup, approval.approver, operation):
            asked = policy_input("approve", approver, operation, now.ms, key)
            if (await decide(setup, asked, notes)).allow:
                approvers.append(approver)
    phase: Phase = "read" if operation.kind == "read" else "dispatch"
    decision = await decide(
        setup, policy_input(phase, proposer, operation, now.ms, key, approvers), notes
    )
    if not decision.allow:
        return Barred(decision.reasons, is_denial=True)
    required = decision.approvals_required
    if setup.policy.custom and required < operation.approvals_required:
        # A rule that asks for approvals only at `propose` has not changed its mind.
        asked = policy_input(first_phase(operation), proposer, operation, now.ms, key, approvers)
        first = await decide(setup, asked, notes)
        required = max(required, (first if first.allow else operation).approvals_required)
    return Allowed(required, frozenset(each.subject for each in approvers))


def _as_configured(setup: Setup, actor: Actor, operation: Operation) -> Principal | None:
    principal = setup.config.directory.current(principal_of(actor))
    if principal is None or principal.subject != actor.subject:
        return None
    return principal if principal.tenant in (operation.tenant, "*") else None


def _denial(code: str, message: str) -> Barred:
    return Barred((Reason(code, message),), is_denial=True)


def _pause(code: str, message: str) -> Barred:
    return Barred((Reason(code, message),), is_denial=False)
