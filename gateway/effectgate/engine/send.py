"""Sending a committed attempt, once, and recording what came of it."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial

from effectgate.config import Plan, Prepared
from effectgate.engine.replies import is_over, judge, pause_ms, stop_after
from effectgate.engine.results import kept_result
from effectgate.payloads.manifests import scope_of
from effectgate.runtime.aside import aside
from effectgate.runtime.open_target import OpenTarget
from effectgate.runtime.pacing import give_way
from effectgate.runtime.runtime import Runtime, Ticket
from effectgate.runtime.watches import Watch
from effectgate.telemetry.spans import span
from effectgate_adapters import Outcome, Reply
from effectgate_journal.commands.progress import FinishAttempt
from effectgate_journal.errors import JournalUnavailable
from effectgate_journal.model import events
from effectgate_journal.model.operation import Attempt, Operation, Reason, Stop
from effectgate_journal.model.states import State

_WITHHELD_PAUSE_MS = 20
_OLDEST_DECISION_MS = 5000
"""A policy server can change its mind unannounced while a slow journal commits the attempt."""
_ABANDONED = Stop(
    State.CANCELLED,
    (Reason("journal_unavailable", "its caller was told that the journal was unavailable"),),
)


async def send(runtime: Runtime, watch: Watch, operation: Operation, plan: Plan) -> None:
    step = operation.steps[operation.open_index]
    attempt = step.attempts[-1]
    # Nothing is awaited from here until the adapter has the request, so these checks are the last.
    ticket = runtime.tickets.pop(attempt.id, None)
    now = runtime.now()
    left_ms = now.skew.earliest(attempt.deadline_ms, attempt.skew) - now.ms
    if ticket is None:
        detail = "the gateway lost track of it before it recorded a reply"
        finished = events.AttemptFinished(step.name, attempt.id, "unknown", detail)
    elif ticket.prepared is None:
        finished = _withheld(step.name, attempt, "its commit was not confirmed in time")
    elif cause := _cause_to_withhold(runtime, ticket, operation, attempt):
        finished = _withheld(step.name, attempt, cause)
    elif left_ms * 2 < attempt.deadline_ms - attempt.started_ms:
        detail = "half of its timeout had gone before it could be sent"
        finished = events.AttemptFinished(step.name, attempt.id, "not_sent", detail)
    else:
        line = ticket.setup.lines[attempt.target]
        with line.replies.reservation() as reservation:
            with span("attempt", operation, step=step.name, target=attempt.target):
                reply = await _exchange(line, ticket.prepared, left_ms / 1000, watch)
            await reservation.arrived(reply)
            await give_way(len(operation.manifest))
            finished, stop = await _outcome(runtime, operation, plan, line, reply)
            del reply  # the journal may be long in taking it
            short = runtime.large_results.divert(operation, finished)
            command = FinishAttempt(operation.id, attempt.replica, short, stop)
            if short.omitted and operation.hinted_read:
                with suppress(JournalUnavailable):
                    await runtime.commit(command)
                    return
                # Its caller may not wait for the journal, and a second call may answer otherwise.
                command = replace(command, finished=finished)
            del finished
            await runtime.commit_with_retry(operation, command)
        return
    stop = _ABANDONED if ticket and ticket.is_abandoned else None
    await runtime.commit_with_retry(
        operation, FinishAttempt(operation.id, attempt.replica, finished, stop)
    )


def _cause_to_withhold(
    runtime: Runtime, ticket: Ticket, operation: Operation, attempt: Attempt
) -> str | None:
    if attempt.replica != runtime.lease.replica or not runtime.lease.held(runtime.now()):
        return "this gateway's lease ran out"
    if runtime.now().skew.back_ms != attempt.skew.back_ms:  # the lease may only seem to be held
        return "the journal's clock went back"
    if ticket.setup is not runtime.setup:
        return "the configuration changed"
    if runtime.now_ms() - ticket.decided_ms > _OLDEST_DECISION_MS:
        return "its decision grew old while the journal was slow"
    return "it was stopped" if operation.stop else None


def _withheld(step: str, attempt: Attempt, cause: str) -> events.AttemptFinished:
    detail = f"held back because {cause}"
    return events.AttemptFinished(
        step, attempt.id, "not_sent", detail, withheld=True, pause_ms=_WITHHELD_PAUSE_MS
    )


async def _exchange(line: OpenTarget, prepared: Prepared, timeout_s: float, watch: Watch) -> Reply:
    """Hanging up on a remote target would only lose its reply; a local command can be ended."""
    if line.target.adapter != "command":
        return await line.send(prepared.request, timeout_s)
    try:
        async with asyncio.timeout(None) as interruption:
            guard = asyncio.create_task(_interrupt_on_cancel(watch, interruption))
            try:
                return await line.send(prepared.request, timeout_s)
            finally:
                guard.cancel()
    except TimeoutError:
        return Reply(Outcome.UNKNOWN, "cancelled while it ran; its processes were ended")


async def _interrupt_on_cancel(watch: Watch, interruption: asyncio.Timeout) -> None:
    while True:
        ticks = watch.ticks
        with suppress(JournalUnavailable):
            operation = await watch.current()
            if operation and operation.stop and operation.stop.reasons[0].code == "cancelled":
                return interruption.reschedule(0)
        await watch.news(ticks, 1.0)


async def _outcome(
    runtime: Runtime, operation: Operation, plan: Plan, line: OpenTarget, reply: Reply
) -> tuple[events.AttemptFinished, Stop | None]:
    step, planned = operation.steps[operation.open_index], plan.steps[operation.open_index]
    target, scope = line.target.name, scope_of(operation, runtime.data_key)
    judged = await aside(("reply", target), partial(judge, reply, planned, target, scope))
    reply = judged.reply
    detail, record = line.masked([reply.detail, reply.record])
    result = kept_result(runtime, operation, plan, line.masked, judged.result)
    finished = events.AttemptFinished(
        step.name,
        step.attempts[-1].id,
        reply.outcome.value,
        detail,
        record,
        result.shown,
        answered=is_over(reply),
        errored=reply.is_error and reply.outcome is Outcome.UNKNOWN,
        masked=result.masked or (record is not reply.record and record != reply.record),
        encrypted=result.encrypted,
        pause_ms=pause_ms(reply, step, plan.retry, runtime.random),
    )
    return finished, stop_after(judged, operation, detail)
