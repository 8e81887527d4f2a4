"""Messages to and from a server at a URL.

The MCP library speaks the protocol. Beneath it, this transport adds the credentials where no log
line can see them, bounds and mends each reply, and notes whether a call's request ever left.
"""

import ssl
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any

import httpx2
from mcp.client.streamable_http import streamable_http_client

from effectgate_adapters.answers import mended
from effectgate_adapters.backpressure import reserve
from effectgate_adapters.kinds.http.connections import IDLE_S
from effectgate_adapters.kinds.http.reply import retry_after_s
from effectgate_adapters.kinds.mcp.call import Journey, journey
from effectgate_adapters.settings import Endpoint

POST_TO = "effectgate.post_to"
"""A request's extension: the address that an HTTP+SSE server gave, which names its session."""

_CONNECT_S = 30.0
_HOUSEKEEPING_S = 2.0
"""For a goodbye or a cancellation notice. The library sends nothing else until one is answered."""


class Refused(httpx2.RequestError):
    """This transport stopped a request or a reply. The message is fit to show."""


class _BoundedStream(httpx2.AsyncByteStream):
    """Passes on whole lines, since neither a character nor an escape spans two."""

    def __init__(
        self, response: httpx2.Response, max_bytes: int, copy: list[bytes] | None, is_endless: bool
    ) -> None:
        """A stream that `is_endless` is bounded by the line. Its reader bounds each event."""
        self._response = response
        self._copy = copy
        self._max_bytes = max_bytes
        self._is_endless = is_endless

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size, held = 0, bytearray()
        async for chunk in self._response.aiter_bytes():
            size = len(chunk) + (len(held) if self._is_endless else size)
            if size > self._max_bytes:
                raise Refused(f"the reply is over {self._max_bytes} bytes")
            if not self._is_endless:
                await reserve(size)
            if end := max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1:
                yield self._passed(bytes(held) + chunk[:end])
                held.clear()
            held += chunk[end:]
        yield self._passed(bytes(held))

    def _passed(self, lines: bytes) -> bytes:
        lines = mended(lines)
        if self._copy is not None:
            self._copy.append(lines)
        return lines

    async def aclose(self) -> None:
        await self._response.aclose()


class HttpTransport(httpx2.AsyncBaseTransport):
    def __init__(self, url: str, headers: dict[str, str], max_reply_bytes: int) -> None:
        endpoint = Endpoint.parse(url)
        self.last_answer: httpx2.Response | None = None
        """To the latest POST, if it had one."""
        self.address = endpoint.address
        self.url = httpx2.URL(str(endpoint.url))
        self._headers = httpx2.Headers(endpoint.headers, encoding="utf-8")
        self._headers.update(httpx2.Headers(headers, encoding="utf-8"))
        self.max_reply_bytes = max_reply_bytes
        self._pool = httpx2.AsyncHTTPTransport(
            verify=ssl.create_default_context() if endpoint.url.scheme == "https" else True,
            trust_env=False,
            limits=httpx2.Limits(max_connections=None, keepalive_expiry=IDLE_S),
        )

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[Any]:
        async with (
            httpx2.AsyncClient(transport=self, trust_env=False) as client,
            streamable_http_client(
                self.address,
                http_client=client,
                max_sse_event_size=self.max_reply_bytes,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        call = journey.get()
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
        sent = httpx2.Request(
            request.method, url, headers=headers, stream=request.stream, extensions=extensions
        )
        if request.method == "POST":
            self.last_answer = None
        response = await self._pool.handle_async_request(sent)
        response.request = request
        if request.method == "POST":
            self.last_answer = response
        if first:
            first.stage, first.status = "sent", response.status_code
            first.retry_after_s = retry_after_s(response.headers.get("retry-after"))
        copy = None
        if call and (first or request.method == "GET"):
            copy = call.body = []
        # The body is inflated here, to be measured. Without `Location`, no redirect is followed.
        dropped = (b"content-encoding", b"content-length", b"location", b"set-cookie")
        is_endless = call is None and request.method == "GET"
        answer = httpx2.Response(
            response.status_code,
            headers=[pair for pair in response.headers.raw if pair[0].lower() not in dropped],
            stream=_BoundedStream(response, self.max_reply_bytes, copy, is_endless),
        )
        if first and answer.is_client_error:
            # The library would skip a body that is not JSON, and it holds the server's words.
            async with aclosing(answer):
                await answer.aread()
        return answer

    async def aclose(self) -> None:
        await self._pool.aclose()


def _gate(call: Journey) -> Any:
    async def trace(event: str, info: object) -> None:
        if event.endswith("send_request_headers.started"):
            if call.abandoned:
                raise Refused("the call was abandoned before it was sent")
            call.stage = "sent"

    return trace
