"""Carries the relay's messages to and from `/mcp`, with the headers that MCP over HTTP needs.

It imports the MCP library only for a tool whose arguments travel in headers. The library takes a
second to load, and each client on a machine starts a relay.
"""

import base64
import re
import secrets
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self, TypeAlias

import httpx2

from effectgate.client.connection import Connection
from effectgate.client.exchange import Request
from effectgate.json_shape import utf8_json
from effectgate.mcp import jsonrpc
from effectgate.mcp.jsonrpc import Message, error, part

PURPOSE = "effectgate.purpose"
"""The extension in which an HTTP request tells its transport its `Purpose`."""
UNLIMITED = httpx2.Limits(max_connections=None)
INVALID_REQUEST, INTERNAL_ERROR = -32600, -32603

_HEADER_MISMATCH = -32020
_VERSION_HEADER, _VERSION_KEY = "mcp-protocol-version", "io.modelcontextprotocol/protocolVersion"
_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_PLAIN_VALUE = re.compile(r"(?! |=\?base64\?.*\?=\Z)[ -~]*(?<! )")
_HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
_LONGEST_EVENT_BYTES = 2**30
_CONNECT_S = 5
_NOTICE_S = 30
_FAREWELL_S = 1
_KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


class Purpose(Enum):
    REQUEST = auto()
    """The client waits for it, so it is worth starting a gateway for."""
    UPKEEP = auto()
    """It is the relay's own, and can wait until a gateway is running."""
    NOTICE = auto()
    """It concerns what a gateway has already, so even one that is stopping wants it."""


@dataclass(frozen=True, slots=True)
class Line:
    """A message as it was written, and as much of it as routing needs."""

    raw: bytes
    message: Message

    @classmethod
    def of(cls, **message: object) -> Self:
        whole = {"jsonrpc": "2.0", **message}
        return cls(utf8_json(whole), whole)

    @property
    def method(self) -> object:
        return self.message.get("method")

    @property
    def params(self) -> Message:
        return part(self.message, "params")


Hear: TypeAlias = Callable[[Line], Awaitable[None]]
"""Takes a notification or a request that the gateway sends to the client."""


def over_network(connection: Connection) -> httpx2.AsyncBaseTransport:
    """A call has no time limit, so TCP has to notice when the gateway's machine has gone."""
    options = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)] + [
        (socket.IPPROTO_TCP, getattr(socket, name), value)
        for name, value in _KEEPALIVE.items()
        if hasattr(socket, name)
    ]
    trust = connection.client_options()["verify"]
    return httpx2.AsyncHTTPTransport(trust, limits=UNLIMITED, socket_options=options)


