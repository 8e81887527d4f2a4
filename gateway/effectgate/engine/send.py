"""Sends a committed attempt once, and records its outcome."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial

from msgspec import structs

from effectgate.config import Plan, Prepared
from effectgate.engine.conversation import AttemptConversation
from effectgate.engine.health import fault_in, shows_health
from effectgate.engine.lending import lending
from effectgate.engine.replies import is_over, judge, kept_result, pause_ms, stop_after
from effectgate.engine.scopes import vouched
from effectgate.payloads.manifests import scope_of
from effectgate.payloads.masking import holds_mask
from effectgate.runtime.offload import offload
from effectgate.runtime.open_target import OpenTarget
from effectgate.runtime.pacing import give_way
from effectgate.runtime.runtime import Runtime
from effectgate.runtime.watches import Watch
from effectgate.telemetry.spans import span
from effectgate_adapters import Capabilities, Outcome, Reply
from effectgate_adapters.credentials import Token, TokenRefused
from effectgate_journal.commands.progress import FinishAttempt
from effectgate_journal.errors import JournalUnavailable
from effectgate_journal.model import events
from effectgate_journal.model.operation import Operation, Step, Stop
from effectgate_journal.model.scopes import Trusted
from effectgate_journal.rules.permit import ABANDONED, check_permit, time_left_ms

_CANCELLED = Reply(Outcome.UNKNOWN, "cancelled while it ran; its processes were ended")


async def send(runtime: Runtime, watch: Watch, operation: Operation, plan: Plan) -> None:
    step = operation.steps[operation.open_index]
    attempt, planned = step.attempts[-1], plan.steps[operation.open_index]
    # Nothing is awaited from here until the adapter has the request, so these checks are the last.
    permit, now = runtime.permits.take(attempt.id), runtime.now()
    has_reloaded = permit is not None and permit.setup is not runtime.setup
    if unsent := check_permit(operation, permit, runtime.lease, now, has_reloaded):
        stop = ABANDONED if permit and permit.is_abandoned else None
        command = FinishAttempt(operation.id, attempt.replica, unsent, stop)
        return await runtime.commit_with_retry(operation, command)
    assert permit is not None and permit.request is not None
    opened, timeout_s = permit.setup.targets[attempt.target], time_left_ms(attempt, now) / 1000
    with opened.replies.reservation() as reservation:
        with (
            span("attempt", operation, step=step.name, target=attempt.target),
            lending(runtime.data_key, operation, plan, attempt.target),
            AttemptConversation(runtime, watch, operation, planned, opened, permit.token),
        ):
            reply = await _exchange(opened, permit.request, permit.token, timeout_s, watch)
        await reservation.arrived(reply)
        await give_way(len(operation.manifest))
        finished, stop, is_healthy = await _outcome(runtime, operation, plan, opened, reply)
        values: tuple[Trusted, ...] = ()
        if finished.outcome == "applied" and not reply.is_error:
            values = await vouched(runtime, permit.setup.config, operation, opened, reply.response)
        del reply  # the journal may be long in taking it
        short = runtime.large_results.divert(operation, finished)
        command = FinishAttempt(operation.id, attempt.replica, short, stop, is_healthy, values)
        if short.omitted and operation.hinted_read:
            with suppress(JournalUnavailable):
                await runtime.commit(command)
                return None
            # Its caller may not wait for the journal, and a second call may answer otherwise.
            command = replace(command, finished=finished)
        del finished
        return await runtime.commit_with_retry(operation, command)


async def _exchange(
    opened: OpenTarget, prepared: Prepared, token: Token | None, timeout_s: float, watch: Watch
) -> Reply:
    """Send the request. A cancellation interrupts it only if that really ends the work."""
    if not Capabilities.of(opened.target.kind).stops_on_cancel:
        return await opened.send(prepared.request, timeout_s, token)
    try:
        async with asyncio.timeout(None) as interruption:
            guard = asyncio.create_task(_interrupt_on_cancel(watch, interruption))
            try:
                return await opened.send(prepared.request, timeout_s, token)
            finally:
                guard.cancel()
    except TimeoutError:
        return _CANCELLED


async def _interrupt_on_cancel(watch: Watch, interruption: asyncio.Timeout) -> None:
    while True:
        ticks = watch.ticks
        with suppress(JournalUnavailable):
            operation = await watch.current()
            if operation and operation.stop and operation.stop.reasons[0].code == "cancelled":
                return interruption.reschedule(0)
        await watch.news(ticks, 1.0)


async def _outcome(
    runtime: Runtime, operation: Operation, plan: Plan, opened: OpenTarget, reply: Reply
) -> tuple[events.AttemptFinished, Stop | None, bool]:
    step, planned = operation.steps[operation.open_index], plan.steps[operation.open_index]
    target, scope = opened.target.name, scope_of(operation, runtime.data_key)
    judged = await offload(("reply", target), partial(judge, reply, planned, target, scope))
    reply = judged.reply
    detail, record = opened.masked([reply.detail, reply.record])
    result = kept_result(runtime.data_key, operation, plan, opened.masked, judged.result)
    hides_a_token = opened.tokens is not None and holds_mask([record, result.shown])
    finished = events.AttemptFinished(
        step.name,
        step.attempts[-1].id,
        reply.outcome.value,
        detail,
        record,
        result.shown,
        answered=is_over(reply),
        errored=reply.is_error and reply.outcome is Outcome.UNKNOWN and not reply.in_progress,
        masked=result.masked
        or hides_a_token
        or (record is not reply.record and record != reply.record),
        encrypted=result.encrypted,
        pause_ms=pause_ms(reply, step, plan.retry, runtime.random),
        fault=None if reply is _CANCELLED else fault_in(reply),
    )
    if isinstance(reply, TokenRefused) and not _has_a_new_token(step):
        return structs.replace(finished, token_refused=True, pause_ms=0, fault=None), None, False
    return finished, stop_after(judged, operation, detail), shows_health(reply)


def _has_a_new_token(step: Step) -> bool:
    """Whether the attempt in flight is already the second try after a 401."""
    earlier = step.tried[:-1]
    return bool(earlier) and earlier[-1].token_refused
