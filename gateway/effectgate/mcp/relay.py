"""Serves MCP over stdio by posting each request, byte for byte, to a gateway's `/mcp`.

The relay makes no decisions and holds only the agent's token. It never resends a call that the
gateway may have received. It forwards a client's cancellation, and drops that request's reply.
"""

import asyncio
import json
import secrets
from contextlib import suppress
from dataclasses import dataclass, field

import httpx2
from mcp import types
from mcp.shared import inbound

from effectgate.client.connection import Connection
from effectgate.client.exchange import Request
from effectgate.json_shape import MOST_VALUES
from effectgate.mcp import jsonrpc
from effectgate.mcp.jsonrpc import Message, error, part, reply_to
from effectgate.mcp.pipes import LineTooLong, Pipes

_MOST_OPEN_REQUESTS = 128
_MOST_OPEN_BYTES = 16 * 2**20
_SMALL_BYTES = 128 * 2**10
_HANG_UP_AFTER_S = 1
_POST = Request("POST", "/mcp", wait_s=60)
_HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}


async def relay(
    connection: Connection, pipes: Pipes, transport: httpx2.AsyncBaseTransport | None = None
) -> None:
    """Relay requests until the input ends and every request has been answered."""
    limits = httpx2.Limits(max_connections=None)
    options = connection.client_options()
    async with httpx2.AsyncClient(**options, limits=limits, transport=transport) as http:
        await _Relay(_Upstream(connection, http), pipes).run()


@dataclass(eq=False, slots=True)
class _Open:
    """A request that has no answer yet."""

    line: bytes
    message: Message
    label: str = field(default_factory=lambda: secrets.token_hex(16))
    """Sent as the session id, so that a cancellation cannot match another request with its id."""


class _Relay:
    def __init__(self, upstream: "_Upstream", pipes: Pipes) -> None:
        self._upstream, self._pipes = upstream, pipes
        self._room = asyncio.Semaphore(_MOST_OPEN_REQUESTS)
        self._open: dict[_Open, asyncio.Task[None]] = {}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as requests:
            while line := await self._next_line():
                message = jsonrpc.envelope(line, MOST_VALUES)  # the gateway refuses any with more
                if message.get("method") == jsonrpc.CANCELLED:
                    cancelled = part(message, "params").get("requestId")
                    named = [each for each in self._open if each.message.get("id") == cancelled]
                    for each in named:
                        requests.create_task(self._cancel(each, self._open.pop(each)))
                elif line.strip() and (not message or {"id", "method"} <= message.keys()):
                    await self._wait_for_room(len(line))
                    request = _Open(line, message)
                    answering = self._open[request] = requests.create_task(self._answer(request))
                    answering.add_done_callback(lambda _: self._room.release())
                    if message.get("method") == "initialize":
                        await answering  # later requests need the version that it negotiates

    async def _wait_for_room(self, size_bytes: int) -> None:
        """Stop reading while too much is open, so that a busy client is slowed and not refused."""
        await self._room.acquire()
        while size_bytes > _SMALL_BYTES and self._open:
            if size_bytes + sum(len(each.line) for each in self._open) <= _MOST_OPEN_BYTES:
                return
            await asyncio.wait(self._open.values(), return_when=asyncio.FIRST_COMPLETED)

    async def _next_line(self) -> bytes:
        while True:
            try:
                return await self._pipes.read()
            except LineTooLong as fault:
                await self._pipes.write(reply_to({}, error(types.INVALID_REQUEST, str(fault))))

    async def _answer(self, request: _Open) -> None:
        reply = await self._upstream.ask(request)
        if self._open.pop(request, None):
            await self._pipes.write(reply_to(request.message, reply))

    async def _cancel(self, request: _Open, answering: asyncio.Task[None]) -> None:
        await self._upstream.cancel(request)
        # The gateway answers a cancelled call at once, unless the notice went to another replica.
        # Hanging up is then the only thing that reaches the right one.
        await asyncio.wait([answering], timeout=_HANG_UP_AFTER_S)
        answering.cancel()


