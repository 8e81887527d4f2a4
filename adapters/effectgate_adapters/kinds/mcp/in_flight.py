"""Keeps the requests that one session's server may be working on, and whom each is for."""

import asyncio
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar
from dataclasses import dataclass
from itertools import count

from effectgate_adapters.conversation import Conversation

_ABANDONED_S = 600.0
"""For how long a server is taken to be working on a call that it never answered. It need not
answer one that was cancelled, so there may be no other sign that it has stopped."""


@dataclass(eq=False, slots=True)
class Pending:
    caller: str | None
    """As `current_party` names it."""
    conversation: Conversation | None
    is_call: bool
    """False for a listing or a subscription."""
    progress_token: str
    is_mutation: bool = False
    request_id: str | int | None = None
    has_ended: bool = False
    """Nobody waits for its answer any more."""
    is_answered: bool = False
    """The server has finished with it."""
    has_failed: bool = True
    lost_a_question: bool = False
    """A question that may have been its own got no answer."""

    @property
    def may_act_unseen(self) -> bool:
        """The gateway has given up on it, and may since have found it absent or sent it again."""
        is_given_up = self.has_ended and not self.is_answered and self.request_id is not None
        return self.is_mutation and is_given_up

    @property
    def left_no_question(self) -> bool:
        """A call that succeeded has had its answers. Any other may have stopped waiting for one."""
        return self.has_ended and not (self.is_call and (self.has_failed or self.lost_a_question))


current_pending: ContextVar[Pending | None] = ContextVar("current_pending", default=None)


class InFlight:
    def __init__(self) -> None:
        self._prefix, self._numbers = secrets.token_hex(4), count(1)
        self._running: dict[str, Pending] = {}
        self._abandoned: dict[str | int, Pending] = {}
        self._callers: set[str | None] = set()
        self._changed = asyncio.Event()

    @property
    def running(self) -> list[Pending]:
        """Oldest first."""
        return list(self._running.values())

    @property
    def abandoned(self) -> list[Pending]:
        return list(self._abandoned.values())

    @property
    def only_caller(self) -> str | None:
        """The caller for whom the session has done all that it has done, if there is one."""
        return next(iter(self._callers)) if len(self._callers) == 1 else None

    @property
    def has_had_callers(self) -> bool:
        return bool(self._callers)

    def with_token(self, progress_token: object) -> Pending | None:
        return self._running.get(progress_token) if isinstance(progress_token, str) else None

    def note_caller(self, caller: str | None) -> None:
        if len(self._callers) < 2:
            self._callers.add(caller)

    def note_answer(self, request_id: str | int | None) -> None:
        if request_id is not None and (pending := self._abandoned.pop(request_id, None)):
            pending.is_answered = True

    def note_error(self, request_id: str | int | None) -> None:
        """The call will not act on an answer now, but may have left a question behind."""
        if request_id is not None and (pending := self._abandoned.get(request_id)):
            pending.is_answered = True

    @contextmanager
    def request(
        self, caller: str | None, conversation: Conversation | None = None, *, is_call: bool = False
    ) -> Iterator[Pending]:
        """Whatever the block sends is for this caller. For a call, it must say how that ended."""
        pending = Pending(caller, conversation, is_call, f"{self._prefix}-{next(self._numbers)}")
        pending.is_mutation = conversation is not None and not conversation.only_reads
        if conversation or (is_call and caller):
            self.note_caller(caller)
        self._running[pending.progress_token] = pending
        reset = current_pending.set(pending)
        try:
            yield pending
        finally:
            current_pending.reset(reset)
            del self._running[pending.progress_token]
            pending.has_ended, pending.conversation = True, None
            if is_call and not pending.is_answered and pending.request_id is not None:
                self._abandoned[pending.request_id] = pending
                asyncio.get_running_loop().call_later(
                    _ABANDONED_S, self.note_answer, pending.request_id, context=Context()
                )
            self.note_change()

    def note_change(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def change(self, until_s: float | None = None) -> None:
        """Wait until a request ends or `note_change` is called, at most until this loop time."""
        with suppress(TimeoutError):
            async with asyncio.timeout_at(until_s):
                await self._changed.wait()
