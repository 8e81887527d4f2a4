"""Carries what a target says during an attempt to its caller, and the caller's answers back.

Progress and log messages go straight to whoever waits here. A request for input is recorded as the
operation's question, and the attempt waits until the journal has the answers. The target may act on
them, so they are released only if the operation would be allowed to send now.
"""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial

from msgspec.json import encode

from effectgate.config import Step
from effectgate.engine.authorize import CurrentConfiguration, intent_for
from effectgate.engine.clients import can_answer
from effectgate.engine.questions import sealed, unsealed
from effectgate.engine.scopes import ScopeReading, until_current
from effectgate.errors import EffectgateError
from effectgate.identity import caller_name
from effectgate.payloads.masking import Masker
from effectgate.payloads.redaction import redaction
from effectgate.runtime.listeners import CLIENT_ERROR, LARGEST_MESSAGE_BYTES
from effectgate.runtime.open_target import OpenTarget
from effectgate.runtime.runtime import Runtime, Stage
from effectgate.runtime.watches import Watch
from effectgate_adapters.conversation import (
    NoInput,
    current_caller,
    current_conversation,
    current_delegation,
)
from effectgate_adapters.credentials import Token
from effectgate_journal.commands.inputs import ConfirmAttempt, DropInput, ReleaseInput, RequestInput
from effectgate_journal.errors import Fenced, JournalUnavailable, Undecryptable
from effectgate_journal.model import events
from effectgate_journal.model.operation import Json, Operation, Question, Reason
from effectgate_journal.rules import authority
from effectgate_journal.rules.permit import Permit, check_permit, time_left_ms

_PROGRESS = "notifications/progress"
_PASSED_ON = (_PROGRESS, "notifications/message", "notifications/elicitation/complete")
_MOST_QUESTIONS = 100
_MOST_REQUESTS = 32
"""In one question."""
_MOST_ASKED_BYTES = 8 * LARGEST_MESSAGE_BYTES
_LONGEST_MARGIN_S = 5.0
"""The target is told this long before the attempt's timeout, or a tenth of that if it is less."""
_JOURNAL_PAUSE_S = 0.25

_TIMED_OUT = Reason("timed_out", "no answer came within the tool's timeout")
_WITHDRAWN = Reason("withdrawn", "the target no longer wanted an answer")
_SHUTTING_DOWN = Reason("shutting_down", "the gateway is shutting down")
_NO_ANSWER = Reason("no_answer", "the caller did not answer")
_LOST = Reason("attempt_lost", "this gateway no longer holds the attempt")


class _Ended(EffectgateError):
    """The question ends with nothing passed on."""

    def __init__(self, reason: Reason, notes: tuple[events.Note, ...] = ()) -> None:
        super().__init__(reason.message)
        self.reason, self.notes = reason, notes

    def for_the_target(self) -> NoInput:
        """The words of a policy or an operator are not for it."""
        if self.reason in (_TIMED_OUT, _SHUTTING_DOWN, _NO_ANSWER, _LOST):
            return NoInput(self.reason.message)
        return NoInput(f"the gateway does not let this call go on ({self.reason.code})")


class _WhileRunning(CurrentConfiguration):
    async def drift(self) -> None:
        """The server is running the call already, and may answer nothing else until it is done."""


def caller_of(operation: Operation) -> str:
    proposer = operation.proposer
    subject, task_id = (
        operation.serves or proposer.subject,
        proposer.task_id or operation.serves_task,
    )
    return caller_name(operation.tenant, subject, task_id)


@contextmanager
def serving(caller: str, delegation: str | None) -> Iterator[None]:
    """Tell adapters whose requests these are."""
    former, former_user = current_caller.set(caller), current_delegation.set(delegation)
    try:
        yield
    finally:
        current_caller.reset(former)
        current_delegation.reset(former_user)


