"""What people do to an operation. Whatever can lead to a send or a verdict asks the policy first.

Each raises `Refused`, which is journaled, or `JournalUnavailable`.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from effectgate.config import ExpressionError
from effectgate.engine import access, admit, views
from effectgate.engine.core import Core
from effectgate.engine.decisions import decide
from effectgate.engine.manifests import actor_of, scope_of
from effectgate.engine.questions import question
from effectgate.identity import Principal
from effectgate_journal import facts
from effectgate_journal.commands import people
from effectgate_journal.commands.admission import Admission
from effectgate_journal.errors import Refused
from effectgate_journal.operation import Actor, Json, Operation
from effectgate_journal.states import State
from effectgate_policies import Phase, PolicyUnavailable

DEFAULT_APPROVAL_MS = 3_600_000


class _Heading(TypedDict):
    operation_id: str
    actor: Actor
    notes: tuple[facts.Note, ...]


@dataclass(slots=True)
class _Act:
    core: Core
    caller: Principal
    operation: Operation
    notes: list[facts.Note] = field(default_factory=list)

    async def authorise(self, phase: Phase) -> None:
        asked = question(phase, self.caller, self.operation, self.core.now_ms())
        try:
            ruling = await decide(self.core.setup, asked, self.notes)
        except PolicyUnavailable as error:
            raise admit.policy_unavailable(error) from None
        if not ruling.allow:
            _, hide = views.redaction(self.core.setup.config, self.operation)
            raise Refused("forbidden", hide("; ".join(each.message for each in ruling.reasons)))

    def require_proposer_or_operator(self) -> None:
        if not access.is_proposer(self.caller, self.operation):
            access.require_role(self.caller, "operator")

    def heading(self) -> _Heading:
        """What every command begins with. The decisions made so far are journaled by it."""
        notes = tuple(self.notes)
        self.notes.clear()
        return {"operation_id": self.operation.id, "actor": actor_of(self.caller), "notes": notes}


@asynccontextmanager
async def _acting(core: Core, caller: Principal, operation_id: str) -> AsyncIterator[_Act]:
    act = _Act(core, caller, await access.find(core, caller, operation_id))
    try:
        yield act
    except Refused as refusal:
        await access.journal_refusal(core, caller, refusal, about=act.operation, notes=act.notes)
        raise


async def approve(
    core: Core,
    caller: Principal,
    operation_id: str,
    *,
    manifest_digest: str,
    decision: Literal["approve", "reject"],
    lifetime_ms: int = DEFAULT_APPROVAL_MS,
    comment: str | None = None,
) -> Operation:
    async with _acting(core, caller, operation_id) as act:
        await act.authorise("approve")
        return await core.commit(
            people.Approve(
                **act.heading(),
                manifest_digest=manifest_digest,
                decision=decision,
                lifetime_ms=lifetime_ms,
                comment=comment,
            )
        )


async def withdraw(core: Core, caller: Principal, operation_id: str) -> Operation:
    """Whoever gave an approval may take it back, whatever their roles are by now."""
    async with _acting(core, caller, operation_id) as act:
        if all(each.approver.subject != caller.subject for each in act.operation.approvals):
            access.require_role(caller, "approver")
        return await core.commit(people.Withdraw(operation_id, caller.subject))


async def review(
    core: Core, caller: Principal, operation_id: str, evidence_revision: int, comment: str | None
) -> Operation:
    async with _acting(core, caller, operation_id) as act:
        await act.authorise("resume" if "operator" in caller.roles else "approve")
        return await core.commit(
            people.Review(**act.heading(), evidence_revision=evidence_revision, comment=comment)
        )


async def resume(core: Core, caller: Principal, operation_id: str, reason: str | None) -> Operation:
    async with _acting(core, caller, operation_id) as act:
        if act.operation.state is State.DENIED:
            return act.operation
        await act.authorise("resume")
        return await core.commit(
            people.Resume(
                **act.heading(),
                as_operator="operator" in caller.roles,
                seen_stop=act.operation.stop,
                reason=reason,
            )
        )


async def cancel(core: Core, caller: Principal, operation_id: str, reason: str | None) -> Operation:
    async with _acting(core, caller, operation_id) as act:
        act.require_proposer_or_operator()
        return await core.commit(people.Cancel(**act.heading(), reason=reason))


async def revalidate(
    core: Core, caller: Principal, operation_id: str, reason: str | None
) -> Operation:
    async with _acting(core, caller, operation_id) as act:
        await act.authorise("revalidate")
        return await core.commit(people.Revalidate(**act.heading(), reason=reason))


async def accept_handoff(
    core: Core, caller: Principal, operation_id: str, reason: str | None
) -> Operation:
    async with _acting(core, caller, operation_id) as act:
        access.require_role(caller, "operator")
        return await core.commit(people.AcceptHandoff(**act.heading(), reason=reason))


async def resolve(
    core: Core,
    caller: Principal,
    operation_id: str,
    *,
    finding: Literal["applied", "not_applied", "close"],
    evidence: str,
    result: Json = None,
    attempt_id: str | None = None,
) -> Operation:
    """Without `attempt_id`, the finding is about the operation as it is when this is called."""
    async with _acting(core, caller, operation_id) as act:
        access.require_role(caller, "operator")
        if finding != "close":
            await act.authorise("resolve")
        return await core.commit(
            people.Resolve(
                **act.heading(),
                finding=finding,
                evidence=evidence,
                step_index=act.operation.open_index,
                attempt_id=attempt_id or people.attempt_in_doubt(act.operation),
                result=result,
            )
        )


async def compensate(
    core: Core, caller: Principal, operation_id: str, reason: str | None
) -> Admission:
    """Propose, in the caller's own name, the call that the tool declares as its undoing."""
    async with _acting(core, caller, operation_id) as act:
        act.require_proposer_or_operator()
        original = act.operation
        tool = core.setup.config.tools.get(original.tool)
        if tool is None or tool.compensate is None:
            raise _cannot_compensate(original, f"tool {original.tool} declares no compensation")
        if not original.may_have_effect:
            raise _cannot_compensate(original, "it has applied nothing")
        try:
            arguments = tool.compensate.arguments(scope_of(original))
        except ExpressionError as error:
            raise _cannot_compensate(original, str(error)) from None
    proposal = admit.Proposal(tool.compensate.tool, arguments, compensates=original, reason=reason)
    return await admit.propose(core, caller, proposal)


def _cannot_compensate(operation: Operation, cause: str) -> Refused:
    message = f"operation {operation.id} ({operation.state}) cannot be compensated: {cause}"
    return Refused("wrong_state", message, operation_id=operation.id)
