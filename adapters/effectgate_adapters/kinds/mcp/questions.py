"""Takes a server's requests for input to the right caller, under the older protocols.

There a question is a request of the server's own, and does not name the call that it is about.
Over streamable HTTP it usually comes on that call's stream. On a stream that calls share, its
candidates are the requests that were in flight when it came. A call that asks waits for the answer,
so each candidate that succeeds meanwhile is ruled out. The question is delivered once all that
remain are one caller's, and is refused if that does not happen.

Among one caller's calls the choice is a guess. So the answer goes back only if each mutation that
may have asked could go on, and the question is masked for all of them.
"""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from mcp import MCPError, types

from effectgate_adapters.contract import AdapterError, Json
from effectgate_adapters.conversation import Conversation, NoInput
from effectgate_adapters.kinds.mcp import capabilities
from effectgate_adapters.kinds.mcp.in_flight import InFlight, Pending

_HOLD_S = 20.0
"""While other callers' calls finish. A server may give up on its question after a minute."""
_HOLD_FOR_CLIENTS_S = 5.0
_HOLD_FOR_CALLS_S = 0.5
"""Within one caller a wrong guess shows nobody else anything, so these end in a delivery."""

_KEY = "input"
_AMBIGUOUS = (
    "The gateway cannot tell which caller this request is for, as several have calls in this "
    "session. Try again, or have its owner set `sessions: per_caller` on the target."
)
_TOO_LATE = (
    "No answer: this request may be for an earlier call that the gateway has stopped waiting for, "
    "and that must not act now. Try again in ten minutes."
)


class NoCall(MCPError, AdapterError):
    """No call that might have asked has anybody to answer."""


@dataclass(eq=False, slots=True)
class Question:
    method: str
    params: Mapping[str, Json]
    candidates: list[Pending]
    put_to: Pending | None = None

    def refuse_if_too_late(self) -> None:
        """Roots are exempt, as a server is also given them outside any call."""
        is_late = any(each.may_act_unseen for each in self.candidates)
        if is_late and self.method != capabilities.LIST_ROOTS:
            raise MCPError(types.INTERNAL_ERROR, _TOO_LATE)


class Questions:
    def __init__(
        self,
        in_flight: InFlight,
        allowed: Mapping[str, Json],
        on_put: Callable[[Json, str | None], None],
    ) -> None:
        """`on_put` is given a question's params and its caller, once that is known."""
        self._in_flight, self._allowed, self._on_put = in_flight, allowed, on_put
        self._open: list[Question] = []

    async def answer(self, question: Question) -> Json:
        """The client's result. Raises `MCPError`."""
        came_s = asyncio.get_running_loop().time()
        self._open.append(question)
        self._in_flight.note_change()
        try:
            while True:
                question.put_to = call = await self._call_for(question, came_s)
                self._on_put(question.params, call.caller)
                if (result := await self._ask(question, call)) is not None:
                    return result
                question.put_to = None  # That call has ended, so it was another of the caller's.
        except BaseException:
            for candidate in question.candidates:
                candidate.lost_a_question |= not candidate.has_ended
            raise
        finally:
            self._open.remove(question)

    async def _call_for(self, question: Question, came_s: float) -> Pending:
        now = asyncio.get_running_loop().time
        while True:
            left = [each for each in question.candidates if not each.left_no_question]
            running = [each for each in left if not each.has_ended]
            able = self._able(question, running)
            gone = {each.caller for each in left if each.has_ended}
            held = [each for each in self._open if each.put_to is None]
            is_stuck = len(held) >= len(running)  # Each call is waiting for an answer.
            if len({each.caller for each in left}) == 1:
                clients = {each.conversation and each.conversation.client for each in running}
                hold_s = _HOLD_FOR_CALLS_S if len(clients) == 1 else _HOLD_FOR_CLIENTS_S
                if is_stuck or now() >= came_s + hold_s:
                    return self._likeliest(question, able, held)
            else:
                hold_s = _HOLD_S
                could_clear = any(gone <= {each.caller} for each in able)
                if is_stuck or not could_clear or now() >= came_s + hold_s:
                    raise MCPError(types.INTERNAL_ERROR, _AMBIGUOUS)
            await self._in_flight.change(came_s + hold_s)

    def _able(self, question: Question, running: list[Pending]) -> list[Pending]:
        """The calls whose clients can answer. Raises `MCPError` if there is none."""
        refusals = {
            each: capabilities.refusal(
                question.method,
                question.params,
                capabilities.of_client(self._allowed, each.conversation),
            )
            for each in running
            if each.conversation
        }
        if not refusals:
            name = capabilities.NEEDS[question.method]
            raise NoCall(types.METHOD_NOT_FOUND, f"No client that supports {name} is waiting")
        if able := [each for each, error in refusals.items() if error is None]:
            return able
        raise next(filter(None, refusals.values()))

    def _likeliest(self, question: Question, able: list[Pending], held: list[Question]) -> Pending:
        """Calls tend to ask as they start, so the latest questions go with the latest calls."""
        asked = {each.put_to for each in self._open}
        free = [each for each in able if each not in asked] or able
        return free[max(0, len(free) - len(held) + held.index(question))]

    async def _ask(self, question: Question, call: Pending) -> Json:
        """None if the call ended first."""
        assert call.conversation is not None
        question.refuse_if_too_late()
        asking = asyncio.create_task(_put(question, call.conversation))
        asking.add_done_callback(lambda _: self._in_flight.note_change())
        try:
            while not (asking.done() or call.has_ended):
                await self._in_flight.change()
                question.refuse_if_too_late()
            if asking.done() and not asking.cancelled():
                return asking.result()
        except NoInput as error:
            if (own := error.error) and not call.has_ended:
                raise MCPError(own["code"], own["message"], own.get("data")) from None
            if not call.has_ended:
                raise MCPError(types.INTERNAL_ERROR, f"No answer: {error}") from None
        finally:
            asking.cancel()
        if not call.has_ended:
            raise MCPError(types.INTERNAL_ERROR, "No answer: the question was withdrawn")
        return None


async def _put(question: Question, conversation: Conversation) -> Json:
    """Ask through one call, on behalf of every call that may have asked. Raises `NoInput`."""
    params = question.params
    others = [each for each in question.candidates if each.conversation is not conversation]
    for each in others:
        params = each.conversation.masked(params) if each.conversation else params
    answers = await conversation.ask({_KEY: {"method": question.method, "params": params}})
    for each in others:
        if each.is_mutation and each.conversation:
            try:
                await each.conversation.confirm()
            except NoInput:
                if not each.has_ended:
                    raise
    return answers[_KEY]
