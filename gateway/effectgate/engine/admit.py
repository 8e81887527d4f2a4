"""Admitting a call: check its arguments, build its manifest, ask the policy, and commit it.

If nothing stands in its way, its first attempt is committed in the same transaction.
"""

import asyncio
import dataclasses
from functools import partial

from msgspec.structs import replace

from effectgate.config import Tool
from effectgate.engine import access
from effectgate.engine.authorize import AtAdmission, intent_for
from effectgate.engine.clients import kept_client, older_capabilities
from effectgate.engine.conversation import caller_of, serving
from effectgate.engine.decisions import as_recorded, decide, policy_required
from effectgate.engine.picking_up import left_read, read_for_approval
from effectgate.engine.policy_input import first_phase, policy_input
from effectgate.engine.pre_reads import with_pre_reads
from effectgate.engine.proposals import Proposal, draft_of, first_request, repeat_window_ms
from effectgate.engine.scopes import ScopeReading, current_input, labels_of, until_current
from effectgate.engine.shedding import shed_flood
from effectgate.engine.signing_in import cannot_act_for, may_act_as_user, needs_of
from effectgate.engine.validate import probe_again
from effectgate.identity import Principal
from effectgate.payloads import thresholds
from effectgate.payloads.manifests import keyed_id
from effectgate.payloads.masking import redacted
from effectgate.payloads.redaction import redaction
from effectgate.runtime.byte_budget import footprint
from effectgate.runtime.limit_values import wait_for_recount, with_values
from effectgate.runtime.pacing import give_way
from effectgate.runtime.permits import SendPermit
from effectgate.runtime.runtime import Runtime, Stage
from effectgate.runtime.setup import Setup
from effectgate.telemetry.spans import current_trace, span
from effectgate_adapters import ToolsUnavailable
from effectgate_adapters.conversation import current_older_client
from effectgate_journal.commands.admission import Admission, Admit, Deny
from effectgate_journal.commands.answers import OweAnswer
from effectgate_journal.errors import JournalUnavailable, Refused, ValuesNeeded
from effectgate_journal.model import events
from effectgate_journal.model.operation import Client, Operation, Reason, Wait
from effectgate_journal.rules.authority import Allowed, authorize, why_approval
from effectgate_journal.rules.duplicates import Candidate, PossibleDuplicate, Recheck

_SHUTTING_DOWN = "this gateway is shutting down"
_DENIED_TOO_OFTEN = (
    "the policy does not allow this call now. Make a dry run to see why. This caller has been "
    "refused so often that the gateway no longer records each denial as an operation"
)


async def propose(runtime: Runtime, caller: Principal, proposal: Proposal) -> Admission:
    """The operation, new, replayed or denied. Raises `Refused`, `Fenced`, `JournalUnavailable`."""
    if runtime.stage is not Stage.RUNNING:
        raise JournalUnavailable(_SHUTTING_DOWN)
    if not (proposal.compensates or proposal.repeat_of):  # these need no slot of their own
        await shed_flood(runtime, caller, proposal.tool)
    with runtime.load.admission(caller):
        try:
            admission = await _admit_until_decided(runtime, caller, proposal)
        except Refused as refusal:
            if proposal.fetched and not access.oversees(caller):  # a policy may quote arguments
                refusal.args = (redacted(proposal.arguments, proposal.fetched)[1](str(refusal)),)
            if refusal.refusal_id:
                runtime.load.refusals.charge(caller, runtime.now_ms())
            await access.journal_refusal(runtime, caller, refusal, tool=proposal.tool)
            if thresholds.are_hidden_from(runtime.setup.config, caller):
                thresholds.hide_in(refusal)
            raise
    if admission.replayed:
        return Admission(await access.renew_proposer(runtime, caller, admission.operation), True)
    return admission


async def dry_run(
    runtime: Runtime, caller: Principal, proposal: Proposal
) -> tuple[Operation, events.Decision]:
    """The draft that the call would become and the policy's decision. Nothing is recorded."""
    setup = runtime.setup
    with runtime.load.admission(caller):
        tool, draft, _ = await draft_of(runtime, setup, caller, proposal)
        _require_user(runtime, setup, tool, draft)
        await first_request(runtime, setup, caller, tool, draft)
    await give_way(len(draft.manifest))
    asked = await current_input(runtime, setup, first_phase(draft), caller, draft)
    with policy_required():
        decision = as_recorded(await setup.policy.decide(asked))
    if decision.allow:
        await with_values(runtime, draft, strict=True)
    return draft, decision


