"""Sends one call on a link, and reads what comes of it.

Calls go through the library's session and not its client, which sends a call again when the server
asks for input or dislikes a header. Under the newer protocol a server asks for input by ending the
request, and the answers go in a repeat of it. That repeat is made here only if it is safe.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from mcp import ClientSession, types

from effectgate_adapters import backpressure
from effectgate_adapters.answers import Unreadable
from effectgate_adapters.contract import Json, Outcome, Reply
from effectgate_adapters.conversation import (
    Conversation,
    NoInput,
    current_conversation,
    current_party,
)
from effectgate_adapters.credentials import Token
from effectgate_adapters.kinds.http.connections import PROXY_WANTS_A_PASSWORD
from effectgate_adapters.kinds.mcp import capabilities, failures
from effectgate_adapters.kinds.mcp.call import CallTrace, current_trace, is_modern, send_request
from effectgate_adapters.kinds.mcp.diagnosis import diagnosed
from effectgate_adapters.kinds.mcp.link import Link
from effectgate_adapters.kinds.mcp.listing import list_tools
from effectgate_adapters.kinds.mcp.request import Read, Request, ToolCall
from effectgate_adapters.kinds.mcp.results import error_result, read_result, storable

_PROBE_S = 5.0
_MOST_ROUNDS = 32
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.05, 2.0
"""Before repeating a request that the server only put off."""

_NOT_SAFE = (
    "and takes it only in a repeat of the call. The first call may already have had an effect, "
    "so it was not repeated. If this server's tools never act before they ask, the gateway's owner "
    "can set `asks_before_acting: true` on the target"
)


@dataclass(frozen=True, slots=True)
class _InputRequired:
    requests: Mapping[str, Json]
    state: str | None


@dataclass(slots=True)
class Sending:
    link: Link
    session: ClientSession
    request: Request
    deadline: float
    """On the event loop's clock."""
    renewed: Callable[[Token], Awaitable[Token]]
    """A token may expire while a person thinks."""
    has_continued: bool = False

    async def reply(self, trace: CallTrace) -> Reply:
        """`trace` is for the first request."""
        conversation, token = current_conversation.get(), trace.token
        answer = await self._once({}, trace)
        for number in range(_MOST_ROUNDS):
            if isinstance(answer, Reply):
                break
            if conversation is None:
                return Reply(
                    Outcome.UNKNOWN, "the server asked for more input instead of finishing"
                )
            if not self._may_repeat(answer, conversation):
                return _unfinished(_NOT_SAFE)
            try:
                async with asyncio.timeout_at(self.deadline):
                    more = await self._input_for(answer, conversation, number)
                    token = token and await self.renewed(token)
            except (NoInput, TimeoutError) as error:
                why = str(error) or "no answer came in time"
                return _unfinished(f"and got none: {why}")
            self.has_continued = True
            answer = await self._once(more, CallTrace(trace.timeout_s, token))
        if not isinstance(answer, Reply):
            return _unfinished(f"and was still asking after {_MOST_ROUNDS} rounds")
        if self.has_continued and answer.outcome in (Outcome.NOT_SENT, Outcome.REJECTED):
            # That says nothing of the earlier requests, which the server did take.
            return _unfinished(f"but the answers did not reach the tool ({answer.detail})")
        if self.link.settings.asks_before_acting and not self.has_continued and _only_asks(answer):
            return replace(answer, outcome=Outcome.REJECTED, is_error=False)
        return answer

    def _may_repeat(self, asked: _InputRequired, conversation: Conversation) -> bool:
        """With a state, the server has said how to go on from where it stopped.

        A state with no question may be only a way to say "try again", and so does not count.
        """
        if isinstance(self.request, Read) or conversation.may_send_twice:
            return True
        can_resume = asked.state is not None and (bool(asked.requests) or self.has_continued)
        return can_resume or self.link.settings.asks_before_acting

    async def _input_for(
        self, asked: _InputRequired, conversation: Conversation, number: int
    ) -> dict[str, Json]:
        """What the repeat adds to the request. Raises `NoInput`."""
        more: dict[str, Json] = {} if asked.state is None else {"requestState": asked.state}
        if not asked.requests:
            await asyncio.sleep(min(_FIRST_PAUSE_S * 2**number, _LONGEST_PAUSE_S))
            await conversation.confirm()
            return more
        usable = capabilities.of_client(self.link.allowed, conversation)
        for each in asked.requests.values():
            name = capabilities.NEEDS.get(each["method"])
            if name and name not in self.link.allowed:
                raise NoInput(f"the target does not have `{name}: true`")
            if error := capabilities.refusal(each["method"], each["params"], usable):
                raise NoInput(error.message[0].lower() + error.message[1:])
        return more | {"inputResponses": dict(await conversation.ask(asked.requests))}

    async def _once(self, more: Mapping[str, Json], trace: CallTrace) -> Reply | _InputRequired:
        link, caller = self.link, current_party()
        link.has_carried_a_call = True
        link.inbox.reservation = backpressure.current.get()
        with link.in_flight.request(caller, current_conversation.get(), is_call=True) as pending:
            answer = await self._exchange({**self.request.params(), **more}, trace)
            if isinstance(answer, Reply):
                pending.is_answered = answer.is_error or answer.outcome is not Outcome.UNKNOWN
                pending.has_failed = answer.outcome is not Outcome.APPLIED
                for each in _elicitations_in(answer):
                    link.notifications.note_elicitation(each, caller)
            else:
                pending.is_answered = True
            return answer

    async def _exchange(self, params: Json, trace: CallTrace) -> Reply | _InputRequired:
        link, settings = self.link, self.link.settings

        async def send() -> Json:
            current_trace.set(trace)
            return await send_request(self.session, self.request.method, params)

        # In a task of its own, so that telling the server of a timeout cannot delay the reply.
        call = link.spawn(send())
        try:
            async with backpressure.timeout(self.deadline - asyncio.get_running_loop().time()):
                return self._read(await asyncio.shield(call))
        except Exception as error:
            failure = error
        finally:
            trace.abandoned = True
            call.cancel()
        if trace.stage == "connecting":
            link.end("the server could not be reached")
            return Reply(Outcome.NOT_SENT, f"no connection: {diagnosed(failure, settings)}")
        is_https = (settings.url or "").lower().startswith("https:")
        if trace.status == 407 and settings.proxy and not is_https:
            return PROXY_WANTS_A_PASSWORD
        if await has_lost_the_session(link, self.session, failure, trace, self.deadline):
            return failures.session_lost(link)
        return failures.read_failure(failure, link, trace, is_modern(self.session))

    def _read(self, raw: Json) -> Reply | _InputRequired:
        if raw.get("resultType") == "input_required" and is_modern(self.session):
            with suppress(Unreadable, KeyError, AttributeError, TypeError):
                requests = {
                    key: {"method": str(each["method"]), "params": dict(each.get("params") or {})}
                    for key, each in storable(raw.get("inputRequests") or {}).items()
                }
                if requests or raw.get("requestState") is not None:
                    return _InputRequired(requests, raw.get("requestState"))
        if (view := self.link.newest_view) and isinstance(self.request, ToolCall):
            raw = view.result(self.request.tool, raw)
        return read_result(self.request.method, raw)


