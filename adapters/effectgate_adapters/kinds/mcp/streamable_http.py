"""Exchanges messages with a server at a URL.

The MCP library speaks the protocol. Beneath it, this transport adds the credentials where no log
line can see them, bounds and mends each reply, and notes whether a call's request ever left.
"""

import re
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from itertools import pairwise
from typing import Any
from weakref import WeakSet

import httpx2
from mcp.client.streamable_http import streamable_http_client

from effectgate_adapters.answers import TooLarge, mended
from effectgate_adapters.backpressure import SMALL_REPLY_BYTES, reserve
from effectgate_adapters.contract import AdapterError
from effectgate_adapters.credentials import Token
from effectgate_adapters.kinds.http.connections import IDLE_S
from effectgate_adapters.kinds.http.reply import retry_after_s
from effectgate_adapters.kinds.mcp.call import CallTrace, current_trace
from effectgate_adapters.kinds.mcp.framing import messages
from effectgate_adapters.kinds.mcp.settings import McpSettings
from effectgate_adapters.settings import Endpoint, Proxy

POST_TO = "effectgate.post_to"
"""A request's extension: the address that an HTTP+SSE server gave, which names its session."""

_CONNECT_S = 30.0
_EVENT_END = re.compile(rb"\n\r?\n|\r\r")
_HOUSEKEEPING_S = 2.0
"""To end a session or cancel a call. The library sends nothing else until one is answered."""


class Refused(httpx2.RequestError, AdapterError):
    """This transport stopped a request or a reply. The message is fit to show."""


