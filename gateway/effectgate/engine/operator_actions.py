"""What people do to an operation. Whatever can lead to a send or a verdict asks the policy first.

Each raises `Refused`, which is journaled, or `JournalUnavailable`.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, TypedDict

from effectgate.config import ExpressionError
from effectgate.config.plans.compiled import Compensation
from effectgate.engine import access, admit, waiting
from effectgate.engine.decisions import decide, policy_required
from effectgate.engine.policy_input import policy_input
from effectgate.engine.proposals import Proposal
from effectgate.engine.results import kept_result
from effectgate.engine.validate import probe_again
from effectgate.identity import Principal
from effectgate.payloads.manifests import actor_of, digest_of, scope_of
from effectgate.payloads.masking import REDACTED, holds_mask
from effectgate.payloads.redaction import Kept, redacted_paths, redaction, took_whole_answer
from effectgate.runtime.aside import aside
from effectgate.runtime.runtime import Runtime
from effectgate_journal.commands import operator_actions
from effectgate_journal.commands.admission import Admission
from effectgate_journal.errors import Refused
from effectgate_journal.model import events
from effectgate_journal.model.operation import Actor, Json, Operation
from effectgate_journal.model.states import State
from effectgate_policies import Phase

DEFAULT_APPROVAL_MS = 3_600_000

_FINDING_PATIENCE_S = 25


class _Heading(TypedDict):
    operation_id: str
    actor: Actor
    notes: tuple[events.Note, ...]


@dataclass(slots=True)
class _Act:
    runtime: Runtime
    caller: Principal
    operation: Operation
    notes: list[events.Note] = field(default_factory=list)

    async def authorise(self, phase: Phase) -> None:
        asked = policy_input(
            phase, self.caller, self.operation, self.runtime.now_ms(), self.runtime.data_key
        )
        with policy_required():
            decision = await decide(self.runtime.setup, asked, self.notes)
        if not decision.allow:
            unseen = () if access.oversees(self.caller) else self.operation.fetched
            _, hide = redaction(
                self.runtime.setup.config, self.operation, self.runtime.data_key, unseen
            )
            raise Refused("forbidden", hide("; ".join(each.message for each in decision.reasons)))

    def require_proposer_or_operator(self) -> None:
        if not access.is_proposer(self.caller, self.operation):
            access.require_role(self.caller, "operator")

    def heading(self) -> _Heading:
        """What every command begins with. The decisions made so far are journaled by it."""
        notes = tuple(self.notes)
        self.notes.clear()
        return {"operation_id": self.operation.id, "actor": actor_of(self.caller), "notes": notes}


@asynccontextmanager
async def _acting(runtime: Runtime, caller: Principal, operation_id: str) -> AsyncIterator[_Act]:
    act = _Act(runtime, caller, await access.find(runtime, caller, operation_id))
    try:
        yield act
    except Refused as refusal:
        await access.journal_refusal(runtime, caller, refusal, about=act.operation, notes=act.notes)
        raise


def _said(runtime: Runtime, text: str | None) -> Json:
    """Somebody's words, less any credential that was pasted into them."""
    return runtime.setup.credentials()(text)


async def approve(
    runtime: Runtime,
    caller: Principal,
    operation_id: str,
    *,
    manifest_digest: str,
    decision: Literal["approve", "reject"],
    lifetime_ms: int = DEFAULT_APPROVAL_MS,
    comment: str | None = None,
) -> Operation:
    async with _acting(runtime, caller, operation_id) as act:
        await act.authorise("approve")
        if fetched := act.operation.fetched:  # its agent knows it by the digest of what it is shown
            shown, _ = redaction(runtime.setup.config, act.operation, also=fetched)
            if manifest_digest == digest_of(shown):
                manifest_digest = act.operation.manifest_digest
        return await runtime.commit(
            operator_actions.Approve(
                **act.heading(),
                manifest_digest=manifest_digest,
                decision=decision,
                lifetime_ms=lifetime_ms,
                comment=_said(runtime, comment),
            )
        )


async def withdraw(runtime: Runtime, caller: Principal, operation_id: str) -> Operation:
    """Whoever gave an approval may take it back, whatever their roles are by now."""
    async with _acting(runtime, caller, operation_id) as act:
        if all(each.approver.subject != caller.subject for each in act.operation.approvals):
            access.require_role(caller, "approver")
        return await runtime.commit(operator_actions.Withdraw(operation_id, caller.subject))


async def review(
    runtime: Runtime,
    caller: Principal,
    operation_id: str,
    evidence_revision: int,
    comment: str | None,
) -> Operation:
    async with _acting(runtime, caller, operation_id) as act:
        await act.authorise("resume" if "operator" in caller.roles else "approve")
        return await runtime.commit(
            operator_actions.Review(
                **act.heading(),
                evidence_revision=evidence_revision,
                comment=_said(runtime, comment),
            )
        )


async def resume(
    runtime: Runtime, caller: Principal, operation_id: str, reason: str | None
) -> Operation:
    async with _acting(runtime, caller, operation_id) as act:
        if act.operation.state is State.DENIED:
            return act.operation
        await act.authorise("resume")
        return await runtime.commit(
            operator_actions.Resume(
                **act.heading(),
                as_operator="operator" in caller.roles,
                seen_stop=act.operation.stop,
                reason=_said(runtime, reason),
            )
        )