class _Upstream:
    """Posts messages to the gateway, adding the headers that MCP over HTTP needs."""

    def __init__(self, connection: Connection, http: httpx2.AsyncClient) -> None:
        self._connection, self._http = connection, http
        self._negotiated: dict[str, str] = {}
        self._in_headers: dict[str, dict[tuple[str, ...], str]] = {}

    async def cancel(self, request: _Open) -> None:
        params = {"requestId": request.message.get("id")}
        notice = {"jsonrpc": "2.0", "method": jsonrpc.CANCELLED, "params": params}
        with suppress(httpx2.HTTPError):  # a notification has no answer to read
            await self._post(_Open(json.dumps(notice).encode(), notice, request.label))

    async def ask(self, request: _Open) -> Message:
        message = request.message
        is_call = message.get("method") == "tools/call"
        try:
            reply = await self._post(request)
            if is_call and part(reply, "error").get("code") == types.HEADER_MISMATCH:
                # The call was not examined, because the tool wants arguments copied to headers.
                await self._learn_header_arguments(message)
                reply = await self._post(request)
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as fault:
            told = f"effectgate cannot be reached ({_cause(fault)}), so nothing was sent."
            return _failure(told, is_call)
        except httpx2.HTTPError as fault:
            warning = " The call may have taken effect: check before making it again." * is_call
            return _failure(f"effectgate gave no answer ({_cause(fault)}).{warning}", is_call)
        if message.get("method") == "initialize" and "result" in reply:
            version = reply["result"]["protocolVersion"]
            self._negotiated = {inbound.MCP_PROTOCOL_VERSION_HEADER: version}
        return reply

    async def _post(self, request: _Open) -> Message:
        options = self._connection.request_options(_POST)
        options["headers"] |= {**_HEADERS, jsonrpc.SESSION_HEADER: request.label}
        with suppress(UnicodeError):  # a lone surrogate, which the gateway refuses by name
            options["headers"] |= self._routing(request.message)
        response = await self._http.request(**{**options, "content": request.line})
        match reply := jsonrpc.parse_leniently(response.content):
            case {"jsonrpc": _}:
                return reply
            case {"code": str(code), "detail": str(detail)} if response.is_client_error:
                return error(types.INVALID_REQUEST, f"{code}: {detail}", data=reply)
        raise httpx2.DecodingError(f"HTTP {response.status_code}, and not MCP")

    def _routing(self, message: Message) -> dict[str, str]:
        params, encoded = part(message, "params"), inbound.encode_header_value
        version = part(params, "_meta").get(types.PROTOCOL_VERSION_META_KEY)
        if message.get("method") == "initialize":
            return {}
        if version is None:
            return self._negotiated
        name = str(params.get("name", ""))
        return {
            inbound.MCP_PROTOCOL_VERSION_HEADER: encoded(str(version)),
            inbound.MCP_METHOD_HEADER: encoded(str(message["method"])),
            **({inbound.MCP_NAME_HEADER: encoded(name)} if "name" in params else {}),
            **inbound.mcp_param_headers(self._in_headers.get(name, {}), part(params, "arguments")),
        }

    async def _learn_header_arguments(self, call: Message) -> None:
        params = {"_meta": part(part(call, "params"), "_meta")}
        request = {"jsonrpc": "2.0", "id": 0, "method": "tools/list", "params": params}
        reply = await self._post(_Open(json.dumps(request).encode(), request))
        self._in_headers = {
            tool["name"]: inbound.x_mcp_header_map(tool["inputSchema"])
            for tool in part(reply, "result").get("tools", ())
            if not inbound.find_invalid_x_mcp_header(tool["inputSchema"])
        }


def _cause(fault: httpx2.HTTPError) -> str:
    """Describe an error safely. The text of most errors can quote a header."""
    is_safe = isinstance(fault, httpx2.ConnectError | httpx2.DecodingError)
    return str(fault) if is_safe else type(fault).__name__


def _failure(text: str, is_call: bool) -> Message:
    if not is_call:
        return error(types.INTERNAL_ERROR, text)
    content = [{"type": "text", "text": text}]
    return {"result": {"content": content, "isError": True, "resultType": "complete"}}