async def _admit_until_decided(
    runtime: Runtime, caller: Principal, proposal: Proposal
) -> Admission:
    """It starts over after a reload, and after probing an earlier identical call once more.

    It also starts over, once, if the journal needs a value for a limit's `by`.
    """
    recheck, needs_values = None, False
    while True:
        try:
            attempt = runtime.setup, caller, proposal, recheck, needs_values
            admitting = partial(_admit, runtime, *attempt)
            if admission := await until_current(admitting):
                return admission
        except PossibleDuplicate as duplicate:
            if not duplicate.needs_recheck:
                raise
            recheck = Recheck(duplicate.earlier.id, await probe_again(runtime, duplicate.earlier))
        except ValuesNeeded:
            if needs_values:
                raise
            needs_values = True
        if (current := runtime.setup.config.directory.current(caller)) is None:
            raise Refused("unauthenticated", f"{caller.subject} is no longer a principal")
        caller = current


async def _admit(
    runtime: Runtime,
    setup: Setup,
    caller: Principal,
    proposal: Proposal,
    recheck: Recheck | None,
    needs_values: bool,
    reading: ScopeReading,
) -> Admission | None:
    """None if the configuration changed while the call was being judged."""
    tool, draft, alias = await draft_of(runtime, setup, caller, proposal)
    draft = await with_values(runtime, draft, strict=needs_values)
    await wait_for_recount(runtime, draft)
    window_ms = await repeat_window_ms(caller, tool, proposal, draft)
    _require_user(runtime, setup, tool, draft)
    client = kept_client(proposal.client)
    compared = await _matches_lock(runtime, setup, caller, draft, client)
    key = proposal.key if draft.kind == "mutation" else None
    own_id = draft.id
    picks_up = None if key else await left_read(runtime, setup, tool, draft)
    if key is not None:
        draft = replace(draft, id=keyed_id(setup.config.deployment, draft, key))
    prepared = await first_request(runtime, setup, caller, tool, draft)
    await give_way(len(draft.manifest))
    notes: list[events.Note] = []
    scope = await reading.read(runtime, setup, draft)
    if scope and scope["labels"]:
        draft = replace(draft, proposed_under=tuple(scope["labels"]))
    phase, earlier = first_phase(draft), reading.earlier.facts
    asked = policy_input(
        phase, caller, draft, runtime.now_ms(), runtime.data_key, scope=scope, earlier=earlier
    )
    with_pre_reads(asked, setup, draft, runtime.data_key)
    with policy_required():
        decision = await decide(setup, asked, notes, reading.for_shadow)
    if decision.allow and decision.approvals_required and draft.only_reads and key is None:
        picks_up = await read_for_approval(runtime, setup, tool, draft)
    allowed = None
    if compared and decision.allow and not decision.approvals_required:
        given = setup, runtime.data_key, draft, runtime.now(), notes, caller, decision
        known = AtAdmission(*given, scope=scope, earlier=earlier, for_shadow=reading.for_shadow)
        match await authorize(draft, known.now, known):
            case Allowed(approvals_required=0) as verdict:
                allowed = verdict
            case Wait(reasons=[Reason("policy_unavailable", message)]):
                raise Refused("policy_unavailable", message, retry_after_ms=1000)
    if runtime.stage is Stage.STOPPED:  # nobody would send it, so its outcome would be unknown
        raise JournalUnavailable(_SHUTTING_DOWN)
    if setup is not runtime.setup:
        return None

    goes_elsewhere = partial(setup.goes_elsewhere, tool.plan)
    matching = key, window_ms, alias, goes_elsewhere, recheck, tool.changed_elsewhere
    refusal_id = runtime.new_id("ref")
    has_quota = runtime.load.refusals.is_clear(caller, runtime.now_ms())
    if not decision.allow:
        if not has_quota:
            raise Refused("forbidden", _DENIED_TOO_OFTEN)
        call = Candidate(replace(draft, id=own_id), *matching)
        denial = Deny(call, tuple(notes), decision.reasons, refusal_id)
        return await _deny(runtime, caller, denial, reading)
    attempt_id = runtime.new_id("att")
    # A token that has to be fetched is left to its driver.
    tokens = needs_of(runtime, setup, draft, tool.plan, with_pre_reads=False).at_hand()
    allowed = None if tokens is None else allowed
    token = tokens.get(prepared.target) if tokens and prepared else None
    step, labels = tool.plan.steps[0], labels_of(setup.config, draft)
    intent = intent_for(attempt_id, step, prepared, allowed, labels) if allowed else None
    draft = replace(
        draft,
        approvals_required=decision.approvals_required,
        client=client,
        trace=current_trace(),
        answer_owed=draft.known_by_content and not proposal.waits,
    )
    fits = bool(draft.compensates) or runtime.load.unsettled.fits(attempt_id, *footprint(draft))
    call = Candidate(draft, *matching, may_act_as_user(setup, draft), picks_up)
    refusal = refusal_id if has_quota else None
    why = _masked(runtime, draft, why_approval(decision))
    command = Admit(call, tuple(notes), runtime.lease, intent, refusal, proposal.reason, fits, why)
    permit = SendPermit(setup, prepared, token, decided_ms=runtime.now_ms())
    with runtime.permits.issued(attempt_id, permit), span("commit", draft.id, command="Admit"):
        admission = await _commit(runtime, command, attempt_id, permit, reading)
    runtime.permits.drop_if_unused(attempt_id, admission.operation)
    return admission


async def _deny(
    runtime: Runtime, caller: Principal, denial: Deny, reading: ScopeReading
) -> Admission:
    draft = denial.call.draft
    copy = draft.encrypted_arguments or draft.ordered_arguments or ""
    runtime.load.refusals.charge(caller, runtime.now_ms(), len(draft.manifest.encode()) + len(copy))
    reasons = _masked(runtime, draft, denial.reasons)
    denial = dataclasses.replace(denial, reasons=reasons)
    try:
        return Admission(await runtime.commit(reading.guarding(denial)))
    except Refused as refusal:  # it would have been a replay
        if thresholds.are_hidden_from(runtime.setup.config, caller):
            refusal.args = (thresholds.in_text(str(refusal), reasons),)
        raise


def _masked(runtime: Runtime, draft: Operation, reasons: tuple[Reason, ...]) -> tuple[Reason, ...]:
    """A policy may quote redacted arguments."""
    if not reasons:
        return ()
    hide = redaction(None, draft, runtime.data_key)[1]
    return tuple(replace(each, message=hide(each.message)) for each in reasons)


async def _commit(
    runtime: Runtime, admit: Admit, attempt_id: str, permit: SendPermit, reading: ScopeReading
) -> Admission:
    """If the journal does not confirm it, the operation may still go on without its caller."""
    draft = admit.call.draft
    try:
        if admit.fits_in_memory:  # until its driver reserves the memory
            runtime.load.unsettled.reserve(attempt_id, *footprint(draft))
        size_bytes = len(draft.encrypted_arguments or draft.manifest)
        return await runtime.commit(reading.guarding(admit), size_bytes)
    except (JournalUnavailable, asyncio.CancelledError) as error:
        if draft.known_by_content:
            runtime.commit_in_background(draft.id, OweAnswer(draft.id))
        is_unconfirmed = isinstance(error, JournalUnavailable) and error.maybe_committed
        if is_unconfirmed and _is_new_each_time(admit.call):
            permit.is_abandoned = True
            cause = str(error)
            raise JournalUnavailable(cause, maybe_committed=True, operation_id=draft.id) from error
        raise
    finally:
        runtime.load.unsettled.release(attempt_id)


def _is_new_each_time(call: Candidate) -> bool:
    """Whether sending the same request again, once this one has ended, would be a second call."""
    is_bare = call.draft.known_by_content and not call.draft.repeat_of
    return call.key is None and (call.draft.hinted_read or (is_bare and not call.repeat_window_ms))


def _require_user(runtime: Runtime, setup: Setup, tool: Tool, draft: Operation) -> None:
    if cause := cannot_act_for(runtime, setup, draft, tool.plan):
        raise Refused("forbidden", f"{tool.name} cannot be called: {cause}")


async def _matches_lock(
    runtime: Runtime, setup: Setup, caller: Principal, draft: Operation, client: Client | None
) -> bool:
    """Refuses a tool that has drifted. False if its server cannot say, and the call then waits."""
    if setup.drift.asks_as_user(draft.tool):  # the token of a caller who is denied goes nowhere
        asked = await current_input(runtime, setup, first_phase(draft), caller, draft)
        with policy_required():
            if not (await setup.policy.decide(asked)).allow:
                return False
    former = current_older_client.set(older_capabilities(client))
    try:
        with serving(caller_of(draft), caller.delegation):
            drift = await setup.drift.fault(draft.tool, setup.users.find(caller.delegation))
    except ToolsUnavailable:
        return False
    finally:
        current_older_client.reset(former)
    if drift:
        raise Refused("unknown_tool", drift)
    return True