async def has_lost_the_session(
    link: Link, session: ClientSession, failure: Exception, trace: CallTrace, deadline: float
) -> bool:
    """It asks for the tools: a server that lacks ping may refuse that as it does any failure."""
    if not failures.may_be_a_lost_session(trace):
        return False
    probe = CallTrace(_PROBE_S)
    reset = current_trace.set(probe)
    try:
        with suppress(Exception), link.in_flight.request(None):
            async with asyncio.timeout_at(deadline), asyncio.timeout(_PROBE_S):
                await list_tools(session, link.max_reply_bytes)
    finally:
        probe.abandoned = True
        current_trace.reset(reset)
    return failures.was_about_the_session(failure, trace, probe)


def _unfinished(sequel: str) -> Reply:
    """The server is no longer at work. There is no `response`, as these are not its words."""
    detail = f"the server asked for more input, {sequel}"
    return replace(error_result(detail), detail=detail, response=None)


def _only_asks(reply: Reply) -> bool:
    """These errors ask the client to visit a link, or to have a capability, and to call again."""
    asking = types.URL_ELICITATION_REQUIRED, types.MISSING_REQUIRED_CLIENT_CAPABILITY
    return reply.is_error and reply.record.get("error", {}).get("code") in asking


def _elicitations_in(reply: Reply) -> list[Json]:
    match reply.record:
        case {"error": {"code": types.URL_ELICITATION_REQUIRED, "data": {"elicitations": [*each]}}}:
            return each
    return []
