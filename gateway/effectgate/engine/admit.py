"""Admitting a call: check its arguments, build its manifest, ask the policy, and commit it.

If nothing stands in its way, its first attempt is committed in the same transaction.
"""

import asyncio
from dataclasses import dataclass
from functools import partial

from msgspec.json import encode
from msgspec.structs import replace

from effectgate.config import ExpressionError, InvalidArguments, Prepared, Tool
from effectgate.engine import access
from effectgate.engine.authorize import AtAdmission, intent_for
from effectgate.engine.decisions import as_recorded, decide, policy_required
from effectgate.engine.policy_input import first_phase, policy_input
from effectgate.engine.shedding import shed_flood
from effectgate.engine.ungranted import effort_for
from effectgate.engine.validate import probe_again
from effectgate.identity import Principal
from effectgate.identity.principal import EVERY_TENANT
from effectgate.payloads.manifests import draft_operation, keyed_id, manifest_of, scope_of
from effectgate.payloads.masking import REDACTED, paths_to_hidden, redacted
from effectgate.payloads.redaction import NO_ARGUMENT, carries_mask, protected, redaction
from effectgate.runtime.aside import aside
from effectgate.runtime.byte_budget import footprint
from effectgate.runtime.pacing import give_way
from effectgate.runtime.permits import SendPermit
from effectgate.runtime.runtime import Runtime, Stage
from effectgate.runtime.setup import Setup
from effectgate.telemetry.spans import current_trace, span
from effectgate_adapters import ToolsUnavailable
from effectgate_journal.commands.admission import Admission, Admit, Deny
from effectgate_journal.commands.answers import OweAnswer
from effectgate_journal.errors import JournalUnavailable, Refused
from effectgate_journal.model import events
from effectgate_journal.model.operation import Json, Operation, Reason, Wait
from effectgate_journal.rules.authority import Allowed, authorize
from effectgate_journal.rules.duplicates import Candidate, PossibleDuplicate, Recheck
from effectgate_journal.storage import queries

_CARRIES_MASK = (
    f"the arguments hold {REDACTED}, which stands in a result for a masked value, and would "
    "replace that value at the target. Leave that part out of the change. If it is no secret, the "
    "gateway's owner can list its variable under `not_secret`"
)
_SHUTTING_DOWN = "this gateway is shutting down"
_DENIED_TOO_OFTEN = (
    "the policy does not allow this call now; a dry run gives its reasons. "
    "This caller has been refused too often for each denial to be kept as an operation"
)


@dataclass(frozen=True, slots=True)
class Proposal:
    tool: str
    arguments: Json
    key: str | None = None
    task_id: str | None = None
    repeat_of: str | None = None
    manifest_digest: str | None = None
    compensates: Operation | None = None
    reason: str | None = None
    forced: bool = False

    fetched: tuple[str, ...] = ()
    """The paths of a compensation's arguments that are made from what the gateway fetched."""

    secret: tuple[str, ...] = ()
    """The paths of those that are made from what the original operation redacts."""

    waits: bool = True
    """False if the caller has asked for an answer at once, and so will be told to wait."""


async def propose(runtime: Runtime, caller: Principal, proposal: Proposal) -> Admission:
    """The operation, new, replayed or denied. Raises `Refused`, `Fenced`, `JournalUnavailable`."""
    if runtime.stage is not Stage.RUNNING:
        raise JournalUnavailable(_SHUTTING_DOWN)
    if not (proposal.compensates or proposal.repeat_of):  # these need no place of their own
        await shed_flood(runtime, caller, proposal.tool)
    with runtime.load.admission(caller):
        admission = await _propose(runtime, caller, proposal)
    if admission.replayed:
        return Admission(await access.renew_proposer(runtime, caller, admission.operation), True)
    return admission


async def _propose(runtime: Runtime, caller: Principal, proposal: Proposal) -> Admission:
    try:
        try:
            admission = await _admit_under_one_setup(runtime, caller, proposal, None)
        except PossibleDuplicate as duplicate:
            if not duplicate.needs_recheck:
                raise
            recheck = Recheck(duplicate.earlier.id, await probe_again(runtime, duplicate.earlier))
            admission = await _admit_under_one_setup(
                runtime, _still(runtime, caller), proposal, recheck
            )
    except Refused as refusal:
        if proposal.fetched and not access.oversees(caller):  # a policy may quote arguments
            refusal.args = (redacted(proposal.arguments, proposal.fetched)[1](str(refusal)),)
        if refusal.refusal_id:
            runtime.load.refusals.charge(caller, runtime.now_ms())
        await access.journal_refusal(runtime, caller, refusal, tool=proposal.tool)
        raise
    return admission


