"""Adds to uvicorn's HTTP connections the limits that it leaves to a proxy.

A gateway often has no proxy in front of it, and these limits apply before a caller is
authenticated. No client can hold memory or a descriptor for ever by what it sends, or by failing to
send or read.
"""

import asyncio
import resource
from collections.abc import Collection
from functools import cache
from typing import cast

from msgspec.json import encode
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from effectgate.errors import EffectgateError
from effectgate.views import statuses
from effectgate_journal.errors import Refused

HEAD_TIMEOUT_S = 10
IDLE_TIMEOUT_S = 75
"""Longer than clients and proxies keep an idle connection, so that they close it first."""

_MOST_CONNECTIONS = 4096
_MOST_HEAD_BYTES = 32 * 2**10
_MOST_HEADERS = 100
_MOST_UNREAD_BYTES = 256 * 2**20
_MOST_DISCARDED_BYTES = 128 * 2**20
"""How much of a refused body is read and dropped. Many clients send it all before they read."""


class _StopParsing(EffectgateError):
    """Raised from a parser's callback, which is the only way to stop it."""


class Connection(HttpToolsProtocol):
    _ignores_input = False
    _head_bytes = 0
    """Bytes since the last complete head or piece of body, including chunk sizes and trailers."""
    _discarded_bytes = 0
    _keep_alive = True
    _unread_bytes = 0
    _read_s = 0.0
    _since_s = 0.0
    _timeout_s = 0.0

    @property
    def _is_clients_turn(self) -> bool:
        return self.cycle is None or self.cycle.response_complete or self.flow.write_paused

    def _set_timeout(self, timeout_s: float) -> None:
        self._since_s, self._timeout_s = self.loop.time(), timeout_s

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._set_timeout(HEAD_TIMEOUT_S)
        if len(self.connections) > most_connections():
            _make_room(cast(set[Connection], self.connections))

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._unset_keepalive_if_required()  # after a reset, its timer would keep it in memory

    def pause_writing(self) -> None:
        self._set_timeout(IDLE_TIMEOUT_S)  # a stream can be far older than its reader's delay
        super().pause_writing()

    def data_received(self, data: bytes) -> None:
        while data and not self._ignores_input:
            room = _MOST_HEAD_BYTES - self._head_bytes
            piece, data = data[:room], data[room:]
            self._head_bytes += len(piece)
            super().data_received(piece)
            if self._head_bytes >= _MOST_HEAD_BYTES:
                self._refuse("too_large", f"the headers are larger than {_MOST_HEAD_BYTES} bytes")

    def on_message_begin(self) -> None:
        if self.cycle and not self.cycle.response_complete:
            # Pipelined requests would queue without limit. HTTP lets a server answer one and close.
            self.cycle.keep_alive, self._ignores_input = False, True
            self.flow.pause_reading()
            raise _StopParsing
        self._set_timeout(HEAD_TIMEOUT_S)
        super().on_message_begin()

    def on_header(self, name: bytes, value: bytes) -> None:
        if len(self.headers) >= _MOST_HEADERS:
            self._refuse("too_large", f"the request has more than {_MOST_HEADERS} headers")
            raise _StopParsing
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        self._head_bytes = self._discarded_bytes = 0
        self._set_timeout(IDLE_TIMEOUT_S)
        super().on_headers_complete()
        # Closing while the body is still arriving would reset the connection and lose a refusal.
        self._keep_alive, self.cycle.keep_alive = self.cycle.keep_alive, True

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self.cycle.keep_alive &= self._keep_alive
        if self.cycle.response_complete and not self.cycle.keep_alive:
            self.transport.close()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        if self.cycle.response_complete:
            self._discarded_bytes += len(body)
            if self._discarded_bytes > _MOST_DISCARDED_BYTES:
                self._drop()
                raise _StopParsing
        super().on_body(body)

    def on_response_complete(self) -> None:
        self.cycle.body.clear()
        self._set_timeout(IDLE_TIMEOUT_S)
        super().on_response_complete()

    def send_400_response(self, msg: str) -> None:
        self._refuse("malformed_request", "the request is not valid HTTP/1.1")

    def _refuse(self, code: str, message: str) -> None:
        if self._ignores_input:
            return
        problem = statuses.problem(Refused(code, message))
        body = encode(problem)
        self.transport.write(
            b"%bcontent-type: application/problem+json\r\ncontent-length: %d\r\n"
            b"connection: close\r\n\r\n%b" % (STATUS_LINE[problem["status"]], len(body), body)
        )
        self._ignores_input = True
        self.transport.close()

    def _drop(self) -> None:
        """Close at once, without waiting for the client to read what was written."""
        self._ignores_input = True
        self.connections.discard(self)
        self.transport.abort()


@cache
def most_connections() -> int:
    """Return the connection limit. Half of the descriptors are left for the journal and targets."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft = max(soft, min(2 * _MOST_CONNECTIONS, hard))
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return min(_MOST_CONNECTIONS, soft // 2)


def drop_overdue(connections: Collection[Connection]) -> None:
    now_s = asyncio.get_running_loop().time()
    for each in list(connections):
        if now_s > each._since_s + each._timeout_s and each._is_clients_turn:
            each._drop()


def drop_stalled_readers(connections: Collection[Connection]) -> None:
    """If unread replies take too much memory, drop the connections that are not being read.

    A client has a second to read some, unless the total is half as much again as the limit.
    """
    now_s = asyncio.get_running_loop().time()
    unread = {each: each.transport.get_write_buffer_size() for each in connections}
    total_bytes = sum(unread.values())
    for each, size_bytes in sorted(unread.items(), key=lambda pair: -pair[1]):
        most_bytes = _MOST_UNREAD_BYTES * (1 if now_s > each._read_s + 1 else 1.5)
        if size_bytes != each._unread_bytes:
            each._unread_bytes, each._read_s = size_bytes, now_s
        elif size_bytes and total_bytes > most_bytes:
            total_bytes -= size_bytes
            each._drop()


def _make_room(connections: Collection[Connection]) -> None:
    """Drop the oldest idle or busy connections, whichever are more. A new one may bring a halt."""
    by_age = sorted(connections, key=lambda each: each._since_s)
    idle = [each for each in by_age if each._is_clients_turn]
    busy = [each for each in by_age if not each._is_clients_turn]
    for each in max(idle, busy, key=len)[: len(by_age) // 16]:
        each._drop()
