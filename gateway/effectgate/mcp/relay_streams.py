"""Keeps a client's standing streams open, through restarts of the gateway and lost connections.

A client that speaks stdio never reconnects, because it expects its server to last as long as the
process. So the relay opens each stream again, asks again for what the client had asked for, and
then announces a change to everything that the client follows, in case it missed a real one.

A stream starts no gateway. It waits for a request to do that, so a gateway that a person has
stopped stays stopped while its clients are idle.
"""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

import httpx2

from effectgate.mcp.jsonrpc import Message, part
from effectgate.mcp.relay_http import Hear, Line, Purpose, Upstream, failure, own_request

LISTEN = "subscriptions/listen"

_ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
_LISTS = ("tools", "prompts", "resources")
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 5.0
_MOST_SUBSCRIPTIONS = 10_000


class Streams:
    def __init__(self, upstream: Upstream) -> None:
        self.session_was_tried = asyncio.Event()
        self._upstream = upstream
        self._answered = asyncio.Event()
        self._capabilities: Message | None = None
        self._log_level: object = None
        self._subscribed: set[str] = set()

    @property
    def has_session(self) -> bool:
        return self._capabilities is not None

    def note(self, request: Line, reply: Message) -> None:
        """Remember what a request set up that a gateway keeps only in its memory."""
        self._answered.set()
        self._answered = asyncio.Event()
        if "result" not in reply:
            return
        uri = str(request.params.get("uri"))
        match request.method:
            case "initialize":
                self._capabilities = part(part(reply, "result"), "capabilities")
            case "logging/setLevel":
                self._log_level = request.params.get("level")
            case "resources/subscribe" if len(self._subscribed) < _MOST_SUBSCRIPTIONS:
                self._subscribed.add(uri)
            case "resources/unsubscribe":
                self._subscribed.discard(uri)

    async def follow_session(self, hear: Hear) -> None:
        """Follow the stream of a client that began with `initialize`."""
        pauses = _pauses()

        async def opened() -> None:
            nonlocal pauses
            pauses = _pauses()
            if self.session_was_tried.is_set():
                await self._restore_session(hear)
            self.session_was_tried.set()

        try:
            while await self._upstream.follow_session(opened, hear):
                self.session_was_tried.set()
                await self._pause(next(pauses))
        finally:
            self.session_was_tried.set()

    async def listen(self, request: Line, hear: Hear) -> Message:
        """Follow a 2026-07-28 subscription until the gateway refuses it, and return that reply."""
        pauses, was_acknowledged = _pauses(), False

        async def hear_one_acknowledgement(line: Line) -> None:
            nonlocal pauses, was_acknowledged
            if line.method != _ACKNOWLEDGED:
                return await hear(line)
            pauses, is_first, was_acknowledged = _pauses(), not was_acknowledged, True
            followed, meta = part(line.params, "notifications"), part(line.params, "_meta")
            for each in [line] if is_first else _changes(followed, {"_meta": meta}):
                await hear(each)
            return None

        while True:
            purpose = Purpose.UPKEEP if was_acknowledged else Purpose.REQUEST
            try:
                reply = await self._upstream.post(request, hear_one_acknowledgement, purpose)
                if "error" in reply or not was_acknowledged:
                    return reply  # a result says only that this gateway is stopping
            except httpx2.HTTPError as fault:
                if not was_acknowledged:
                    return failure(fault)
            await self._pause(next(pauses))

    async def _restore_session(self, hear: Hear) -> None:
        if self._log_level:
            level = {"level": self._log_level}
            await self._upstream.post(own_request("logging/setLevel", level), hear)
        for uri in sorted(self._subscribed):
            await self._upstream.post(own_request("resources/subscribe", {"uri": uri}), hear)
        offered = self._capabilities or {}
        lists = {f"{name}ListChanged": part(offered, name).get("listChanged") for name in _LISTS}
        for line in _changes({**lists, "resourceSubscriptions": sorted(self._subscribed)}, {}):
            await hear(line)

    async def _pause(self, pause_s: float) -> None:
        """Wait, but not for long once a request has been answered, as the gateway may be back."""
        answered = self._answered
        await asyncio.sleep(_FIRST_PAUSE_S)
        with suppress(TimeoutError):
            async with asyncio.timeout(pause_s - _FIRST_PAUSE_S):
                await answered.wait()


def _pauses() -> Iterator[float]:
    pause_s = _FIRST_PAUSE_S
    while True:
        yield pause_s
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)


def _changes(followed: Message, params: Message) -> Iterator[Line]:
    """A notification for each thing that a filter of `subscriptions/listen` names."""
    for name in _LISTS:
        if followed.get(f"{name}ListChanged"):
            yield Line.of(method=f"notifications/{name}/list_changed", params=params)
    for uri in followed.get("resourceSubscriptions") or ():
        yield Line.of(method="notifications/resources/updated", params={**params, "uri": uri})
