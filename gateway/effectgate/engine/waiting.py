"""Waits on a caller's behalf until an operation ends or needs a person.

The journal records when a proposer leaves without the final answer, and when it finally gets it.
Between the two, an identical call from that proposer is a retry and gets the same operation. For
a read, `picking_up` adds that the answer must still be fresh.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterable
from contextlib import nullcontext
from functools import partial
from typing import TypeAlias

from effectgate.engine import access
from effectgate.engine.questions import open_requests
from effectgate.engine.signing_in import USER_TOKEN_NEEDED
from effectgate.identity import Principal
from effectgate.runtime.large_results import Recipient
from effectgate.runtime.listeners import InputRequests, Listener
from effectgate.runtime.pacing import give_way
from effectgate.runtime.runtime import Runtime, Stage
from effectgate.runtime.watches import Watch
from effectgate_journal.commands.answers import GiveAnswer, OweAnswer, could_owe_answer
from effectgate_journal.errors import JournalUnavailable
from effectgate_journal.model.operation import Operation
from effectgate_journal.rules.authority import OUTAGES

LONGEST_WAIT_S = 300
"""For a request that can be told nothing meanwhile, unless it waits for as long as its client."""
_LAST_WAIT_S = 10
_QUICK_S = 0.1
_MOST_WAITING = 10_000
"""A wait outlasts its connection, so the number of connections does not bound these."""


HangUp: TypeAlias = Callable[[], Awaitable[object]]
"""A function that returns once the caller has disconnected."""


async def answer_to_call(
    runtime: Runtime,
    caller: Principal,
    operation: Operation,
    wait_s: float,
    hang_up: HangUp | None = None,
    listener: Listener | None = None,
) -> Operation:
    """Like `answer`, for the request that made the call, which may be handed a large result."""
    as_read = runtime.left_reads.awaited(operation) if operation.only_reads else nullcontext()
    with runtime.large_results.awaited(operation) as recipient, as_read:
        operation = await _answer(
            runtime, caller, operation, wait_s, hang_up, listener, is_call=True
        )
    if recipient.answer and not operation.ending:  # no later request could be sure to get it
        operation = await until(runtime, operation, _LAST_WAIT_S, partial(_needs_a_person, runtime))
        if not (operation.ending or operation.hinted_read):  # that one may have changed something
            raise JournalUnavailable("the answer could not be recorded in time")
    return await _whole(runtime, operation, recipient)


async def answer(
    runtime: Runtime,
    caller: Principal,
    operation: Operation,
    wait_s: float,
    hang_up: HangUp | None = None,
    listener: Listener | None = None,
) -> Operation:
    """Wait up to `wait_s`, and return the operation to show. Raises `JournalUnavailable`.

    `wait_s` may be infinite. A listener hears nothing unless the call is the caller's own.
    """
    latest = await _answer(runtime, caller, operation, wait_s, hang_up, listener)
    # The journal's reads already pace an unchanged operation. Pacing it again would pile up copies.
    is_as_read = latest is operation and not latest.omitted
    return latest if is_as_read else await _whole(runtime, latest, None)


async def _whole(runtime: Runtime, operation: Operation, recipient: Recipient | None) -> Operation:
    omitted_bytes = operation.omitted.size_bytes if operation.omitted else 0
    await give_way(len(operation.manifest) + omitted_bytes)
    return runtime.large_results.whole(operation, recipient)


async def _answer(
    runtime: Runtime,
    caller: Principal,
    operation: Operation,
    wait_s: float,
    hang_up: HangUp | None,
    listener: Listener | None,
    *,
    is_call: bool = False,
) -> Operation:
    is_theirs = access.shares_answer(caller, operation)
    will_wait = wait_s > 0 and not operation.ending
    always_owes, may_miss = is_theirs and operation.known_by_content, is_call and will_wait
    # The answer to a hinted read is stored if its caller has gone, however large it is.
    must_know = always_owes or operation.hinted_read
    minds_leaving = will_wait and (must_know or is_theirs or wait_s == math.inf)
    leaving = _Leaving(hang_up if minds_leaving else None, at_once=must_know)
    wait_s = wait_s if listener or wait_s == math.inf else min(wait_s, LONGEST_WAIT_S)
    listener = listener if access.is_own_call(caller, operation) else None
    waiter = _Waiter(runtime, listener)
    try:
        operation = await waiter.wait(operation, wait_s, leaving)
        is_listening = not leaving.has_gone
    except asyncio.CancelledError:
        if is_theirs and (always_owes or may_miss):
            _note_leaving(runtime, operation)
            runtime.commit_in_background(operation.id, OweAnswer(operation.id))
        raise
    finally:
        leaving.close()
    is_slow_read = operation.only_reads and not (operation.ending or waiter.has_had_enough)
    has_missed = may_miss and (is_slow_read or not is_listening)
    if is_theirs and (always_owes or has_missed):
        _note_leaving(runtime, operation)
        if could_owe_answer(operation):
            operation = await _owe_answer(runtime, operation)
    if is_theirs and is_listening and operation.ending and operation.answer_owed:
        try:
            return await runtime.commit(GiveAnswer(operation.id))
        except JournalUnavailable as error:  # the call has been made, whatever became of this
            raise JournalUnavailable(
                str(error), maybe_committed=True, operation_id=operation.id
            ) from error
    return operation


def _note_leaving(runtime: Runtime, operation: Operation) -> None:
    if operation.only_reads and not operation.key_digest:
        runtime.left_reads.add(operation)


class _Leaving:
    """Notices that a caller has hung up.

    Watching costs a task. Where only picking up depends on it, quick calls are spared that.
    """

    def __init__(self, hang_up: HangUp | None, *, at_once: bool) -> None:
        self.watch: Watch | None = None
        """It is woken when the caller goes."""
        self._gone: asyncio.Future[object] | None = None
        self._timer: asyncio.TimerHandle | None = None
        if hang_up and at_once:
            self._start(hang_up)
        elif hang_up:
            self._timer = asyncio.get_running_loop().call_later(_QUICK_S, self._start, hang_up)

    def _start(self, hang_up: HangUp) -> None:
        self._gone = asyncio.ensure_future(hang_up())
        self._gone.add_done_callback(self._wake)

    def _wake(self, _: object) -> None:
        if self.watch:
            self.watch.wake()

    @property
    def has_gone(self) -> bool:
        return self._gone is not None and self._gone.done()

    def close(self) -> None:
        self.watch = None
        if self._timer:
            self._timer.cancel()
        if self._gone:
            self._gone.cancel()


class _Waiter:
    """One request's wait. It shows the operation's questions to the request's listener, if any."""

    def __init__(self, runtime: Runtime, listener: Listener | None) -> None:
        self._runtime, self._listener = runtime, listener
        self._shown: int | None = None
        """The question that its client is answering. No time limit runs meanwhile."""
        self._starts_over = False
        self.has_had_enough = False
        """The operation needs a person, or the listener has ended the wait."""

    async def wait(self, operation: Operation, wait_s: float, leaving: _Leaving) -> Operation:
        runtime, listener = self._runtime, self._listener
        try:
            with runtime.listeners.attached(operation.id, listener) if listener else nullcontext():
                while True:
                    self._starts_over, limit_s = False, math.inf if self._shown else wait_s
                    operation = await until(runtime, operation, limit_s, self._is_enough, leaving)
                    if not self._starts_over:
                        return operation
        finally:
            if listener and operation.client:  # another request may have to take its question
                runtime.watches.wake(operation.id)

    async def _is_enough(self, operation: Operation) -> bool:
        question = operation.question
        number = question.number if question and question.unanswered else None
        if self._shown and self._shown != number:
            self._shown, self._starts_over = None, True
        elif number is None:
            self.has_had_enough = await _needs_a_person(self._runtime, operation)
        elif self._listener and not self._shown and (asked := self._for(self._listener, operation)):
            self._shown, self.has_had_enough = number, await self._listener.on_input(asked)
            self._starts_over = not self.has_had_enough
        elif not self._shown:  # it needs a person, unless a request here can ask its client
            others = self._runtime.listeners.of(operation.id)
            self.has_had_enough = not any(self._for(each, operation) for each in others)
        return self.has_had_enough or self._starts_over

    def _for(self, listener: Listener, operation: Operation) -> InputRequests | None:
        client = listener.client
        return open_requests(self._runtime, operation, client) if client else None


