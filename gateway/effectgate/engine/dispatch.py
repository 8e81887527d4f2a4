"""Before each send: a fresh decision, any pre-reads, then the commit of the attempt."""

from contextlib import nullcontext
from functools import partial

from msgspec.structs import replace

from effectgate.config import ExpressionError, Plan
from effectgate.config.expressions.cel import MASKED
from effectgate.engine.authorize import Barred, current_authority
from effectgate.engine.reading import read_before
from effectgate.payloads.manifests import scope_of
from effectgate.payloads.masking import REDACTED
from effectgate.payloads.redaction import carries_mask, kept, unreadable
from effectgate.runtime.aside import aside
from effectgate.runtime.byte_budget import footprint
from effectgate.runtime.pacing import give_way
from effectgate.runtime.runtime import Runtime, Stage, Ticket
from effectgate.runtime.setup import Setup
from effectgate.telemetry.spans import span
from effectgate_journal.commands.dispatch import Intent, StartAttempt
from effectgate_journal.commands.progress import Conclude
from effectgate_journal.model import events
from effectgate_journal.model.operation import Operation, Reason, Stop, Wait
from effectgate_journal.model.states import State

_LARGE_ARGUMENTS_BYTES = 2**19


async def dispatch(
    runtime: Runtime, operation: Operation, replica: int, plan: Plan, *, has_just_read: bool = False
) -> Operation | None:
    """The operation once this was recorded, or None if things changed before it could be.

    Until something may have applied, pre-reads are good only for the send that follows at once.
    """
    notes: list[events.Note] = []
    is_large = footprint(operation)[1] > _LARGE_ARGUMENTS_BYTES
    # Pre-reads are made outside it, or one slow target would hold up every large operation.
    async with runtime.dispatching_large if is_large else nullcontext():
        await give_way(len(operation.manifest))
        if runtime.stage is not Stage.RUNNING:
            return None
        setup = runtime.setup
        after, must_read = await _ask(
            runtime, setup, operation, replica, plan, notes, has_just_read
        )
    if not must_read or after is None or after.wait or after.stop or not after.turn:
        return after
    # It holds its resource now, so what it reads stays true as far as this gateway can see to it.
    if after.version != operation.version:
        notes.clear()
    read = await _pre_read(runtime, setup, after, plan)
    after = await runtime.record(operation, Conclude(after, replica, (read,), tuple(notes)))
    if after and isinstance(read, events.PreRead) and runtime.stage is Stage.RUNNING:
        return await dispatch(runtime, after, replica, plan, has_just_read=True)
    return after


async def _ask(
    runtime: Runtime,
    setup: Setup,
    operation: Operation,
    replica: int,
    plan: Plan,
    notes: list[events.Note],
    has_just_read: bool,
) -> tuple[Operation | None, bool]:
    """What the journal made of it, and whether it asked only for a turn to make its pre-reads."""
    with span("authority", operation):
        authority = await current_authority(
            setup, operation, runtime.now(), runtime.data_key, notes
        )
    if setup is not runtime.setup:
        return None, False
    decided_ms = runtime.now_ms()

    async def conclude(event: _Conclusion) -> tuple[Operation | None, bool]:
        command = Conclude(operation, replica, (event,), tuple(notes))
        return await runtime.record(operation, command), False

    if isinstance(authority, Barred):
        event = _barred(operation, authority)
        if event is None:  # nothing new to record, but the driver must know to ask again
            return replace(operation, wait=Wait("blocked", authority.reasons)), False
        return await conclude(event)

    planned = plan.steps[operation.open_index]
    if carries_mask(operation, operation.fetched) and setup.masks():
        cause = f"its arguments hold {REDACTED}, which would replace the true value at the target"
        return await conclude(_failure("invalid_call", cause))
    prepared = None
    if not plan.before or has_just_read or _keeps_pre_reads(operation):
        try:
            call = planned.call.in_order(operation.steps[operation.open_index].key_order)
            scope = scope_of(operation, runtime.data_key)
            if MASKED in scope and not operation.may_have_effect:  # better not begun than stuck
                for expression in plan.expressions():
                    expression.refuse_masks(scope)
            prepared = await aside(("step", operation.tool), partial(call.prepare, scope))
        except ExpressionError as error:
            cause = f"step {planned.name} cannot be built: {error}"
            return await conclude(_failure("invalid_call", cause))
    intent = Intent(
        runtime.new_id("att"),
        prepared.target if prepared else None,
        planned.timeout_ms,
        authority.approvals_required,
        authority.approvers,
        planned.lookup_finds,
        planned.names_its_operation,
    )
    with runtime.ticketed(intent.attempt_id, Ticket(setup, prepared, decided_ms)):
        after = await runtime.record(
            operation, StartAttempt(operation, runtime.lease, intent, tuple(notes))
        )
    runtime.keep_ticket_if_used(intent.attempt_id, after)
    return after, prepared is None


def _keeps_pre_reads(operation: Operation) -> bool:
    """A resend has the first send's bytes, and what has applied may have changed what was read."""
    has_begun = operation.may_have_effect or operation.open_index > 0
    return has_begun and operation.before is not None


_Conclusion = events.Waiting | events.Stopped | events.PreRead


def _barred(operation: Operation, barred: Barred) -> events.Stopped | events.Waiting | None:
    if barred.is_denial and not operation.may_have_effect:
        return events.Stopped(Stop(State.DENIED, barred.reasons))
    wait, former = Wait("blocked", barred.reasons), operation.wait
    if former and former.on == "approval" and not barred.is_denial:
        return None  # it still waits for a person, as far as anyone can tell
    if former and _codes(former) == _codes(wait):
        return None
    return events.Waiting(wait, operation.approvals_required)


def _codes(wait: Wait) -> list[str]:
    return [reason.code for reason in wait.reasons]


async def _pre_read(
    runtime: Runtime, setup: Setup, operation: Operation, plan: Plan
) -> _Conclusion:
    read = await read_before(setup, plan, scope_of(operation, runtime.data_key))
    if isinstance(read, Reason):
        return _failure(read.code, read.message)
    # What a tool with secrets reads first is likely the secret that it is about to replace.
    shown = unreadable(read.responses) if operation.redact else read.without_credentials
    stored = kept(read.responses, shown, runtime.data_key, needed=True)
    return events.PreRead(stored.shown, stored.encrypted)


def _failure(code: str, message: str) -> events.Stopped:
    return events.Stopped(Stop(State.FAILED, (Reason(code, message),), this_step_only=True))