async def dry_run(
    runtime: Runtime, caller: Principal, proposal: Proposal
) -> tuple[Operation, events.Decision]:
    """The draft that the call would become and the policy's decision. Nothing is recorded."""
    setup = runtime.setup
    with runtime.load.admission(caller):
        tool, draft, _ = await _draft(runtime, setup, caller, proposal)
        await _first_request(runtime, setup, caller, tool, draft)
    await give_way(len(draft.manifest))
    asked = policy_input(first_phase(draft), caller, draft, runtime.now_ms(), runtime.data_key)
    with policy_required():
        return draft, as_recorded(await setup.policy.decide(asked))


async def _admit_under_one_setup(
    runtime: Runtime, caller: Principal, proposal: Proposal, recheck: Recheck | None
) -> Admission:
    while (admission := await _admit(runtime, runtime.setup, caller, proposal, recheck)) is None:
        caller = _still(runtime, caller)
    return admission


async def _admit(
    runtime: Runtime, setup: Setup, caller: Principal, proposal: Proposal, recheck: Recheck | None
) -> Admission | None:
    """None if the configuration changed while the call was being judged."""
    tool, draft, alias = await _draft(runtime, setup, caller, proposal)
    compared = await _matches_lock(setup, tool)
    key = proposal.key if draft.kind == "mutation" else None
    own_id = draft.id
    if key is not None:
        draft = replace(draft, id=keyed_id(setup.config.deployment, draft, key))
    prepared = await _first_request(runtime, setup, caller, tool, draft)
    await give_way(len(draft.manifest))
    notes: list[events.Note] = []
    asked = policy_input(first_phase(draft), caller, draft, runtime.now_ms(), runtime.data_key)
    with policy_required():
        decision = await decide(setup, asked, notes)
    allowed = None
    if compared and decision.allow and not decision.approvals_required:
        known = AtAdmission(setup, runtime.data_key, draft, runtime.now(), notes, caller, decision)
        match await authorize(draft, known.now, known):
            case Allowed(approvals_required=0) as verdict:
                allowed = verdict
            case Wait(reasons=[Reason("policy_unavailable", message)]):
                raise Refused("policy_unavailable", message, retry_after_ms=1000)
    if runtime.stage is Stage.STOPPED:  # nobody would send it, so its outcome would be unknown
        raise JournalUnavailable(_SHUTTING_DOWN)
    if setup is not runtime.setup:
        return None

    def candidate(draft: Operation) -> Candidate:
        goes_elsewhere = partial(setup.goes_elsewhere, tool.plan)
        return Candidate(draft, key, tool.repeat_window_ms, alias, goes_elsewhere, recheck)

    refusal_id = runtime.new_id("ref")
    on_record = runtime.load.refusals.is_clear(caller, runtime.now_ms())
    if not decision.allow:
        if not on_record:
            raise Refused("forbidden", _DENIED_TOO_OFTEN)
        size_bytes = len(draft.manifest.encode()) + len(
            draft.encrypted_arguments or draft.ordered_arguments or ""
        )
        runtime.load.refusals.charge(caller, runtime.now_ms(), size_bytes)
        hide = redaction(None, draft, runtime.data_key)[1]
        reasons = tuple(replace(each, message=hide(each.message)) for each in decision.reasons)
        denial = Deny(candidate(replace(draft, id=own_id)), tuple(notes), reasons, refusal_id)
        return Admission(await runtime.commit(denial))
    attempt_id = runtime.new_id("att")
    intent = intent_for(attempt_id, tool.plan.steps[0], prepared, allowed) if allowed else None
    draft = replace(
        draft,
        approvals_required=decision.approvals_required,
        trace=current_trace(),
        answer_owed=draft.known_by_content and not proposal.waits,
    )
    party, size_bytes = footprint(draft)
    fits = bool(draft.compensates) or runtime.load.unsettled.fits(attempt_id, party, size_bytes)
    command = Admit(
        candidate(draft),
        tuple(notes),
        runtime.lease,
        intent,
        refusal_id if on_record else None,
        proposal.reason,
        fits,
    )
    permit = SendPermit(setup, prepared, decided_ms=runtime.now_ms())
    with (
        runtime.permits.issued(attempt_id, permit),
        span("commit", draft.id, command="Admit"),
    ):
        try:
            if fits:  # until its driver reserves it
                runtime.load.unsettled.reserve(attempt_id, party, size_bytes)
            admission = await runtime.commit(
                command, len(draft.encrypted_arguments or draft.manifest)
            )
        except (JournalUnavailable, asyncio.CancelledError) as error:
            if draft.known_by_content:  # it may go on without a caller that knows of it
                runtime.commit_in_background(draft.id, OweAnswer(draft.id))
            is_unconfirmed = isinstance(error, JournalUnavailable) and error.maybe_committed
            if is_unconfirmed and key is None and _is_new_each_time(tool, draft):
                permit.is_abandoned = True
                raise JournalUnavailable(
                    str(error), maybe_committed=True, operation_id=draft.id
                ) from error
            raise
        finally:
            runtime.load.unsettled.release(attempt_id)
    runtime.permits.drop_if_unused(attempt_id, admission.operation)
    return admission


