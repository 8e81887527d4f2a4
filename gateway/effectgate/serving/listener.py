"""Opens the listening socket, with TLS if configured, and runs the HTTP server on it."""

import logging
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import uvicorn
from fastapi import FastAPI

from effectgate.config import Config, Listen
from effectgate.errors import EffectgateError
from effectgate.serving import connections

log = logging.getLogger(__name__)

_BACKLOG = 2048
_TICKS_PER_S = 10
_ACCEPTS_PER_TURN = 32


class CannotListen(EffectgateError):
    """The address or certificate is unusable. The text is for whoever started the gateway."""


class HttpServer(uvicorn.Server):
    """Serves the application, with the gateway's limits, on the sockets given to `serve`."""

    def __init__(self, app: FastAPI) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                http=connections.Connection,
                ws="none",
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=False,
                backlog=_BACKLOG,
                timeout_keep_alive=connections.IDLE_TIMEOUT_S,
                timeout_graceful_shutdown=2,
            )
        )
        self.config.load()
        # It warns of every malformed request, so anyone could fill the log.
        logging.getLogger("uvicorn.error").setLevel(logging.ERROR)

    async def on_tick(self, counter: int) -> bool:
        open_now = cast(set[connections.Connection], self.server_state.connections)
        if counter % _TICKS_PER_S == 0:
            connections.drop_overdue(open_now)
        connections.drop_stalled_readers(open_now)
        return await super().on_tick(counter)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to `process`, which drains the engine before it stops the server."""
        yield


class Listener(HttpServer):
    def __init__(self, app: FastAPI, listen: Listen) -> None:
        """Raises `CannotListen`."""
        super().__init__(app)
        self._tls = _tls_context(listen)
        self.config.ssl = self._tls and _tls_context(listen)
        if self.config.ssl:
            self.config.ssl.sni_callback = self._use_latest_certificate
        self.socket = _bind(listen)
        host = f"[{listen.host}]" if ":" in listen.host else listen.host
        self.url = f"http{'s' * bool(self._tls)}://{host}:{self.socket.getsockname()[1]}"

    async def listen(self) -> None:
        # libuv accepts one connection from each socket in a turn of the loop. Turns are long under
        # load, so with one socket a halt would wait behind a crowd for seconds.
        copies = [self.socket.dup() for _ in range(1, _ACCEPTS_PER_TURN)]
        await self.serve([self.socket, *copies])

    def reload_certificate(self, config: Config) -> None:
        try:
            self._tls = _tls_context(config.listen) or self._tls
        except CannotListen as error:
            log.error("%s; the previous certificate stays in use", error)

    def _use_latest_certificate(
        self, connection: ssl.SSLSocket | ssl.SSLObject, _name: str | None, _context: object
    ) -> None:
        if self._tls:
            connection.context = self._tls


def _tls_context(listen: Listen) -> ssl.SSLContext | None:
    if listen.cert_file is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(listen.cert_file, listen.key_file, password="")
    except OSError as error:
        raise CannotListen(
            f"{listen.cert_file} and {listen.key_file} are not a PEM certificate "
            f"and its unencrypted key: {error.strerror}"
        ) from None
    return context


def _bind(listen: Listen) -> socket.socket:
    family = socket.AF_INET6 if ":" in listen.host else socket.AF_INET
    try:
        return socket.create_server((listen.host, listen.port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise CannotListen(f"cannot listen on {listen.host}:{listen.port}: {error}") from None