async def note_as_told(
    runtime: Runtime, caller: Principal, operations: Iterable[Operation]
) -> None:
    """Record that the caller is being shown these outcomes. Raises `JournalUnavailable`."""
    owed = (each for each in operations if each.ending and each.answer_owed)
    theirs = [each for each in owed if access.shares_answer(caller, each)]
    await asyncio.gather(*(runtime.commit(GiveAnswer(each.id)) for each in theirs))


async def _owe_answer(runtime: Runtime, operation: Operation) -> Operation:
    """Record that the final answer is owed, or return the operation if it has ended meanwhile."""
    try:
        latest = await runtime.commit(OweAnswer(operation.id))
    except JournalUnavailable:
        runtime.commit_in_background(operation.id, OweAnswer(operation.id))
        return operation
    return latest if latest and latest.ending else operation


async def until(
    runtime: Runtime,
    operation: Operation,
    wait_s: float,
    is_enough: Callable[[Operation], Awaitable[bool]],
    leaving: _Leaving | None = None,
) -> Operation:
    """Return the operation once it ends, `is_enough` says so, time is up or the caller has gone."""
    if wait_s <= 0 or operation.ending or runtime.load.callers_waiting >= _MOST_WAITING:
        return operation
    loop = asyncio.get_running_loop()
    end_s = loop.time() + wait_s
    runtime.load.callers_waiting += 1
    try:
        with runtime.watches.on(operation.id) as watch:
            if leaving:
                leaving.watch = watch
            while True:
                ticks, pause_s = watch.ticks, float(LONGEST_WAIT_S)
                try:
                    latest = await watch.current()
                    if latest and latest.version >= operation.version:
                        operation = latest
                    if operation.ending or await is_enough(operation):
                        return operation
                except JournalUnavailable:
                    pause_s = 0.25
                left_s = end_s - loop.time()
                if left_s <= 0 or runtime.stage is Stage.STOPPED or (leaving and leaving.has_gone):
                    return operation
                await watch.news(ticks, max(min(left_s, pause_s), 0.001))
    finally:
        runtime.load.callers_waiting -= 1


async def _needs_a_person(runtime: Runtime, operation: Operation) -> bool:
    wait = operation.wait
    if (operation.handoff and not operation.finding) or (wait and wait.on == "approval"):
        return True
    if wait is None or wait.on != "blocked" or wait.reasons[0].code in OUTAGES:
        return False
    if wait.reasons[0].code == "halted":  # it may have been lifted a moment ago
        return bool(await runtime.journal.read.halts_on(operation))
    if wait.reasons[0].code == "quarantined":
        return bool(await runtime.journal.read.quarantine_in_force())
    if wait.reasons[0].code == "credential_expired":  # or renewed
        return (operation.proposer.expires_ms or 0) <= runtime.now_ms()
    if wait.reasons[0].code == USER_TOKEN_NEEDED.code:  # or brought
        is_held = runtime.setup.users.find(operation.proposer.delegation) is not None
        return not (is_held and operation.owner == runtime.lease.replica)
    return True
