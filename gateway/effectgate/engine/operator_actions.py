"""Carries out the operator actions that `effectgate.actions` lists.

An action that can lead to a send or to a verdict asks the policy first. The others need only a
role, so they work while the policy is down. Each raises `Refused`, which is journaled, or
`JournalUnavailable`.

Each also takes the `fingerprint` from a preview, and then raises `Changed` if the operation no
longer has it.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Concatenate, Literal, ParamSpec, TypeVar, cast

from effectgate.config import ExpressionError
from effectgate.config.plans.compiled import Compensation
from effectgate.engine import access, admit, waiting
from effectgate.engine.decisions import decide, policy_required
from effectgate.engine.proposals import Proposal
from effectgate.engine.replies import kept_result
from effectgate.engine.scopes import current_input, shadow_input
from effectgate.engine.validate import probe_again
from effectgate.identity import Principal
from effectgate.payloads import thresholds
from effectgate.payloads.manifests import actor_of, digest_of, scope_of
from effectgate.payloads.masking import REDACTED, holds_mask
from effectgate.payloads.redaction import Kept, redacted_paths, redaction, took_whole_answer
from effectgate.runtime.offload import offload
from effectgate.runtime.runtime import Runtime
from effectgate_journal.commands import operator_actions as commands
from effectgate_journal.commands.admission import Admission
from effectgate_journal.commands.command import Command
from effectgate_journal.commands.fingerprints import refuse_if_changed
from effectgate_journal.errors import Refused
from effectgate_journal.model import events
from effectgate_journal.model.operation import Json, Operation
from effectgate_journal.model.states import State
from effectgate_policies import Phase

P = ParamSpec("P")
T = TypeVar("T")

_DEFAULT_APPROVAL_MS = 3_600_000
_FINDING_PATIENCE_S = 25


@dataclass(slots=True)
class _Request:
    """One caller's request about one operation, with the policy's decisions about it so far."""

    runtime: Runtime
    caller: Principal
    operation: Operation
    fingerprint: str | None
    notes: list[events.Note] = field(default_factory=list)

    async def authorize(self, phase: Phase) -> None:
        runtime, operation = self.runtime, self.operation
        if self.caller.task_id and self.caller.task_id != operation.task_id:  # it has only joined
            raise Refused("forbidden", f"this token is for task {self.caller.task_id} alone")
        setup = runtime.setup
        asked = await current_input(runtime, setup, phase, self.caller, operation)
        for_shadow = partial(shadow_input, runtime, setup, operation)
        with policy_required():
            decision = await decide(setup, asked, self.notes, for_shadow)
        if not decision.allow:
            if thresholds.are_hidden_from(runtime.setup.config, self.caller):
                decision = thresholds.of_decision(decision)
            unseen = () if access.oversees(self.caller) else operation.fetched
            _, hide = redaction(runtime.setup.config, operation, runtime.data_key, unseen)
            raise Refused("forbidden", hide("; ".join(each.message for each in decision.reasons)))

    def require_proposer_or_operator(self) -> None:
        if not access.is_proposer(self.caller, self.operation):
            access.require_role(self.caller, "operator")

    def masked(self, text: str | None) -> Json:
        """The caller's words, without any credential that was pasted into them."""
        return self.runtime.setup.credentials()(text)

    async def commit(self, command: Callable[..., Command[Operation]], **fields: Any) -> Operation:
        """Run a command in the caller's name. It journals the policy's decisions too."""
        notes, actor = tuple(self.notes), actor_of(self.caller)
        self.notes.clear()
        fields["fingerprint"] = self.fingerprint
        return await self.runtime.commit(
            command(operation_id=self.operation.id, actor=actor, notes=notes, **fields)
        )


def _action(
    handler: Callable[Concatenate[_Request, P], Awaitable[T]],
) -> Callable[Concatenate[Runtime, Principal, str, P], Awaitable[T]]:
    """Find the operation, if the caller may see it, and journal any refusal of the handler's."""

    async def perform(
        runtime: Runtime,
        caller: Principal,
        operation_id: str,
        *args: Any,
        fingerprint: str | None = None,
        **fields: Any,
    ) -> T:
        operation = await access.find(runtime, caller, operation_id)
        refuse_if_changed(operation, fingerprint)  # the command checks again as it commits
        request = _Request(runtime, caller, operation, fingerprint)
        async with access.refusals_journaled(runtime, caller, about=operation, notes=request.notes):
            return await handler(request, *args, **fields)

    return cast("Callable[Concatenate[Runtime, Principal, str, P], Awaitable[T]]", perform)


@_action
async def approve(
    request: _Request,
    manifest_digest: str,
    decision: Literal["approve", "reject"],
    expires_in: int | None = None,
    comment: str | None = None,
) -> Operation:
    """`expires_in` is in milliseconds."""
    await request.authorize("approve")
    operation = request.operation
    if operation.fetched:  # its agent knows it only by the digest of the redacted manifest
        shown, _ = redaction(request.runtime.setup.config, operation, also=operation.fetched)
        if manifest_digest == digest_of(shown):
            manifest_digest = operation.manifest_digest
    return await request.commit(
        commands.Approve,
        manifest_digest=manifest_digest,
        decision=decision,
        lifetime_ms=expires_in or _DEFAULT_APPROVAL_MS,
        comment=request.masked(comment),
    )


@_action
async def withdraw_approval(request: _Request) -> Operation:
    """Whoever gave an approval may take it back, whatever their roles are by now."""
    operation, subject = request.operation, request.caller.subject
    if all(each.approver.subject != subject for each in operation.approvals):
        access.require_role(request.caller, "approver")
    return await request.runtime.commit(commands.Withdraw(operation.id, subject))