class AttemptConversation:
    """The `Conversation` of the attempt in flight. Enter it to make it the current one."""

    def __init__(
        self,
        runtime: Runtime,
        watch: Watch,
        operation: Operation,
        planned: Step,
        opened: OpenTarget,
        token: Token | None,
    ) -> None:
        self._runtime, self._watch, self._operation = runtime, watch, operation
        self._planned, self._opened, self._token = planned, opened, token
        self._step = operation.steps[operation.open_index]
        self._attempt = self._step.attempts[-1]
        self._turn = asyncio.Lock()
        self._questions = self._asked_bytes = 0
        self._number = operation.questions_asked
        self._hide: Masker | None = None
        self._is_over = False

    def __enter__(self) -> None:
        self._former = current_conversation.set(self)

    def __exit__(self, *_: object) -> None:
        self._is_over = True
        current_conversation.reset(self._former)

    @property
    def client(self) -> str:
        return self._operation.client.label if self._operation.client else ""

    @property
    def capabilities(self) -> Mapping[str, Json]:
        return self._operation.client.capabilities if self._operation.client else {}

    @property
    def may_send_twice(self) -> bool:
        return self._operation.kind == "read" or self._step.resend == "always"

    @property
    def only_reads(self) -> bool:
        return self._operation.only_reads

    async def confirm(self) -> None:
        try:
            while not self._is_over and (op := await self._watch.current()):
                if await until_current(partial(self._release, op, None)):
                    return
        except (Fenced, Undecryptable, JournalUnavailable):
            pass
        except _Ended as ended:
            raise ended.for_the_target() from None
        raise _Ended(_LOST).for_the_target()

    def notify(self, method: str, params: Mapping[str, Json]) -> None:
        if self._is_over or method not in _PASSED_ON:
            return
        said = {name: value for name, value in params.items() if name != "progressToken"}
        if len(encode(said)) > LARGEST_MESSAGE_BYTES:
            return
        shown = self.masked(said)
        if method == _PROGRESS and any(shown.get(n) != said.get(n) for n in ("progress", "total")):
            return  # a mask is no number
        self._runtime.listeners.tell(self._operation.id, method, shown)

    async def ask(self, requests: Mapping[str, Json]) -> Mapping[str, Json]:
        if not requests:
            return {}
        self._admit(requests)
        timeout_s = (self._attempt.deadline_ms - self._attempt.started_ms) / 1000
        left_s = time_left_ms(self._attempt, self._runtime.now()) / 1000
        end_s = asyncio.get_running_loop().time() + left_s - min(timeout_s / 10, _LONGEST_MARGIN_S)
        async with self._turn:  # whoever has it gives up at the same time
            self._number += 1
            ended: _Ended | None = _Ended(_WITHDRAWN)
            try:
                async with asyncio.timeout_at(end_s):
                    answers = await self._exchange(self._question(requests))
                ended = None
                if refused := next((each for each in answers if CLIENT_ERROR in each), None):
                    raise NoInput("the caller's client refused the request", refused[CLIENT_ERROR])
                return dict(zip(requests, answers, strict=True))
            except TimeoutError:
                ended = _Ended(_TIMED_OUT)
            except (Fenced, Undecryptable):
                ended = _Ended(_LOST)
            except _Ended as error:
                ended = error
            finally:
                if ended:
                    dropped = events.InputDropped(self._number, ended.reason)
                    drop = DropInput(self._operation.id, dropped, ended.notes)
                    self._runtime.commit_in_background(self._operation.id, drop)
        raise ended.for_the_target()

    def _admit(self, requests: Mapping[str, Json]) -> None:
        """Raises `NoInput` for a question that is not even recorded."""
        if not all(can_answer(self._operation.client, each) for each in requests.values()):
            raise NoInput("the caller's client cannot answer this kind of request")
        size_bytes = len(encode(dict(requests)))
        if size_bytes > LARGEST_MESSAGE_BYTES or len(requests) > _MOST_REQUESTS:
            most = f"{_MOST_REQUESTS} requests and {LARGEST_MESSAGE_BYTES} bytes"
            raise NoInput(f"a request for input may have at most {most}")
        self._questions += 1
        self._asked_bytes += size_bytes
        if self._questions > _MOST_QUESTIONS or self._asked_bytes > _MOST_ASKED_BYTES:
            most = f"{_MOST_QUESTIONS} times, and for {_MOST_ASKED_BYTES} bytes in all"
            raise NoInput(f"one call may ask for input at most {most}")

    def masked(self, value: Json) -> Json:
        runtime, op = self._runtime, self._operation
        if self._hide is None:
            self._hide = redaction(runtime.setup.config, op, runtime.data_key, op.fetched)[1]
        return self._hide(self._opened.masked_message(value, self._token))

    def _question(self, requests: Mapping[str, Json]) -> Question:
        keys = list(requests)
        if self.masked(keys) != keys:  # masked keys might no longer differ
            keys = [f"request-{index}" for index in range(len(keys))]
        shown = {
            key: {"method": each["method"], "params": self.masked(each.get("params") or {})}
            for key, each in zip(keys, requests.values(), strict=True)
        }
        encrypted = sealed(self._runtime.data_key, self._attempt.id, self._number, shown)
        methods = tuple(each["method"] for each in shown.values())
        return Question(self._number, self._attempt.id, methods, encrypted)

    async def _exchange(self, question: Question) -> list[Json]:
        """Record the question, and return its answers in order once they may be passed on."""
        if self._is_over:
            raise _Ended(_LOST)
        runtime, watch, is_recorded = self._runtime, self._watch, False
        request = RequestInput(self._operation.id, self._attempt.replica, question)
        while True:
            ticks = watch.ticks
            try:
                if not is_recorded:
                    watch.offer(await runtime.record(self._operation, request))
                    is_recorded = True
                op = await watch.current()
                if op is None or op.question is None or op.question.number != question.number:
                    raise _Ended(_NO_ANSWER)
                if op.stop:
                    raise _Ended(op.stop.reasons[0])
                if not op.question.unanswered:
                    if await until_current(partial(self._release, op, question.number)):
                        answers = sorted(op.question.answers, key=lambda each: each.index)
                        return [unsealed(runtime.data_key, each.encrypted) for each in answers]
                    continue
            except JournalUnavailable:
                watch.mark_stale()
                await asyncio.sleep(_JOURNAL_PAUSE_S)
                continue
            if runtime.stage is not Stage.RUNNING:
                raise _Ended(_SHUTTING_DOWN)
            await watch.news(ticks, None)

    async def _release(self, op: Operation, number: int | None, reading: ScopeReading) -> bool:
        """False if the configuration changed while it was being judged. Raises `_Ended`."""
        runtime, notes = self._runtime, list[events.Note]()
        setup = runtime.setup
        scope, now = await reading.read(runtime, setup, op), runtime.now()
        earlier = reading.earlier.facts
        known = _WhileRunning(setup, runtime.data_key, op, now, notes, scope=scope, earlier=earlier)
        known.for_shadow = reading.for_shadow
        verdict = await authority.authorize(op, now, known)
        if setup is not runtime.setup:
            return False
        if not isinstance(verdict, authority.Allowed):
            raise _Ended(verdict.reasons[0], tuple(notes))
        permit = Permit(decided_ms=runtime.now_ms())
        intent = intent_for(self._attempt.id, self._planned, None, verdict)
        judged = runtime.lease, intent, tuple(notes)
        command: ConfirmAttempt | ReleaseInput = (
            ConfirmAttempt(op.id, *judged)
            if number is None
            else ReleaseInput(op.id, number, *judged)
        )
        after = await runtime.record(op, reading.guarding(command))
        if isinstance(after, Reason):
            raise _Ended(after)
        # Nothing is awaited from here until the adapter has the answers.
        unsent = check_permit(
            after, permit, runtime.lease, runtime.now(), setup is not runtime.setup
        )
        if unsent and unsent.withheld:
            raise _Ended(Reason("withheld", unsent.detail))
        if time_left_ms(self._attempt, runtime.now()) <= 0:  # this process may have been frozen
            raise _Ended(_TIMED_OUT)
        return True