async def cancel(
    runtime: Runtime,
    caller: Principal,
    operation_id: str,
    reason: str | None,
    *,
    only_if_unsent: bool = False,
) -> Operation:
    async with _acting(runtime, caller, operation_id) as act:
        act.require_proposer_or_operator()
        return await runtime.commit(
            operator_actions.Cancel(
                **act.heading(), reason=_said(runtime, reason), only_if_unsent=only_if_unsent
            )
        )


async def revalidate(
    runtime: Runtime, caller: Principal, operation_id: str, reason: str | None
) -> Operation:
    async with _acting(runtime, caller, operation_id) as act:
        await act.authorise("revalidate")
        if act.operation.state is State.OUTCOME_VERIFIED and not act.operation.undone:
            results = await probe_again(runtime, act.operation)
            replica = runtime.lease.replica
            return await runtime.commit(
                operator_actions.Reverify(**act.heading(), results=results, replica=replica)
            )
        return await runtime.commit(
            operator_actions.Revalidate(**act.heading(), reason=_said(runtime, reason))
        )


async def accept_handoff(
    runtime: Runtime, caller: Principal, operation_id: str, reason: str | None
) -> Operation:
    async with _acting(runtime, caller, operation_id) as act:
        access.require_role(caller, "operator")
        return await runtime.commit(
            operator_actions.AcceptHandoff(**act.heading(), reason=_said(runtime, reason))
        )


async def resolve(
    runtime: Runtime,
    caller: Principal,
    operation_id: str,
    *,
    finding: Literal["applied", "not_applied", "close"],
    evidence: str,
    result: Json = None,
    attempt_id: str | None = None,
    force: bool = False,
) -> Operation:
    """`not_applied` waits for one more lookup, and is refused if that finds the effect."""
    async with _acting(runtime, caller, operation_id) as act:
        access.require_role(caller, "operator")
        seen, has_lookup, stored = act.operation, False, Kept(None, masked=False, encrypted=None)
        if finding != "close":
            await act.authorise("resolve")
            plan = await runtime.plan_of(seen)
            has_lookup = bool(seen.open_step and plan.steps[seen.open_index].reconcile)
            if (
                (plan.uses_results or seen.undoable)
                and holds_mask(result)
                and runtime.setup.masks()
            ):
                message = f"the result holds {REDACTED}, and a request may be built from it"
                raise Refused("invalid_arguments", f"{message}: give the true value")
            stored = kept_result(runtime, seen, plan, runtime.setup.credentials(), result)
        operation = await runtime.commit(
            operator_actions.Resolve(
                **act.heading(),
                finding=finding,
                evidence=_said(runtime, evidence),
                step_index=seen.open_index,
                attempt_id=attempt_id,
                result=stored.shown,
                encrypted_result=stored.encrypted,
                force=force,
                has_lookup=has_lookup,
            )
        )
        if operation.finding is None:
            return operation
        operation = await waiting.until(runtime, operation, _FINDING_PATIENCE_S, _has_no_finding)
        if (step := operation.steps[seen.open_index]).applied_by:
            message = f"a lookup has found that step {step.name} applied, so the finding is dropped"
            raise Refused("wrong_state", message, operation_id=operation.id)
        return operation


async def _has_no_finding(operation: Operation) -> bool:
    return operation.finding is None


async def compensate(
    runtime: Runtime, caller: Principal, operation_id: str, reason: str | None, force: bool = False
) -> Admission:
    """Propose, in the caller's own name, the call that the tool declares as its undoing."""
    async with _acting(runtime, caller, operation_id) as act:
        act.require_proposer_or_operator()
        if force:
            access.require_role(caller, "operator")
        original = act.operation
        tool = runtime.setup.config.tools.get(original.tool)
        if tool is None or tool.compensate is None:
            raise _cannot_compensate(original, f"tool {original.tool} declares no compensation")
        if not original.may_have_effect:
            raise _cannot_compensate(original, "it has no effect on record")
        if not force and runtime.setup.goes_elsewhere(
            tool.plan, (await runtime.plan_of(original)).document
        ):
            cause = (
                "its target has moved, so the undoing would go elsewhere. An operator can force it"
            )
            raise _cannot_compensate(original, cause)
        undo = tool.compensate
        try:
            scope = scope_of(original, runtime.data_key)
            arguments = await aside(("step", original.tool), partial(undo.arguments, scope))
        except ExpressionError as error:
            raise _cannot_compensate(original, str(error)) from None
    fetched, hidden = (
        _fetched(runtime, original, undo),
        redacted_paths(runtime.setup.config, original),
    )
    proposal = Proposal(
        undo.tool,
        arguments,
        compensates=original,
        reason=_said(runtime, reason),
        forced=force,
        fetched=fetched,
        secret=(*fetched, *undo.made_from(arguments=hidden)) if hidden else (),
    )
    return await admit.propose(runtime, caller, proposal)


def _fetched(runtime: Runtime, original: Operation, undo: Compensation) -> tuple[str, ...]:
    """The paths of the arguments that are made from what its agent has not been shown."""
    results_are_unseen = original.fetched or any(
        took_whole_answer(runtime.setup.config, original, each.name, each.last_lookup)
        for each in original.steps
    )
    variables = ("before", "steps") if results_are_unseen else ("before",)
    return undo.made_from(*variables, arguments=original.fetched)


def _cannot_compensate(operation: Operation, cause: str) -> Refused:
    message = f"operation {operation.id} ({operation.state}) cannot be compensated: {cause}"
    return Refused("wrong_state", message, operation_id=operation.id)
