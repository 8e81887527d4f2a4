"""Gives a caller's roots to a server that asks for them outside any call.

Under the older protocols many servers ask just after `initialize`, keep the answer, and ask again
only when they are told of a change. The gateway can reach a client only during one of its calls.
So such a request is held. Before the caller's next call is sent, the client is asked, and the
server gets its answer, or is told of a change if it has stopped waiting.
"""

import asyncio
import math
import time
from contextlib import suppress
from dataclasses import dataclass

from mcp import ClientSession, MCPError, types

from effectgate_adapters.contract import AdapterError, Json
from effectgate_adapters.conversation import Conversation, NoInput
from effectgate_adapters.kinds.mcp.call import housekeeping
from effectgate_adapters.kinds.mcp.capabilities import LIST_ROOTS
from effectgate_adapters.kinds.mcp.in_flight import InFlight

_FRESH_S = 30.0
"""A client of the newer protocol announces no change, and an older one may tell another replica."""
_HOLD_S = 600.0
_PATIENCE_S = 2.0
_APPLY_S = 0.15
"""The protocol has no sign that a server has applied its roots, and some first read the disk."""


class NotYet(AdapterError):
    """A call must not be sent in this attempt. The message says why."""


@dataclass(slots=True)
class KnownRoots:
    """What a caller's client last said. It outlives a session."""

    result: Json = None
    client: str | None = None
    """The client that was last asked, even if it did not answer. None after a change."""
    asked_s: float = -math.inf

    def note(self, client: str, result: Json = None) -> None:
        self.client, self.asked_s = client, time.monotonic()
        self.result = self.result if result is None else result


class Roots:
    """One session's."""

    def __init__(self, known: KnownRoots, in_flight: InFlight) -> None:
        self._known, self._in_flight = known, in_flight
        self._turn = asyncio.Lock()
        self._taken = asyncio.Event()
        self._given: Json = None
        self._held = 0
        self._asks_outside_calls = False
        self._has_served_reads = False
        """The gateway has made a read of its own under the roots that the server has now."""
        self._may_be_busy = True
        """The server may be about to ask, or be applying an answer."""
        self.has_asked = False
        self.is_offering = False
        """If so, the next request is the server's response to that, and belongs to no call."""

    def note_answer(self, client: str, result: Json) -> None:
        """The server asked during a call, and has had this from its client."""
        self._known.note(client, result)
        self._given = result

    async def answer_outside_calls(self) -> Json:
        """Raises `MCPError`."""
        self._asks_outside_calls |= not self.is_offering
        now = asyncio.get_running_loop().time
        until_s = now() + _HOLD_S
        self._held += 1
        try:
            while self._known.result is None:
                running, check_s = self._in_flight.running, now() + _PATIENCE_S
                while self._known.result is None and now() < check_s:
                    await self._in_flight.change(check_s)
                # A request that is still running may be waiting for this very answer.
                is_in_the_way = not all(each.has_ended for each in running)
                if self._known.result is None and (is_in_the_way or now() >= until_s):
                    raise MCPError(types.INTERNAL_ERROR, "No client has given its roots yet")
        finally:
            self._held -= 1
        self._given, self._may_be_busy = self._known.result, True
        self._taken.set()
        return self._given

    async def before_call(self, session: ClientSession, conversation: Conversation | None) -> None:
        """Bring the server up to date. Raises `NotYet`, and the next attempt then goes ahead."""
        has_to_wait = self._turn.locked()  # Another call's client may take minutes to answer.
        async with self._turn:
            await self._settle(session)
            if has_to_wait and conversation:
                try:
                    await conversation.confirm()
                except NoInput as error:
                    raise NotYet(f"it waited for the client's roots, and {error}") from None
            self._has_served_reads |= conversation is None
            if not self.has_asked:
                return
            if conversation and "roots" in conversation.capabilities and self._is_due(conversation):
                try:
                    answers = await conversation.ask(
                        {"roots": {"method": LIST_ROOTS, "params": {}}}
                    )
                except NoInput as error:  # Perhaps the call may no longer be sent at all.
                    self._known.note(conversation.client)
                    raise NotYet(f"the server wants the client's roots: {error}") from None
                self._known.note(conversation.client, answers["roots"])
            if self._known.result not in (None, self._given):
                is_outdated, self._has_served_reads = self._has_served_reads, conversation is None
                await self._offer(session)
                await self._settle(session)
                if is_outdated and conversation and not conversation.may_send_twice:
                    raise NotYet("the server has new roots, so any pre-reads must be made again")

    def _is_due(self, conversation: Conversation) -> bool:
        is_old = self._asks_outside_calls and time.monotonic() - self._known.asked_s > _FRESH_S
        return is_old or self._known.client != conversation.client

    async def _offer(self, session: ClientSession) -> None:
        self._taken.clear()
        self.is_offering = True
        try:
            with suppress(TimeoutError), housekeeping():
                async with asyncio.timeout(_PATIENCE_S):
                    if self._held:
                        self._in_flight.note_change()
                    else:
                        await session.send_notification(types.RootsListChangedNotification())
                    await self._taken.wait()
            self._given = self._known.result  # A server that ignores changes is told only once.
        finally:
            self.is_offering = False

    async def _settle(self, session: ClientSession) -> None:
        if self._may_be_busy:
            with suppress(TimeoutError, MCPError), housekeeping():
                async with asyncio.timeout(_PATIENCE_S):
                    await session.send_request(types.PingRequest(), types.EmptyResult)
            await asyncio.sleep(_APPLY_S)
            self._may_be_busy = False