class Upstream:
    def __init__(self, connection: Connection, http: httpx2.AsyncClient) -> None:
        self._connection, self._http = connection, http
        self._session = {jsonrpc.SESSION_HEADER: secrets.token_hex(16)}
        """Until `initialize` gives a session, this label tells one client from another."""
        self._in_headers: dict[str, dict[tuple[str, ...], str]] = {}

    async def ask(self, request: Line, hear: Hear) -> Message:
        """Return the reply to a request. If there is none, return one that says what is known."""
        is_call = request.method == "tools/call"
        try:
            reply = await self.post(request, hear, Purpose.REQUEST)
            if is_call and part(reply, "error").get("code") == _HEADER_MISMATCH:
                # The call was not examined, because the tool wants arguments copied to headers.
                await self._learn_header_arguments(request, hear)
                reply = await self.post(request, hear, Purpose.REQUEST)
        except httpx2.HTTPError as fault:
            return failure(fault, is_call)
        return reply

    async def post(self, request: Line, hear: Hear, purpose: Purpose = Purpose.UPKEEP) -> Message:
        """Return the reply, however long it takes. Raises `httpx2.HTTPError`."""
        async with self._exchange("POST", purpose, request) as response:
            reply: Message = {}
            if _is_stream(response):
                async for line in _events(response):
                    if line.method is None:
                        reply = jsonrpc.parse_leniently(line.raw)
                        break
                    await hear(line)
                else:
                    raise httpx2.DecodingError("its stream ended early")
            else:
                reply = jsonrpc.parse_leniently(await response.aread())
        match reply:
            case {"result": {"protocolVersion": str(version)}} if request.method == "initialize":
                self._session[_VERSION_HEADER] = version
                if session := response.headers.get(jsonrpc.SESSION_HEADER):
                    self._session[jsonrpc.SESSION_HEADER] = session
                return reply
            case {"jsonrpc": _}:
                return reply
            case {"code": str(code), "detail": str(detail)} if response.is_client_error:
                return error(INVALID_REQUEST, f"{code}: {detail}", data=reply)
        raise httpx2.DecodingError(f"HTTP {response.status_code}, and not MCP")

    async def tell(self, line: Line) -> bool:
        """Post a notification, or an answer to the gateway's request. Return whether it took it."""
        with suppress(httpx2.HTTPError):
            async with self._exchange(
                "POST", Purpose.NOTICE, line, timeout_s=_NOTICE_S
            ) as response:
                await response.aread()
                return response.is_success
        return False

    async def follow_session(self, opened: Callable[[], Awaitable[None]], hear: Hear) -> bool:
        """Pass on the session's own stream until it ends. Return False if there is none to have."""
        with suppress(httpx2.HTTPError):
            async with self._exchange("GET", Purpose.UPKEEP) as response:
                if not _is_stream(response):
                    return response.status_code != httpx2.codes.METHOD_NOT_ALLOWED
                await opened()
                async for line in _events(response):
                    await hear(line)
        return True

    async def end_session(self) -> None:
        if _VERSION_HEADER in self._session:
            with suppress(httpx2.HTTPError):
                async with self._exchange("DELETE", Purpose.NOTICE, timeout_s=_FAREWELL_S):
                    pass

    def _exchange(
        self,
        verb: str,
        purpose: Purpose,
        line: Line | None = None,
        *,
        timeout_s: float | None = None,
    ) -> AbstractAsyncContextManager[httpx2.Response]:
        options = self._connection.request_options(Request(verb, "/mcp"))
        options["headers"] |= _HEADERS
        if line is None or line.method != "initialize":
            options["headers"] |= self._session
        if line:
            with suppress(UnicodeError):  # a lone surrogate, which the gateway refuses by name
                options["headers"] |= self._routing(line)
            options["content"] = line.raw
        options["timeout"] = httpx2.Timeout(
            timeout_s, connect=min(timeout_s or _CONNECT_S, _CONNECT_S)
        )
        return self._http.stream(**options, extensions={PURPOSE: purpose})

    def _routing(self, line: Line) -> dict[str, str]:
        """The headers that repeat parts of a 2026-07-28 message."""
        params, method = line.params, str(line.method)
        version = part(params, "_meta").get(_VERSION_KEY)
        if version is None or method == "initialize":
            return {}
        values = {_VERSION_HEADER: str(version), "mcp-method": method}
        if (key := _NAMED_BY.get(method)) in params:
            values["mcp-name"] = str(params[str(key)])
        headers = {name: _header_value(value) for name, value in values.items()}
        if method == "tools/call" and (wanted := self._in_headers.get(str(params.get("name")))):
            from mcp.shared import inbound

            headers |= inbound.mcp_param_headers(wanted, part(params, "arguments"))
        return headers

    async def _learn_header_arguments(self, call: Line, hear: Hear) -> None:
        from mcp.shared import inbound

        params = {"_meta": part(call.params, "_meta")}
        reply = await self.post(own_request("tools/list", params), hear)
        self._in_headers = {
            tool["name"]: inbound.x_mcp_header_map(tool["inputSchema"])
            for tool in part(reply, "result").get("tools", ())
            if not inbound.find_invalid_x_mcp_header(tool["inputSchema"])
        }


def own_request(method: str, params: Message) -> Line:
    """A request of the relay's, whose id cannot be one of the client's."""
    return Line.of(id=f"relay-{secrets.token_hex(8)}", method=method, params=params)


def failure(fault: httpx2.HTTPError, is_call: bool = False) -> Message:
    """The reply to a request that got none. A call's is a result, so that a model reads it."""
    # The text of most errors can quote a header.
    is_safe = isinstance(fault, httpx2.ConnectError | httpx2.DecodingError)
    cause = str(fault) if is_safe else type(fault).__name__
    if isinstance(fault, httpx2.ConnectError | httpx2.ConnectTimeout):
        text = f"effectgate cannot be reached ({cause}), so nothing was sent."
    else:
        warning = " The call may have taken effect: check before making it again." * is_call
        text = f"effectgate gave no answer ({cause}).{warning}"
    if not is_call:
        return error(INTERNAL_ERROR, text)
    content = [{"type": "text", "text": text}]
    return {"result": {"content": content, "isError": True, "resultType": "complete"}}


def _header_value(text: str) -> str:
    if _PLAIN_VALUE.fullmatch(text):
        return text
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def _is_stream(response: httpx2.Response) -> bool:
    return response.headers.get("content-type", "").startswith("text/event-stream")


async def _events(response: httpx2.Response) -> AsyncIterator[Line]:
    async for event in httpx2.EventSource(response, _LONGEST_EVENT_BYTES):
        raw = event.data.replace("\n", " ").encode()
        if message := jsonrpc.envelope(raw):
            yield Line(raw, message)
