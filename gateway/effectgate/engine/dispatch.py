"""Preparing an attempt: authorize it afresh, get any token, make any pre-reads, and commit it."""

from contextlib import nullcontext
from functools import partial

from msgspec.structs import replace

from effectgate.config import ExpressionError, Plan
from effectgate.config.expressions.cel import MASKED, at
from effectgate.engine.authorize import CurrentConfiguration, intent_for
from effectgate.engine.pre_reads import demand_of, meeting, with_digests
from effectgate.engine.reading import Unmet, read_before, try_target
from effectgate.engine.scopes import ScopeReading, labels_of, until_current
from effectgate.engine.signing_in import (
    REFUSED,
    UNAVAILABLE,
    Needs,
    Tokens,
    needs_of,
    without_token,
)
from effectgate.payloads.manifests import scope_of
from effectgate.payloads.redaction import kept, unreadable
from effectgate.runtime.byte_budget import footprint
from effectgate.runtime.offload import offload
from effectgate.runtime.pacing import give_way
from effectgate.runtime.permits import SendPermit
from effectgate.runtime.runtime import Runtime, Stage
from effectgate.runtime.setup import Setup
from effectgate.telemetry.spans import span
from effectgate_journal.commands.dispatch import StartAttempt
from effectgate_journal.commands.progress import Conclude, RecordUnreachable
from effectgate_journal.model import events
from effectgate_journal.model.numbers import ReplicaNumber
from effectgate_journal.model.operation import Operation, Reason, Wait
from effectgate_journal.rules import authority
from effectgate_journal.rules.attempt import least_approvals
from effectgate_journal.rules.retries import step_failed

_LARGE_ARGUMENTS_BYTES = 2**19


async def dispatch(
    runtime: Runtime,
    operation: Operation,
    replica: ReplicaNumber,
    plan: Plan,
    *,
    has_just_read: bool = False,
) -> Operation | None:
    """The operation with its attempt or its wait recorded, or None if it changed meanwhile.

    Until something may have applied, pre-reads are good only for the send that follows at once.
    """
    notes: list[events.Note] = []
    is_large = footprint(operation)[1] > _LARGE_ARGUMENTS_BYTES
    setup, fetched = runtime.setup, None
    while True:  # twice if a token has to be fetched, since the decision must come last
        # Pre-reads and fetches are made outside it, or a slow one would hold up every large call.
        async with runtime.load.dispatching_large if is_large else nullcontext():
            await give_way(len(operation.manifest))
            setup = runtime.setup if fetched is None else setup
            if runtime.stage is not Stage.RUNNING or setup is not runtime.setup:
                return None
            given = runtime, setup, operation, replica, plan, notes, has_just_read, fetched
            asked = await until_current(partial(_ask, *given))
        if not isinstance(asked, Needs):
            break
        with span("credential", operation):
            fetched = await asked.fetch()
    after, must_read = asked
    if not must_read or after is None or after.wait or after.stop or not after.turn:
        return after
    # It holds its resource now, so what it reads stays true as far as this gateway can see to it.
    if after.version != operation.version:
        notes.clear()
    command = await _read_first(runtime, setup, after, replica, plan, tuple(notes))
    after = await runtime.record(operation, command)
    is_cleared = after and not after.stop and (isinstance(command, Conclude) or after.on_trial)
    is_blocked = after and after.wait and after.wait.on == "blocked"
    if after and is_cleared and not is_blocked and runtime.stage is Stage.RUNNING:
        return await dispatch(runtime, after, replica, plan, has_just_read=True)
    return after