@_action
async def review(request: _Request, evidence_revision: int, comment: str | None) -> Operation:
    await request.authorize("resume" if "operator" in request.caller.roles else "approve")
    return await request.commit(
        commands.Review, evidence_revision=evidence_revision, comment=request.masked(comment)
    )


@_action
async def resume(request: _Request, reason: str | None) -> Operation:
    if request.operation.state is State.DENIED:
        return request.operation
    await request.authorize("resume")
    return await request.commit(
        commands.Resume,
        as_operator="operator" in request.caller.roles,
        seen_stop=request.operation.stop,
        reason=request.masked(reason),
    )


@_action
async def cancel(request: _Request, reason: str | None, only_if_unsent: bool = False) -> Operation:
    request.require_proposer_or_operator()
    reason = request.masked(reason)
    return await request.commit(commands.Cancel, reason=reason, only_if_unsent=only_if_unsent)


@_action
async def revalidate(request: _Request, reason: str | None) -> Operation:
    await request.authorize("revalidate")
    runtime, operation = request.runtime, request.operation
    if operation.state is not State.OUTCOME_VERIFIED or operation.undone:
        return await request.commit(commands.Revalidate, reason=request.masked(reason))
    results = await probe_again(runtime, operation)
    return await request.commit(commands.Reverify, results=results, replica=runtime.lease.replica)


@_action
async def accept_handoff(request: _Request, reason: str | None) -> Operation:
    access.require_role(request.caller, "operator")
    return await request.commit(commands.AcceptHandoff, reason=request.masked(reason))


@_action
async def resolve(
    request: _Request,
    finding: Literal["applied", "not_applied", "close"],
    evidence: str,
    result: Json = None,
    attempt_id: str | None = None,
    force: bool = False,
) -> Operation:
    """`not_applied` waits for one more lookup, which must have a token and not find the effect."""
    access.require_role(request.caller, "operator")
    runtime, seen = request.runtime, request.operation
    if request.fingerprint and seen.open_step and seen.open_step.attempts:
        attempt_id = seen.open_step.attempts[-1].id  # nothing has been sent since the preview
    has_lookup, stored = False, Kept(None, masked=False, encrypted=None)
    if finding != "close":
        await request.authorize("resolve")
        plan = await runtime.plan_of(seen)
        has_lookup = bool(seen.open_step and plan.steps[seen.open_index].reconcile)
        if (plan.uses_results or seen.undoable) and holds_mask(result) and runtime.setup.masks():
            message = f"the result contains {REDACTED}, and a request may be built from it"
            raise Refused("invalid_arguments", f"{message}: give the true value")
        stored = kept_result(runtime.data_key, seen, plan, runtime.setup.credentials(), result)
    operation = await request.commit(
        commands.Resolve,
        finding=finding,
        evidence=request.masked(evidence),
        step_index=seen.open_index,
        attempt_id=attempt_id,
        result=stored.shown,
        encrypted_result=stored.encrypted,
        force=force,
        has_lookup=has_lookup,
    )
    if operation.finding is None:
        return operation
    operation = await waiting.until(runtime, operation, _FINDING_PATIENCE_S, _has_no_finding)
    if (step := operation.steps[seen.open_index]).applied_by:
        message = f"a lookup has found that step {step.name} applied, so your finding is dropped"
        raise Refused("wrong_state", message, operation_id=operation.id)
    is_open = step.unknown_attempts and not (operation.finding or operation.ending)
    if is_open and (last := step.last_lookup) and last.no_token:
        message = (
            f"the lookup that checks your finding had no token ({last.detail}), so the finding is "
            "dropped. If you have checked at the target yourself, repeat it with --force"
        )
        raise Refused("wrong_state", message, operation_id=operation.id)
    return operation


async def _has_no_finding(operation: Operation) -> bool:
    return operation.finding is None


async def compensate(
    runtime: Runtime, caller: Principal, operation_id: str, reason: str | None, force: bool = False
) -> Admission:
    """Propose, in the caller's own name, the call that the tool declares for undoing this one."""
    proposal = await _compensation(runtime, caller, operation_id, reason, force)
    return await admit.propose(runtime, caller, proposal)  # which journals its own refusals


@_action
async def _compensation(request: _Request, reason: str | None, force: bool) -> Proposal:
    request.require_proposer_or_operator()
    if force:
        access.require_role(request.caller, "operator")
    runtime, original = request.runtime, request.operation
    tool = runtime.setup.config.tools.get(original.tool)
    if tool is None or (undo := tool.compensate) is None:
        raise _cannot_compensate(original, f"tool {original.tool} declares no compensation")
    if not original.may_have_effect:
        raise _cannot_compensate(original, "it has no effect on record")
    if not force and runtime.setup.goes_elsewhere(
        tool.plan, (await runtime.plan_of(original)).document
    ):
        cause = "its target has moved, so the undoing would go elsewhere. An operator can force it"
        raise _cannot_compensate(original, cause)
    try:
        scope = scope_of(original, runtime.data_key)
        arguments = await offload(("step", original.tool), partial(undo.arguments, scope))
    except ExpressionError as error:
        raise _cannot_compensate(original, str(error)) from None
    fetched = _fetched(runtime, original, undo)
    hidden = redacted_paths(runtime.setup.config, original)
    return Proposal(
        undo.tool,
        arguments,
        compensates=original,
        reason=request.masked(reason),
        forced=force,
        fetched=fetched,
        secret=(*fetched, *undo.made_from(arguments=hidden)) if hidden else (),
    )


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