class _Body(httpx2.AsyncByteStream):
    """A response's body, bounded and mended."""

    def __init__(self, response: httpx2.Response, max_bytes: int, copy: list[bytes] | None) -> None:
        self._response, self._max_bytes, self._copy = response, max_bytes, copy
        self._call = current_trace.get()
        self._size = 0
        """Of the message that is arriving."""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if self._call is None and self._response.request.method == "GET":
            # This stream belongs to no call and has no end, so the limit is on each event.
            pieces = messages(self._response.aiter_bytes(), self._max_bytes, as_events=True)
        else:
            pieces = self._lines()
        kept = 0
        async for piece in pieces:
            whole = mended(piece)
            if self._copy is not None:
                if kept > 4 * self._size + SMALL_REPLY_BYTES:  # It is mostly earlier events.
                    self._copy[:] = [
                        b"".join(self._copy)[-3 * self._size - SMALL_REPLY_BYTES // 2 :]
                    ]
                    kept = len(self._copy[0])
                self._copy.append(whole)
                kept += len(whole)
            yield whole

    async def _lines(self) -> AsyncIterator[bytes]:
        """Whole lines, since neither a character nor an escape spans two.

        In a stream the limit is on each event, so that a long call's progress does not use it up.
        """
        is_stream = "text/event-stream" in self._response.headers.get("content-type", "").lower()
        size, held, last = 0, bytearray(), b""
        async for chunk in self._response.aiter_bytes():
            self._size = size = size + len(chunk)
            largest = size
            if is_stream and (
                ends := [m.end() - len(last) for m in _EVENT_END.finditer(last + chunk)]
            ):
                edges = [len(chunk) - size, *ends, len(chunk)]
                largest, size = max(b - a for a, b in pairwise(edges)), len(chunk) - ends[-1]
            last = (last + chunk[-2:])[-2:]
            if largest > self._max_bytes:
                why = str(TooLarge(self._max_bytes))
                if self._call:
                    self._call.too_large = why
                raise Refused(why)
            await reserve(largest)
            if end := max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1:
                yield bytes(held) + chunk[:end]
                held.clear()
            held += chunk[end:]
        yield bytes(held)

    async def aclose(self) -> None:
        await self._response.aclose()


class HttpTransport(httpx2.AsyncBaseTransport):
    def __init__(
        self, settings: McpSettings, max_reply_bytes: int, latest_token: Callable[[], Token | None]
    ) -> None:
        """`latest_token` gives the token for a request that belongs to no call."""
        endpoint, proxy = Endpoint.parse(settings.url or ""), Proxy.parse(settings.proxy)
        self._latest_token = latest_token
        self.last_answer: httpx2.Response | None = None
        """To the latest POST, if it had one."""
        self.refused: WeakSet[Token] = WeakSet()
        """The tokens that were answered with 401 and dropped."""
        self.address = endpoint.address
        self.url = httpx2.URL(str(endpoint.url))
        self._headers = httpx2.Headers(endpoint.headers, encoding="utf-8")
        self._headers.update(httpx2.Headers(settings.headers, encoding="utf-8"))
        self._max_reply_bytes = max_reply_bytes
        self._pool = httpx2.AsyncHTTPTransport(
            verify=ssl.create_default_context() if endpoint.url.scheme == "https" else True,
            trust_env=False,
            proxy=httpx2.Proxy(proxy.url, headers=proxy.headers) if proxy else None,
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=IDLE_S),
        )

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        async with (
            httpx2.AsyncClient(transport=self, trust_env=False) as client,
            streamable_http_client(
                self.address,
                http_client=client,
                max_sse_event_size=None,  # `_Body` applies the limit.
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        call = current_trace.get()
        first = call if call is not None and call.stage == "unseen" else None
        # A stream of notifications, opened outside any call, may rightly be silent for ever.
        read_s = call.timeout_s if call else None
        if request.method == "DELETE" or (call and call.abandoned and not first):
            read_s = _HOUSEKEEPING_S
        extensions: dict[str, Any] = {
            "timeout": httpx2.Timeout(read_s, connect=read_s or _CONNECT_S).as_dict()
        }
        if first:
            first.stage = "connecting"
            first.in_session = "mcp-session-id" in request.headers or POST_TO in request.extensions
            extensions["trace"] = _gate(first)

        headers = httpx2.Headers(request.headers.raw, encoding="utf-8")
        headers.update(self._headers)
        url = request.extensions.get(POST_TO, self.url)
        if token := (call and call.token) or self._latest_token():
            url = token.apply(request.method, str(url), headers, await request.aread())
        sent = httpx2.Request(
            request.method, url, headers=headers, stream=request.stream, extensions=extensions
        )
        if request.method == "POST":
            self.last_answer = None
        try:
            response = await self._pool.handle_async_request(sent)
        except httpx2.ProxyError as error:  # its message goes on with the proxy's own words
            raise Refused(f"the proxy answered HTTP {str(error)[:3]}; check `proxy`") from None
        response.request = request
        if request.method == "POST":
            self.last_answer = response
        if token and response.status_code == 401 and token.drop():
            self.refused.add(token)
        if first:
            first.stage, first.status = "sent", response.status_code
            first.retry_after_s = retry_after_s(response.headers.get("retry-after"))
        copy = None
        if call and (first or request.method == "GET"):
            copy = call.body = []
        # The body is inflated here, to be measured. Without `Location`, no redirect is followed.
        dropped = (b"content-encoding", b"content-length", b"location", b"set-cookie")
        answer = httpx2.Response(
            response.status_code,
            headers=[pair for pair in response.headers.raw if pair[0].lower() not in dropped],
            stream=_Body(response, self._max_reply_bytes, copy),
        )
        if first and answer.is_client_error:
            # The library would skip a body that is not JSON, and it holds the server's words.
            async with aclosing(answer):
                await answer.aread()
        return answer

    async def aclose(self) -> None:
        await self._pool.aclose()


def _gate(call: CallTrace) -> Any:
    async def trace(event: str, info: dict[str, Any]) -> None:
        is_leaving = event.endswith("send_request_headers.started")
        if is_leaving and info["request"].method != b"CONNECT":  # that only opens a tunnel
            if call.abandoned:
                raise Refused("the call was abandoned before it was sent")
            call.stage = "sent"

    return trace