async def _ask(
    runtime: Runtime,
    setup: Setup,
    operation: Operation,
    replica: ReplicaNumber,
    plan: Plan,
    notes: list[events.Note],
    has_just_read: bool,
    fetched: Tokens | Reason | None,
    reading: ScopeReading,
) -> tuple[Operation | None, bool] | Needs:
    """The operation as `dispatch` returns it, and whether it must make its pre-reads first.

    If it may be sent but a token has to be fetched, nothing is recorded and its needs are returned.
    """
    notes.clear()
    facts = await reading.read(runtime, setup, operation)
    known = CurrentConfiguration(
        setup,
        runtime.data_key,
        operation,
        runtime.now(),
        notes,
        scope=facts,
        earlier=reading.earlier.facts,
        for_shadow=reading.for_shadow,
    )
    known.has_pre_reads = has_just_read or not _needs_pre_reads(operation, plan)
    with span("authority", operation):
        verdict = await authority.authorize(operation, known.now, known)
    demand = demand_of(operation, notes) if plan.before and setup.policy.reads_before else None
    if demand and known.has_pre_reads and isinstance(verdict, authority.Allowed):
        try:
            anyway = await known.reasons_without_pre_reads()
            demand = with_digests(demand, operation, anyway, runtime.data_key)
        except authority.NoAnswer as outage:
            verdict = Wait("blocked", (Reason(*outage.args),))
    if setup is not runtime.setup:
        return None, False
    decided_ms = runtime.now_ms()
    if demand and isinstance(verdict, authority.Allowed):
        verdict = meeting(verdict, demand)

    async def conclude(event: events.Change) -> tuple[Operation | None, bool]:
        command = Conclude(operation, replica, (event,), tuple(notes))
        return await runtime.record(operation, reading.guarding(command)), False

    tokens: Tokens = {}
    if isinstance(verdict, authority.Allowed) and _has_approvals(operation, verdict):
        if fetched is None:
            will_read = _needs_pre_reads(operation, plan) and not has_just_read
            needs = needs_of(runtime, setup, operation, plan, with_pre_reads=will_read)
            if (fetched := needs.at_hand()) is None:
                return needs
        if isinstance(fetched, Reason):
            verdict = without_token(operation, plan, fetched, decided_ms)
        else:
            tokens = fetched
    elif isinstance(verdict, Wait) and verdict.reasons[0].code in (REFUSED, UNAVAILABLE):
        verdict = without_token(operation, plan, verdict.reasons[0], decided_ms)
    if not isinstance(verdict, authority.Allowed):
        if event := authority.event_for(operation, verdict):
            return await conclude(event)
        # There is nothing new to record, but the driver must know to ask again.
        return replace(operation, wait=Wait("blocked", verdict.reasons)), False

    planned, prepared = plan.steps[operation.open_index], None
    if has_just_read or not (operation.on_trial or _needs_pre_reads(operation, plan)):
        try:
            call = planned.call.in_order(operation.steps[operation.open_index].key_order)
            scope = scope_of(operation, runtime.data_key)
            if MASKED in scope and not operation.may_have_effect:  # better not begun than stuck
                for expression in plan.expressions():
                    expression.refuse_masks(scope)
            prepared = await offload(("step", operation.tool), partial(call.prepare, scope))
        except ExpressionError as error:
            cause = f"step {planned.name} cannot be built: {error}"
            return await conclude(events.Stopped(step_failed("invalid_call", cause)))
    labels = labels_of(setup.config, operation)
    intent = intent_for(runtime.new_id("att"), planned, prepared, verdict, labels, demand)
    command = StartAttempt(operation, runtime.lease, intent, tuple(notes))
    token = tokens.get(prepared.target) if prepared else None
    permit = SendPermit(setup, prepared, token, decided_ms=decided_ms)
    with runtime.permits.issued(intent.attempt_id, permit):
        after = await runtime.record(operation, reading.guarding(command))
    runtime.permits.drop_if_unused(intent.attempt_id, after)
    return after, prepared is None


def _has_approvals(operation: Operation, allowed: authority.Allowed) -> bool:
    """If not, the journal will not start the attempt, so no token is fetched for it."""
    return len(allowed.approvers) >= max(allowed.approvals_required, least_approvals(operation))


def _needs_pre_reads(operation: Operation, plan: Plan) -> bool:
    """Pre-reads are not made again once a send may have changed what they read."""
    has_begun = operation.may_have_effect or operation.open_index > 0
    return bool(plan.before) and not (has_begun and operation.before is not None)


async def _read_first(
    runtime: Runtime,
    setup: Setup,
    op: Operation,
    replica: ReplicaNumber,
    plan: Plan,
    notes: tuple[events.Note, ...],
) -> Conclude | RecordUnreachable:
    """Make the pre-reads. A breaker's trial that has none tests the target with another read."""
    scope = scope_of(op, runtime.data_key)
    if not _needs_pre_reads(op, plan):
        if fault := await try_target(
            setup, plan, plan.steps[op.open_index], at(scope, runtime.now_ms())
        ):
            return RecordUnreachable(op, replica, fault, None, notes)
        return Conclude(op, replica, (), notes)
    read = await read_before(setup, plan, scope, runtime.now_ms)
    if isinstance(read, Unmet) and read.no_token:
        event = authority.event_for(op, without_token(op, plan, read.no_token, runtime.now_ms()))
        assert event is not None  # it had its turn, so it was not waiting
        return Conclude(op, replica, (event,), notes)
    if isinstance(read, Unmet):
        stopped = events.Stopped(step_failed(read.reason.code, read.reason.message))
        if read.fault:
            return RecordUnreachable(op, replica, read.fault, stopped, notes)
        return Conclude(op, replica, (stopped,), notes)
    # What a tool with secrets reads first is likely the secret that it is about to replace.
    shown = unreadable(read.responses) if op.redact else read.without_credentials
    stored = kept(read.responses, shown, runtime.data_key, needed=True)
    probe_names = None if read.probe_names == op.probe_names else read.probe_names
    pre_read = events.PreRead(stored.shown, stored.encrypted, probe_names)
    return Conclude(op, replica, (pre_read,), notes)
