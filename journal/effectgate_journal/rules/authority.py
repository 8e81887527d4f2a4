"""Stage 3: do the configuration and the policy allow this attempt now?

`authorize` runs before every attempt, the first included. No earlier decision counts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeVar

from effectgate_journal.errors import JournalError
from effectgate_journal.model import events
from effectgate_journal.model.operation import Actor, Moment, Operation, Reason, Stop, Wait
from effectgate_journal.model.states import State
from effectgate_journal.rules.retries import step_failed

OUTAGES = frozenset({"policy_unavailable", "target_unavailable", "credential_unavailable"})
"""The causes of a wait that pass with nobody's help."""

EASIER_GRANT_NOT_MET = "easier_grant_not_met"
CUSTOM_APPROVAL = "custom_approval"
WHY_APPROVAL = (EASIER_GRANT_NOT_MET, CUSTOM_APPROVAL)


class NoAnswer(JournalError):
    """The policy or an MCP server could not be asked. Its arguments are a code and a message."""


class Principal(Protocol):
    @property
    def subject(self) -> str: ...
    @property
    def expires_ms(self) -> int | None: ...


P = TypeVar("P", bound=Principal)


class Configuration(Protocol[P]):
    """What the gateway knows now about one operation. Its coroutines raise `NoAnswer`."""

    @property
    def has_custom_policy(self) -> bool: ...

    def tool_revision(self) -> str | None: ...

    def principal(self, actor: Actor) -> P | None:
        """The actor as it is configured now, if it may still act in the operation's tenant."""

    async def drift(self) -> str | None:
        """How an imported tool differs from its lock file."""

    async def decide(
        self,
        phase: Literal["read", "propose", "approve", "dispatch"],
        principal: P,
        approvers: Sequence[P] = (),
    ) -> events.Decision: ...

    def mask_in_arguments(self) -> str | None:
        """The placeholder for a hidden value, if the arguments hold it in that value's place."""


@dataclass(frozen=True, slots=True)
class Allowed:
    approvals_required: int
    approvers: frozenset[str]
    why_approval: tuple[Reason, ...] = ()


def why_approval(decision: events.Decision) -> tuple[Reason, ...]:
    """The policy's account of why the call needs approvals, for the approver."""
    return tuple(each for each in decision.reasons if each.code in WHY_APPROVAL)


async def authorize(op: Operation, now: Moment, known: Configuration[P]) -> Allowed | Wait | Stop:
    if (revision := known.tool_revision()) != op.revision:
        change = "changed" if revision else "been removed"
        return _denied("manifest_mismatch", f"tool {op.tool} has {change} since the proposal")
    proposer = known.principal(op.proposer)
    if proposer is None:
        return _denied("proposer_unknown", f"{op.proposer.subject} is no longer a principal")
    if proposer.expires_ms is not None and now.ms >= proposer.expires_ms:
        renewal = "It continues once they read, resume or repeat it with a current token"
        return _blocked("credential_expired", f"the token of {proposer.subject} expired. {renewal}")
    try:
        if drift := await known.drift():
            return _denied("manifest_mismatch", drift)
        verdict = await _ask_the_policy(op, now, known, proposer)
    except NoAnswer as outage:
        return _blocked(*outage.args)
    if isinstance(verdict, Allowed) and (mask := known.mask_in_arguments()):
        message = f"its arguments hold {mask}, which would replace the true value at the target"
        return step_failed("invalid_call", message)
    return verdict


async def _ask_the_policy(
    op: Operation, now: Moment, known: Configuration[P], proposer: P
) -> Allowed | Stop:
    """An approval counts only if the policy would let its approver give it again now."""
    approvers = []
    for approval in op.valid_approvals(now):
        approver = known.principal(approval.approver)
        if approver and (await known.decide("approve", approver)).allow:
            approvers.append(approver)
    is_read = op.kind == "read"
    decision = await known.decide("read" if is_read else "dispatch", proposer, approvers)
    if not decision.allow:
        return Stop(State.DENIED, decision.reasons)
    required = decision.approvals_required
    if known.has_custom_policy and required < op.approvals_required:
        # A rule that asks for approvals only at `propose` has not changed its mind.
        first = await known.decide("read" if is_read else "propose", proposer, approvers)
        required = max(required, (first if first.allow else op).approvals_required)
    return Allowed(required, frozenset(each.subject for each in approvers), why_approval(decision))


def event_for(op: Operation, verdict: Wait | Stop) -> events.Stopped | events.Waiting | None:
    """What to record of a verdict, or None if it tells nothing new.

    An operation that may have had an effect is never ended as `denied`. It is blocked instead.
    """
    if isinstance(verdict, Stop) and not (verdict.ends_as is State.DENIED and op.may_have_effect):
        return events.Stopped(verdict)
    if op.wait and op.wait.on == "approval" and isinstance(verdict, Wait):
        return None  # as far as anyone can tell, it still waits for a person
    if op.wait and [e.code for e in op.wait.reasons] == [e.code for e in verdict.reasons]:
        return None
    return events.Waiting(Wait("blocked", verdict.reasons), op.approvals_required)


def _denied(code: str, message: str) -> Stop:
    return Stop(State.DENIED, (Reason(code, message),))


def _blocked(code: str, message: str) -> Wait:
    return Wait("blocked", (Reason(code, message),))
