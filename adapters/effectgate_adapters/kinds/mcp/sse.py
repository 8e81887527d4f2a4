"""Exchanges messages with a server that has only HTTP+SSE, the 2024-11-05 protocol's transport.

One GET holds a stream open. Its first event names the address to which messages are posted, and
every answer comes back on the stream. The session ends when the stream does.

The MCP library's own transport posts one message at a time, and stops for good, without telling
the caller, when a post fails. This one posts in the caller's task, so a failure is that call's.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import httpx2
from anyio.abc import ObjectSendStream
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCRequest

from effectgate_adapters.contract import AdapterError
from effectgate_adapters.kinds.mcp.call import current_trace
from effectgate_adapters.kinds.mcp.diagnosis import advice_for
from effectgate_adapters.kinds.mcp.inbox import Inbox
from effectgate_adapters.kinds.mcp.streamable_http import POST_TO, HttpTransport, Refused

_ENDPOINT_S = 10.0
_REFUSALS = frozenset({401, 403, 429, 500, 502, 503, 504})
"""These say why no stream was opened, and not that there is none."""


class NotSse(AdapterError):
    """Nothing at the URL speaks this transport."""


@asynccontextmanager
async def sse_streams(http: HttpTransport, inbox: Inbox) -> AsyncIterator[Any]:
    async with (
        httpx2.AsyncClient(transport=http, trust_env=False) as client,
        client.stream("GET", http.address, headers={"Accept": "text/event-stream"}) as response,
    ):
        # `HttpTransport` has already bounded each event.
        events = aiter(httpx2.EventSource(response, max_event_size=None))
        poster = _Poster(client, http.address, await _endpoint(response, events, http.url))
        texts = (event.data.encode() async for event in events if event.event == "message")
        async with inbox.reading(texts, "the server's event stream ended") as inbound:
            yield inbound, poster


async def _endpoint(
    response: httpx2.Response, events: AsyncIterator[httpx2.ServerSentEvent], url: httpx2.URL
) -> httpx2.URL:
    if response.status_code in _REFUSALS:
        raise Refused(f"HTTP {response.status_code}; {advice_for(response)}")
    if not response.is_success:
        raise NotSse
    try:
        async with asyncio.timeout(_ENDPOINT_S):
            while (event := await anext(events)).event != "endpoint":
                pass
        endpoint = url.join(event.data.strip())
    except (TimeoutError, StopAsyncIteration, httpx2.HTTPError, httpx2.InvalidURL):
        raise NotSse from None
    if (endpoint.scheme, endpoint.host, endpoint.port) != (url.scheme, url.host, url.port):
        raise Refused(
            "the server asks for messages at another scheme, host or port, where credentials "
            "are not sent; make `url` and the server's own base URL agree"
        )
    return endpoint


class _Poster(ObjectSendStream[SessionMessage]):
    """Posts each message that the library writes to it."""

    def __init__(self, client: httpx2.AsyncClient, address: str, endpoint: httpx2.URL) -> None:
        self._client, self._address, self._endpoint = client, address, endpoint

    async def send(self, item: SessionMessage) -> None:
        if not isinstance(item.message, JSONRPCRequest):
            with suppress(httpx2.HTTPError):  # Nobody waits for a notice.
                await self._post(item)
            return
        await self._post(item)
        if trace := current_trace.get():
            trace.status, trace.body, trace.answered_apart = None, [], True

    async def _post(self, item: SessionMessage) -> None:
        if self._client.is_closed:
            raise anyio.ClosedResourceError
        response = await self._client.post(
            self._address,
            content=item.message.model_dump_json(by_alias=True, exclude_unset=True),
            headers={"Content-Type": "application/json"},
            extensions={POST_TO: self._endpoint},
        )
        if not response.is_success:
            raise Refused(f"HTTP {response.status_code}")

    async def aclose(self) -> None:
        pass
