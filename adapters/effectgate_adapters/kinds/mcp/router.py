"""Stands between the MCP library and a transport, and takes what a server says to its caller.

It sees messages in the order in which they came, and in their wire form, so nothing is reordered or
reshaped. The library gets only answers, pings and what it needs for a subscription's stream.

| The server sends | It goes to |
|---|---|
| progress | the call whose token it has |
| a log message on a call's HTTP stream | that call |
| any other log message | the session's only caller, or to nobody if it has had several |
| a request for input | the caller that `questions.py` finds |
| a change to a list or a resource | everybody who uses the session |
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from contextvars import Context
from typing import Any

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp import MCPError, types
from mcp.shared.message import SessionMessage

from effectgate_adapters.answers import Unreadable
from effectgate_adapters.contract import Json
from effectgate_adapters.kinds.mcp import capabilities
from effectgate_adapters.kinds.mcp.call import housekeeping
from effectgate_adapters.kinds.mcp.in_flight import InFlight, Pending, current_pending
from effectgate_adapters.kinds.mcp.notifications import Notifications
from effectgate_adapters.kinds.mcp.questions import NoCall, Question, Questions
from effectgate_adapters.kinds.mcp.results import storable
from effectgate_adapters.kinds.mcp.roots import Roots

_log = logging.getLogger(__name__)

_MOST_QUESTIONS = 64
_MOST_QUESTION_BYTES = 32 * 2**20
_FOR_THE_LIBRARY = frozenset(
    {"notifications/subscriptions/acknowledged", "notifications/cancelled"}
)


class Router:
    def __init__(
        self,
        allowed: Mapping[str, Json],
        in_flight: InFlight,
        notifications: Notifications,
        roots: Roots,
    ) -> None:
        self._allowed, self._in_flight = allowed, in_flight
        self._notifications, self._roots = notifications, roots
        self._questions = Questions(in_flight, allowed, notifications.note_elicitation)
        self._answering: dict[str | int, asyncio.Task[None]] = {}
        self._question_bytes = 0
        self._is_modern = False
        self._outbound: Any = None

    @asynccontextmanager
    async def around(self, transport: AbstractAsyncContextManager[Any]) -> AsyncIterator[Any]:
        async with transport as (inbound, self._outbound):
            try:
                yield _Inbound(inbound, self), _Outbound(self._outbound, self)
            finally:
                for task in (tasks := list(self._answering.values())):
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    def prepare(self, request: types.JSONRPCRequest) -> None:
        """Say in a request what its sender can take."""
        params, pending = request.params or {}, current_pending.get()
        meta = params.get("_meta", {})
        if request.method == "initialize":
            params["capabilities"], self._is_modern = dict(self._allowed), False
        elif types.CLIENT_CAPABILITIES_META_KEY in meta:
            meta[types.CLIENT_CAPABILITIES_META_KEY], self._is_modern = dict(self._allowed), True
        if pending is None or not pending.is_call:
            return
        pending.request_id = request.id
        if self._is_modern:
            usable = capabilities.of_client(self._allowed, pending.conversation)
            meta[types.CLIENT_CAPABILITIES_META_KEY] = usable
        if pending.conversation:
            params["_meta"] = meta | {"progressToken": pending.progress_token}
            if self._is_modern:
                params["_meta"][types.LOG_LEVEL_META_KEY] = "debug"

    def take(self, message: types.JSONRPCMessage, stream_of: Pending | None) -> bool:
        """Deal with a message, unless it is the library's. `stream_of` says where it came."""
        if isinstance(message, types.JSONRPCResponse):
            self._in_flight.note_answer(message.id)
            if self._is_modern:  # The protocol says to assume this, and the library does not.
                message.result.setdefault("resultType", "complete")
        elif isinstance(message, types.JSONRPCError):
            self._in_flight.note_error(message.id)
        elif isinstance(message, types.JSONRPCRequest) and message.method != "ping":
            self._take_request(message, stream_of)
            return True
        elif isinstance(message, types.JSONRPCNotification):
            params = message.params or {}
            if message.method not in _FOR_THE_LIBRARY:
                self._take_notification(message.method, params, stream_of)
                return True
            cancelled = params.get("requestId")
            if isinstance(cancelled, str | int) and cancelled in self._answering:
                self._answering[cancelled].cancel()
        return False

    def _take_notification(self, method: str, params: Json, stream_of: Pending | None) -> None:
        try:
            self._notifications.pass_on(method, storable(params), stream_of)
        except (Unreadable, RecursionError):
            pass
        except Exception as error:  # A listener's fault must not end the session's calls.
            _log.error("a notification was lost to %s", type(error).__name__)

    def _take_request(self, request: types.JSONRPCRequest, stream_of: Pending | None) -> None:
        if request.id in self._answering or len(self._answering) >= 2 * _MOST_QUESTIONS:
            return  # Even a refusal takes a task.
        in_flight = self._in_flight
        candidates = [stream_of] if stream_of else [*in_flight.abandoned, *in_flight.running]
        error, size = None, 0
        try:
            params, size = storable(request.params or {}), len(request.model_dump_json())
        except (Unreadable, ValueError, RecursionError):
            params, error = {}, MCPError(types.INVALID_PARAMS, "The request cannot be read")
        is_full = self._question_bytes + size > _MOST_QUESTION_BYTES
        if is_full or len(self._answering) >= _MOST_QUESTIONS:
            params, size = {}, 0
            error = MCPError(types.INTERNAL_ERROR, "Too many requests are waiting for the client")
        if request.method not in capabilities.NEEDS or self._is_modern:
            error = capabilities.refusal("", params, {})
        elif capabilities.NEEDS[request.method] not in self._allowed:
            error = capabilities.refusal(request.method, params, {})
        self._roots.has_asked |= error is None and request.method == capabilities.LIST_ROOTS

        request_id, question = request.id, Question(request.method, params, candidates)
        task = asyncio.create_task(self._respond(request_id, error or question), context=Context())
        self._answering[request_id] = task
        self._question_bytes += size
        task.add_done_callback(lambda _: self._forget(request_id, size))

    def _forget(self, request_id: str | int, size: int) -> None:
        del self._answering[request_id]
        self._question_bytes -= size

    async def _respond(self, request_id: str | int, question: Question | MCPError) -> None:
        message: types.JSONRPCMessage
        try:
            if isinstance(question, MCPError):
                raise question
            result = dict(await self._answer(question))
            message = types.JSONRPCResponse(jsonrpc="2.0", id=request_id, result=result)
        except MCPError as error:
            said = types.ErrorData(code=error.code, message=error.message)
            if error.data is not None:
                said.data = error.data
            message = types.JSONRPCError(jsonrpc="2.0", id=request_id, error=said)
        except Exception as error:  # Its words could quote the question or the answer.
            _log.error("a request for input failed with %s", type(error).__name__)
            said = types.ErrorData(code=types.INTERNAL_ERROR, message="Internal error")
            message = types.JSONRPCError(jsonrpc="2.0", id=request_id, error=said)
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError), housekeeping():
            await self._outbound.send(SessionMessage(message))

    async def _answer(self, question: Question) -> Json:
        if question.method != capabilities.LIST_ROOTS:
            return await self._questions.answer(question)
        if not self._roots.is_offering:
            with suppress(NoCall):
                result = await self._questions.answer(question)
                if conversation := question.put_to and question.put_to.conversation:
                    self._roots.note_answer(conversation.client, result)
                return result
        return await self._roots.answer_outside_calls()


class _Inbound(ObjectReceiveStream[SessionMessage | Exception]):
    def __init__(self, stream: Any, router: Router) -> None:
        self._stream, self._router = stream, router

    async def receive(self) -> SessionMessage | Exception:
        while True:
            item: SessionMessage | Exception = await self._stream.receive()
            # Over streamable HTTP, a message comes with the context of the request that it follows.
            context: Context | None = getattr(self._stream, "last_context", None)
            stream_of = context.get(current_pending) if context else None
            if isinstance(item, Exception) or not self._router.take(item.message, stream_of):
                return item

    async def aclose(self) -> None:
        await self._stream.aclose()


class _Outbound(ObjectSendStream[SessionMessage]):
    def __init__(self, stream: Any, router: Router) -> None:
        self._stream, self._router = stream, router

    async def send(self, item: SessionMessage) -> None:
        if isinstance(item.message, types.JSONRPCRequest):
            self._router.prepare(item.message)
        await self._stream.send(item)

    async def aclose(self) -> None:
        await self._stream.aclose()
