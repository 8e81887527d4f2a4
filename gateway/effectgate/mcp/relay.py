"""Serves MCP over stdio by posting each message, byte for byte, to a gateway's `/mcp`.

The relay makes no decisions and holds only the agent's token. It never resends a call that the
gateway may have received. Whatever the gateway streams goes to the client in the order it came.

When its input ends, the relay still passes on the replies that are to come. If nobody could read a
reply, or the gateway needs an answer first, it hangs up instead. The gateway then knows that the
caller has not heard the outcome, and keeps it for the next client.
"""

import asyncio
from dataclasses import dataclass, field
from functools import partial

import httpx2

from effectgate.client.connection import Connection
from effectgate.json_shape import MOST_VALUES
from effectgate.mcp import jsonrpc
from effectgate.mcp.jsonrpc import Message, error, reply_to
from effectgate.mcp.pipes import LineTooLong, Pipes
from effectgate.mcp.relay_http import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    Line,
    Upstream,
    over_network,
)
from effectgate.mcp.relay_streams import LISTEN, Streams

_MOST_POSTED = 128
_MOST_OPEN_REQUESTS = 1024
"""Those beyond `_MOST_POSTED` wait here, so that answers and cancellations can overtake them."""
_MOST_OPEN_BYTES = 16 * 2**20
_SMALL_BYTES = 128 * 2**10
_HANG_UP_AFTER_S = 1
_STREAM_OPENS_S = 2
_READER_POLL_S = 0.02


async def relay(
    connection: Connection, pipes: Pipes, transport: httpx2.AsyncBaseTransport | None = None
) -> None:
    """Relay messages until the input ends and no request is left to answer."""
    transport = transport or over_network(connection)
    async with httpx2.AsyncClient(**connection.client_options(), transport=transport) as http:
        upstream = Upstream(connection, http)
        async with asyncio.TaskGroup() as tasks:
            await _Relay(upstream, pipes, tasks).run()
        await upstream.end_session()


@dataclass(eq=False, slots=True)
class _Open:
    """A request of the client's that has no reply yet."""

    line: Line
    is_posted: bool = False
    questions: list[object] = field(default_factory=list)
    """The ids of the gateway's requests in this call that the client has not answered."""


class _Relay:
    def __init__(self, upstream: Upstream, pipes: Pipes, tasks: asyncio.TaskGroup) -> None:
        self._upstream, self._pipes, self._tasks = upstream, pipes, tasks
        self._streams = Streams(upstream)
        self._places = asyncio.Semaphore(_MOST_POSTED)
        self._room = asyncio.Semaphore(_MOST_OPEN_REQUESTS)
        self._open: dict[_Open, asyncio.Task[None]] = {}
        self._session: asyncio.Task[None] | None = None

    async def run(self) -> None:
        while raw := await self._next_line():
            # The gateway refuses any message with more values.
            line = Line(raw, jsonrpc.envelope(raw, MOST_VALUES))
            if line.method == jsonrpc.CANCELLED:
                self._cancel(line)
            elif line.message and line.method is None:
                await self._pass_answer(line)
            elif line.message and "id" not in line.message:
                await self._upstream.tell(line)
                if line.method == "notifications/initialized":
                    await self._follow_session()
            elif raw.strip():
                await self._begin(line)
        await self._finish()

    async def _next_line(self) -> bytes:
        while True:
            try:
                return await self._pipes.read()
            except LineTooLong as fault:
                await self._pipes.write(reply_to({}, error(INVALID_REQUEST, str(fault))))

    async def _begin(self, line: Line) -> None:
        await self._wait_for_room(len(line.raw))
        request = _Open(line)
        replying = self._open[request] = self._tasks.create_task(self._reply(request))
        replying.add_done_callback(lambda _: self._room.release())
        if line.method == "initialize":
            await replying  # later requests need the version and session that it brings

    async def _wait_for_room(self, size_bytes: int) -> None:
        """Stop reading while too much is open, so that a busy client is slowed and not refused."""
        await self._room.acquire()
        most_bytes = _MOST_OPEN_BYTES * (1 if size_bytes > _SMALL_BYTES else 2)
        while (
            self._open and size_bytes + sum(len(each.line.raw) for each in self._open) > most_bytes
        ):
            await asyncio.wait(self._open.values(), return_when=asyncio.FIRST_COMPLETED)

    async def _reply(self, request: _Open) -> None:
        line, hear = request.line, partial(self._hear, request)
        reply: Message
        async with self._places:
            request.is_posted = True
            if line.method == LISTEN:
                reply = await self._streams.listen(line, hear)
            else:
                reply = await self._upstream.ask(line, hear)
        self._streams.note(line, reply)
        for question in request.questions:  # such as those of a gateway that has died
            notice = Line.of(method=jsonrpc.CANCELLED, params={"requestId": question})
            await self._pipes.write(notice.raw)
        if request in self._open:
            await self._pipes.write(reply_to(line.message, reply))
            self._open.pop(request, None)

    async def _hear(self, request: _Open, line: Line) -> None:
        if line.method == jsonrpc.CANCELLED:
            self._close_question(line.params.get("requestId"))
        elif request not in self._open:
            return  # the client has cancelled it
        elif line.message.get("id") is not None:
            request.questions.append(line.message["id"])
        await self._pipes.write(line.raw)

    def _close_question(self, question: object) -> None:
        for request in self._open:
            request.questions = [each for each in request.questions if each != question]

    async def _pass_answer(self, line: Line) -> None:
        question = line.message.get("id")
        was_asked = any(question in each.questions for each in self._open)
        self._close_question(question)
        if not await self._upstream.tell(line) and was_asked:
            # The client will not answer twice, so the call would wait until its timeout.
            refusal = error(INTERNAL_ERROR, "the gateway did not take the client's answer")
            await self._upstream.tell(Line.of(id=question, **refusal))

    async def _follow_session(self) -> None:
        if self._streams.has_session and not self._session:
            following = self._streams.follow_session(lambda line: self._pipes.write(line.raw))
            self._session = self._tasks.create_task(following)
            # What the next request causes must not be announced before the stream is open.
            tried = self._tasks.create_task(self._streams.session_was_tried.wait())
            await asyncio.wait([tried], timeout=_STREAM_OPENS_S)
            tried.cancel()

    def _cancel(self, notice: Line) -> None:
        cancelled = notice.params.get("requestId")
        for request in [each for each in self._open if each.line.message.get("id") == cancelled]:
            replying = self._open.pop(request)
            if request.is_posted and request.line.method != LISTEN:
                self._tasks.create_task(self._pass_cancellation(notice, replying))
            else:
                replying.cancel()

    async def _pass_cancellation(self, notice: Line, replying: asyncio.Task[None]) -> None:
        await self._upstream.tell(notice)
        # The gateway answers a cancelled call at once, unless the notice went to another replica.
        # Hanging up is then the only thing that reaches the right one.
        await asyncio.wait([replying], timeout=_HANG_UP_AFTER_S)
        replying.cancel()

    async def _finish(self) -> None:
        while self._open:
            is_read = self._pipes.has_reader
            for request in list(self._open):
                if request.questions or request.line.method == LISTEN or not is_read:
                    self._open.pop(request).cancel()
            await asyncio.sleep(_READER_POLL_S)
        if self._session:
            self._session.cancel()