def _is_new_each_time(tool: Tool, draft: Operation) -> bool:
    """Whether the same call with no key could be made again, once this one has ended."""
    is_bare = draft.known_by_content and not draft.repeat_of
    return draft.hinted_read or (is_bare and tool.repeat_window_ms == 0)


async def _draft(
    runtime: Runtime, setup: Setup, caller: Principal, proposal: Proposal
) -> tuple[Tool, Operation, Operation]:
    """The tool, the draft, and the alias by which the draft is also recognised."""
    original = proposal.compensates
    tenant = original.tenant if original else caller.tenant
    if tenant == EVERY_TENANT:
        raise Refused("forbidden", 'a call belongs to one tenant, so tenant "*" cannot propose')
    tool = setup.config.tools.get(proposal.tool)
    if tool is None:
        raise Refused("unknown_tool", f"there is no tool {proposal.tool[:200]!r}")
    task = None
    if proposal.task_id is not None:
        task = await access.find_task(runtime, caller, proposal.task_id)
        access.require_part_in(caller, task)
    elif original and original.task_id:
        task = await runtime.journal.database.read(partial(queries.task, original.task_id))
    party, size_bytes = (caller.tenant, caller.subject), len(encode(proposal.arguments))
    permit = None if original else partial(effort_for, runtime, setup, caller, tool, size_bytes)
    drafted = partial(
        draft_operation,
        *(runtime.new_id("op"), tool, proposal.arguments, caller, tenant, task),
        for_admission=True,
    )
    try:
        draft = await aside(party, drafted, size_bytes, permit)
    except InvalidArguments as error:
        raise Refused("invalid_arguments", str(error)) from None
    if carries_mask(draft, proposal.fetched) and setup.masks():
        raise Refused("invalid_arguments", _CARRIES_MASK)
    earlier = original
    if original:
        draft = _as_compensation(runtime, setup, draft, original, proposal)
    elif proposal.repeat_of is not None and draft.kind == "mutation" and not draft.hinted_read:
        earlier = await access.find(runtime, caller, proposal.repeat_of)
        redact = tuple(dict.fromkeys((*draft.redact, *earlier.redact)))
        draft = replace(draft, repeat_of=earlier.id, redact=redact, fetched=earlier.fetched)
        draft = replace(draft, encrypted_echoes=earlier.encrypted_echoes)
    protect = partial(protected, draft, tool, runtime.data_key, earlier)
    draft, alias = await aside(party, protect, size_bytes)
    if proposal.manifest_digest not in (None, draft.manifest_digest):
        raise Refused(
            "manifest_mismatch",
            "this call's manifest is not the one that was reviewed: "
            "its arguments differ, or the tool or the task's evidence has changed since",
        )
    return tool, draft, alias


def _as_compensation(
    runtime: Runtime, setup: Setup, draft: Operation, original: Operation, proposal: Proposal
) -> Operation:
    """It redacts its tool's paths, and wherever the original's secrets or a credential went."""
    arguments = manifest_of(draft)["arguments"]
    maskers = redaction(setup.config, original, runtime.data_key)[1], setup.credentials()
    paths = [
        *draft.redact,
        *proposal.secret,
        *(path for each in maskers for path in paths_to_hidden(arguments, each)),
    ]
    echoes = maskers[0].values
    return replace(
        draft,
        encrypted_echoes=runtime.data_key.encrypt(echoes) if echoes else None,
        compensates=original.id,
        forced=proposal.forced,
        redact=tuple(dict.fromkeys(paths)) or ((NO_ARGUMENT,) if echoes else ()),
        fetched=proposal.fetched,
    )


async def _matches_lock(setup: Setup, tool: Tool) -> bool:
    """False if its server cannot say. The call then waits, and dispatch asks again."""
    try:
        drift = await setup.drift.fault(tool.name)
    except ToolsUnavailable:
        return False
    if drift:
        raise Refused("unknown_tool", drift)
    return True


async def _first_request(
    runtime: Runtime, setup: Setup, caller: Principal, tool: Tool, draft: Operation
) -> Prepared | None:
    """None if it must wait for pre-reads."""
    if tool.plan.before:
        return None
    try:
        return await aside(
            (caller.tenant, caller.subject),
            lambda: tool.plan.steps[0].call.prepare(scope_of(draft, runtime.data_key)),
            len(draft.encrypted_arguments or draft.manifest),
            None if draft.compensates else partial(effort_for, runtime, setup, caller, tool, 0),
        )
    except ExpressionError as error:
        raise Refused("invalid_arguments", str(error)) from None


def _still(runtime: Runtime, caller: Principal) -> Principal:
    current = runtime.setup.config.directory.current(caller)
    if current is None:
        raise Refused("unauthenticated", f"{caller.subject} is no longer a principal")
    return current
