"""Speaks both generations of MCP over HTTP, through the official library.

No session is stored, so any replica can answer any request, and clients survive a restart. Replies
are plain JSON, because on an event stream the library abandons a call whose client has left.
"""

import asyncio
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from typing import Any, cast

from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http import check_accept_headers
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.types.methods import serialize_server_result
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Message, Send

from effectgate.api.answers import answer
from effectgate.config import Config
from effectgate.mcp import calls, catalogue, jsonrpc
from effectgate.mcp.cancellation import OpenCalls
from effectgate.views import statuses
from effectgate_journal.errors import Refused
from effectgate_journal.model.operation import Json

_Context = ServerRequestContext[Any, Any]
_GONE = "effectgate.gone"
"""The key of a call's `Gone` in its ASGI scope."""


class Protocol:
    def __init__(self, config: Callable[[], Config]) -> None:
        self._config = config
        self._open, self._calls = OpenCalls(), calls.Calls()
        self._server: Server[Any] = Server(
            "effectgate",
            version=version("effectgate"),
            instructions=catalogue.INSTRUCTIONS,
            get_tool_input_schema=self._input_schema,
        )
        # Handlers give JSON and not the library's models, which cost more and drop unknown keys.
        self._server.add_request_handler("tools/list", types.PaginatedRequestParams, self._list)
        self._server.add_request_handler("tools/call", types.CallToolRequestParams, self._call)
        self._server.middleware.clear()  # its spans would quote callers and exceptions
        self._transport = StreamableHTTPSessionManager(
            self._server, stateless=True, json_response=True, max_request_body_size=sys.maxsize
        )
        self._ready = asyncio.Event()
        self._running = asyncio.create_task(self._run())

    async def answer(self, request: Request, raw: bytes, message: Json, send: Send) -> None:
        """Answer a request whose body, `raw`, has been read and parsed strictly as `message`."""
        revision = request.headers.get("mcp-protocol-version", "")
        is_old = revision in HANDSHAKE_PROTOCOL_VERSIONS
        with ExitStack() as stack:
            match message:
                case {"method": "tools/call", "id": request_id}:
                    closing_cancels = bool(revision) and not is_old
                    watching = self._open.watch(request, request_id, closing_cancels)
                    request.scope[_GONE] = stack.enter_context(watching)
                case {"method": jsonrpc.CANCELLED, "params": {"requestId": request_id}}:
                    self._open.cancel(request, request_id)
                case {"method": "initialize"}:
                    send = partial(_with_session_label, send)
            if not (is_old and (call := _plain_call(request, message))):
                return await self._through_library(request, raw, send)
            # For each of these the library would start a connection, three tasks and their queues.
            result = await self._perform(request, call, is_old)
            result = serialize_server_result("tools/call", revision, result)
            response = answer({"jsonrpc": "2.0", "id": message["id"], "result": result})
            return await response(request.scope, request.receive, send)

    async def _through_library(self, request: Request, raw: bytes, send: Send) -> None:
        unread: Iterator[Message] = iter([{"type": "http.request", "body": raw}])

        async def receive() -> Message:
            return next(unread, None) or await request.receive()

        await self._ready.wait()
        return await self._transport.handle_request(request.scope, receive, send)

    @staticmethod
    def unreadable(raw: bytes, refusal: Refused) -> Response:
        """Answer a refused body with REST's status and problem, inside a JSON-RPC error."""
        problem = statuses.problem(refusal)
        code = types.PARSE_ERROR if raw else types.INVALID_REQUEST
        error = jsonrpc.error(code, problem["detail"], data=problem)
        body = jsonrpc.reply_to(jsonrpc.envelope(raw), error)
        wait_s = statuses.retry_after_s(refusal)
        headers = {"Retry-After": str(wait_s)} if wait_s else None
        return Response(body, problem["status"], headers, "application/json")

    async def _run(self) -> None:
        async with self._transport.run():
            self._ready.set()
            await asyncio.Future()  # for as long as the process serves

    def _input_schema(self, name: str) -> Json:
        tool = self._config().tools.get(name)
        return tool and tool.input_schema

    async def _list(self, context: _Context, _: types.PaginatedRequestParams) -> dict[str, Any]:
        try:
            tools = await cast(Request, context.request).user.tools()
        except Refused as refusal:
            raise MCPError(types.INTERNAL_ERROR, str(refusal), statuses.problem(refusal)) from None
        return {
            "tools": catalogue.definitions(tools, _is_old(context)),
            "resultType": "complete",
            "ttlMs": 0,  # grants change, and a tool that drifts is withheld
            "cacheScope": "private",
        }

    async def _call(self, context: _Context, params: types.CallToolRequestParams) -> dict[str, Any]:
        call = calls.Call(params.name, params.arguments or {}, params.meta or {})
        return await self._perform(cast(Request, context.request), call, _is_old(context))

    async def _perform(self, request: Request, call: calls.Call, is_old: bool) -> dict[str, Any]:
        result = await self._calls.perform(request.user, call, request.scope[_GONE])
        if is_old and not isinstance(result.get("structuredContent", {}), dict):
            del result["structuredContent"]  # the older generation can only carry an object
        return {**result, "resultType": "complete"}


def _plain_call(request: Request, message: Json) -> calls.Call | None:
    """Return an ordinary tool call, or None if the library might refuse or reinterpret it."""
    is_json = request.headers.get("content-type") == "application/json"
    is_json = is_json and check_accept_headers(request)[0]
    match message:
        case {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": str(tool), **rest}}:
            arguments, meta = rest.pop("arguments", {}), rest.pop("_meta", {})
            is_plain = is_json and not rest and type(message.get("id")) in (int, str)
            if is_plain and isinstance(arguments, dict) and isinstance(meta, dict):
                return calls.Call(tool, arguments, meta)
    return None


async def _with_session_label(send: Send, message: Message) -> None:
    if message["type"] == "http.response.start":
        label = jsonrpc.SESSION_HEADER.encode(), secrets.token_hex(16).encode()
        message = {**message, "headers": [*message.get("headers", ()), label]}
    await send(message)


def _is_old(context: _Context) -> bool:
    return context.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS
