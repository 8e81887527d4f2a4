"""Before each send: a fresh decision, any pre-reads, then the commit of the attempt."""

from contextlib import nullcontext
from functools import partial

from msgspec.structs import replace

from effectgate.config import ExpressionError, Plan
from effectgate.config.expressions import MASKED
from effectgate.engine.aside import aside
from effectgate.engine.authority import Barred, current_authority
from effectgate.engine.byte_budget import footprint
from effectgate.engine.core import Core, Stage, Ticket
from effectgate.engine.manifests import scope_of
from effectgate.engine.masking import REDACTED
from effectgate.engine.pacing import give_way
from effectgate.engine.reading import read_before
from effectgate.engine.redaction import carries_mask, kept, unreadable
from effectgate.engine.setup import Setup
from effectgate.engine.tracing import span
from effectgate_journal import facts
from effectgate_journal.commands.dispatch import Intent, StartAttempt
from effectgate_journal.commands.progress import Conclude
from effectgate_journal.operation import Operation, Reason, Stop, Wait
from effectgate_journal.states import State

_LARGE_ARGUMENTS_BYTES = 2**19


async def dispatch(
    core: Core, operation: Operation, replica: int, plan: Plan, *, has_just_read: bool = False
) -> Operation | None:
    """The operation once this was recorded, or None if things changed before it could be.

    Until something may have applied, pre-reads are good only for the send that follows at once.
    """
    notes: list[facts.Note] = []
    is_large = footprint(operation)[1] > _LARGE_ARGUMENTS_BYTES
    # Pre-reads are made outside it, or one slow target would hold up every large operation.
    async with core.dispatching_large if is_large else nullcontext():
        await give_way(len(operation.manifest))
        if core.stage is not Stage.RUNNING:
            return None
        setup = core.setup
        after, must_read = await _ask(core, setup, operation, replica, plan, notes, has_just_read)
    if not must_read or after is None or after.wait or after.stop or not after.turn:
        return after
    # It holds its resource now, so what it reads stays true as far as this gateway can see to it.
    if after.version != operation.version:
        notes.clear()
    read = await _pre_read(core, setup, after, plan)
    after = await core.record(operation, Conclude(after, replica, (read,), tuple(notes)))
    if after and isinstance(read, facts.PreRead) and core.stage is Stage.RUNNING:
        return await dispatch(core, after, replica, plan, has_just_read=True)
    return after


async def _ask(
    core: Core,
    setup: Setup,
    operation: Operation,
    replica: int,
    plan: Plan,
    notes: list[facts.Note],
    has_just_read: bool,
) -> tuple[Operation | None, bool]:
    """What the journal made of it, and whether it asked only for a turn to make its pre-reads."""
    with span("authority", operation):
        authority = await current_authority(setup, operation, core.now(), core.data_key, notes)
    if setup is not core.setup:
        return None, False
    decided_ms = core.now_ms()

    async def conclude(fact: _Conclusion) -> tuple[Operation | None, bool]:
        command = Conclude(operation, replica, (fact,), tuple(notes))
        return await core.record(operation, command), False

    if isinstance(authority, Barred):
        fact = _barred(operation, authority)
        if fact is None:  # nothing new to record, but the driver must know to ask again
            return replace(operation, wait=Wait("blocked", authority.reasons)), False
        return await conclude(fact)

    planned = plan.steps[operation.open_index]
    if carries_mask(operation, operation.fetched) and setup.masks():
        cause = f"its arguments hold {REDACTED}, which would replace the true value at the target"
        return await conclude(_failure("invalid_call", cause))
    prepared = None
    if not plan.before or has_just_read or _keeps_pre_reads(operation):
        try:
            call = planned.call.in_order(operation.steps[operation.open_index].key_order)
            scope = scope_of(operation, core.data_key)
            if MASKED in scope and not operation.may_have_effect:  # better not begun than stuck
                for expression in plan.expressions():
                    expression.refuse_masks(scope)
            prepared = await aside(("step", operation.tool), partial(call.prepare, scope))
        except ExpressionError as error:
            cause = f"step {planned.name} cannot be built: {error}"
            return await conclude(_failure("invalid_call", cause))
    intent = Intent(
        core.new_id("att"),
        prepared.target if prepared else None,
        planned.timeout_ms,
        authority.approvals_required,
        authority.approvers,
        planned.lookup_finds,
        planned.names_its_operation,
    )
    with core.ticketed(intent.attempt_id, Ticket(setup, prepared, decided_ms)):
        after = await core.record(
            operation, StartAttempt(operation, core.lease, intent, tuple(notes))
        )
    core.keep_ticket_if_used(intent.attempt_id, after)
    return after, prepared is None


def _keeps_pre_reads(operation: Operation) -> bool:
    """A resend has the first send's bytes, and what has applied may have changed what was read."""
    has_begun = operation.may_have_effect or operation.open_index > 0
    return has_begun and operation.before is not None


_Conclusion = facts.Waiting | facts.Stopped | facts.PreRead


def _barred(operation: Operation, barred: Barred) -> facts.Stopped | facts.Waiting | None:
    if barred.is_denial and not operation.may_have_effect:
        return facts.Stopped(Stop(State.DENIED, barred.reasons))
    wait, former = Wait("blocked", barred.reasons), operation.wait
    if former and former.on == "approval" and not barred.is_denial:
        return None  # it still waits for a person, as far as anyone can tell
    if former and _codes(former) == _codes(wait):
        return None
    return facts.Waiting(wait, operation.approvals_required)


def _codes(wait: Wait) -> list[str]:
    return [reason.code for reason in wait.reasons]


async def _pre_read(core: Core, setup: Setup, operation: Operation, plan: Plan) -> _Conclusion:
    read = await read_before(setup, plan, scope_of(operation, core.data_key))
    if isinstance(read, Reason):
        return _failure(read.code, read.message)
    # What a tool with secrets reads first is likely the secret that it is about to replace.
    shown = unreadable(read.responses) if operation.redact else read.without_credentials
    stored = kept(read.responses, shown, core.data_key, needed=True)
    return facts.PreRead(stored.shown, stored.encrypted)


def _failure(code: str, message: str) -> facts.Stopped:
    return facts.Stopped(Stop(State.FAILED, (Reason(code, message),), this_step_only=True))
