"""Carries a target's progress and log messages to the requests that wait for an operation.

These messages are never stored, so they reach only requests at the replica that holds the attempt.
Those that come while nobody listens are kept for a while, within bounds, for the next listener.
"""

import logging
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Protocol

from msgspec.json import decode, encode

from effectgate_journal.model.operation import Json

log = logging.getLogger(__name__)

CLIENT_ERROR = "dev.effectgate/error"
"""The only key of an answer that holds a client's JSON-RPC error in place of a result."""

LARGEST_MESSAGE_BYTES = 2**20
_MOST_KEPT = 1000
"""For one operation, which also keeps no more bytes than the largest message has."""
_ALL_KEPT_BYTES = 8 * 2**20
_MOST_BACKLOGS = 1000


@dataclass(frozen=True, slots=True)
class ClientInfo:
    """The program through which a caller calls, as it describes itself."""

    label: str
    """Tells apart the programs that use one credential. Empty if it is not known."""
    capabilities: Json
    """MCP's `ClientCapabilities`."""
    is_old: bool = False
    """Whether it speaks a version of MCP from before 2026-07-28."""


@dataclass(frozen=True, slots=True)
class InputRequests:
    """What a target is waiting to be told: MCP requests, each `{method, params}`, by key."""

    number: int
    requests: Mapping[str, Json]


class Listener(Protocol):
    """A waiting request that can pass messages on to its client."""

    @property
    def client(self) -> ClientInfo | None: ...

    def notify(self, method: str, params: Mapping[str, Json]) -> None:
        """Take progress or a log message, without blocking."""

    async def on_input(self, asked: InputRequests, /) -> bool:
        """Show a question, without waiting for its answer. True ends the wait."""


@dataclass(slots=True)
class _Backlog:
    messages: deque[bytes] = field(default_factory=deque)
    size_bytes: int = 0


class Listeners:
    def __init__(self) -> None:
        self._listening: dict[str, list[Listener]] = {}
        self._backlogs: dict[str, _Backlog] = {}
        self._kept_bytes = 0

    def of(self, operation_id: str) -> list[Listener]:
        return self._listening.get(operation_id, [])

    @contextmanager
    def attached(self, operation_id: str, listener: Listener) -> Iterator[None]:
        for message in self._take(operation_id).messages if operation_id in self._backlogs else ():
            _deliver(listener, message)
        self._listening[operation_id] = [*self.of(operation_id), listener]
        try:
            yield
        finally:
            others = [each for each in self.of(operation_id) if each is not listener]
            self._listening.pop(operation_id, None)
            if others:
                self._listening[operation_id] = others

    def tell(self, operation_id: str, method: str, params: Mapping[str, Json]) -> None:
        """Deliver a message that has been masked already, or keep it."""
        message = encode((method, params))
        if len(message) > LARGEST_MESSAGE_BYTES:
            return
        for listener in self.of(operation_id):
            _deliver(listener, message)
        if not self.of(operation_id):
            self._keep(operation_id, message)

    def _keep(self, operation_id: str, message: bytes) -> None:
        """The oldest messages make room for the latest."""
        backlog = self._take(operation_id)
        backlog.messages.append(message)
        backlog.size_bytes += len(message)
        while len(backlog.messages) > _MOST_KEPT or backlog.size_bytes > LARGEST_MESSAGE_BYTES:
            backlog.size_bytes -= len(backlog.messages.popleft())
        self._backlogs[operation_id] = backlog
        self._kept_bytes += backlog.size_bytes
        while self._kept_bytes > _ALL_KEPT_BYTES or len(self._backlogs) > _MOST_BACKLOGS:
            self._take(next(iter(self._backlogs)))

    def _take(self, operation_id: str) -> _Backlog:
        backlog = self._backlogs.pop(operation_id, None) or _Backlog()
        self._kept_bytes -= backlog.size_bytes
        return backlog


def _deliver(listener: Listener, message: bytes) -> None:
    """Each listener gets a copy of its own, and its faults do not reach the attempt."""
    try:
        listener.notify(*decode(message))
    except Exception:
        log.exception("passing on a target's message failed")
