"""HTTP on loopback, with a thread for each connection, that can hang up in place of answering."""

import contextlib
import json
import socket
import socketserver
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl

from effectgate.lab.messages import Reply, Request, refusal

MAX_BODY_BYTES = 4 * 1024 * 1024


class Listener(socketserver.ThreadingTCPServer):
    """Serves from its creation until `stop`. When `answer` returns None, it hangs up."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, port: int, answer: Callable[[Request], Reply | None]) -> None:
        super().__init__(("127.0.0.1", port), _Connection)
        self.port = self.server_address[1]
        self.answer = answer
        self._connections: set[socket.socket] = set()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def stop(self) -> None:
        """Refuse new connections and break the open ones."""
        self.shutdown()
        self.server_close()
        for connection in self._connections.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def process_request(self, request: Any, client_address: Any) -> None:
        self._connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().close_request(request)


class _Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Listener

    def handle(self) -> None:
        # A caller that was killed or gave up is routine here.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """The ledger is the log."""

    def _exchange(self) -> None:
        length = self.headers.get("Content-Length", "0")
        if "Transfer-Encoding" in self.headers or not length.isdecimal():
            self._send(refusal(411, "send a Content-Length"), close=True)
            return
        if len(length) > 10 or int(length) > MAX_BODY_BYTES:
            self._send(refusal(413, f"a body may have {MAX_BODY_BYTES} bytes"), close=True)
            return
        body = self.rfile.read(int(length))
        path, _, query = self.path.partition("?")
        request = Request(
            method=self.command,
            path=path,
            query=dict(parse_qsl(query, keep_blank_values=True)),
            headers={name.lower(): value for name, value in self.headers.items()},
            body=body,
            received_s=time.monotonic(),
            target=self.path,
        )
        reply = self.server.answer(request) if len(body) == int(length) else None
        if reply is None:
            self.close_connection = True
        else:
            self._send(reply)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = _exchange

    def _send(self, reply: Reply, *, close: bool = False) -> None:
        if reply.body is None or isinstance(reply.body, bytes):
            body, kind = reply.body or b"", "application/octet-stream"
        elif isinstance(reply.body, str):
            body, kind = reply.body.encode(), "text/plain; charset=utf-8"
        else:
            body, kind = json.dumps(reply.body).encode(), "application/json"
        headers = {"Content-Type": kind, "Content-Length": str(len(body))}
        headers |= {name.title(): value for name, value in reply.headers.items()}
        if close:
            headers["Connection"] = "close"
        self.send_response(reply.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
