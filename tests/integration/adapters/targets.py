"""Real listeners for adapters to reach, which record what arrives."""

import asyncio
import json
import socket
import ssl
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from effectgate_adapters import Filled, Supplied

MCP_SERVER = str(Path(__file__).with_name("mcp_server.py"))
OLD_MCP_SERVER = str(Path(__file__).with_name("old_mcp_server.py"))
PYTHON = [sys.executable, "-I", "-S"]
PATIENT_S = 60


def supplied(value):
    return Filled((Supplied(value),))


def after(prefix, value):
    return Filled((prefix, Supplied(value)))


def server_tls(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate.configure_cert(context)
    return context


@contextmanager
def closed_port():
    """A port that is ours and refuses connections."""
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        yield sock.getsockname()[1]


@dataclass
class Opened:
    kind: Any
    adapter: Any

    async def send(self, timeout_s=PATIENT_S, **fields):
        return await self.adapter.send(self.kind.prepare(fields), timeout_s=timeout_s)


class Listener:
    def __init__(self, tls=None):
        self._tls = tls
        self._tasks = set()
        self.writers = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(
            self._accept, "127.0.0.1", 0, ssl=self._tls, backlog=512
        )
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks)
        await asyncio.sleep(0)

    async def _accept(self, reader, writer):
        self._tasks.add(asyncio.current_task())
        self.writers.append(writer)
        try:
            with suppress(OSError, EOFError, asyncio.CancelledError):
                await self.serve(reader, writer)
        finally:
            writer.transport.abort()


class Bell(Listener):
    """A process connects to say that it is running. The connection ends when the process does."""

    def __init__(self):
        super().__init__()
        self.rang = asyncio.Event()
        self.gone = asyncio.Event()

    async def serve(self, reader, writer):
        self.rang.set()
        with suppress(OSError):
            await reader.read()
        self.gone.set()

    def release(self):
        for writer in self.writers:
            writer.write(b"go")


@dataclass
class Seen:
    method: str
    target: str
    headers: list[tuple[str, str]]
    body: bytes

    def values(self, name):
        return [value for key, value in self.headers if key == name]


def answer(status=200, body=b"", *headers):
    lines = [f"HTTP/1.1 {status} X", f"Content-Length: {len(body)}", *headers, "", ""]
    return "\r\n".join(lines).encode("latin-1") + body


def json_answer(body, status=200, *headers):
    raw = body if isinstance(body, bytes) else json.dumps(body).encode()
    return answer(status, raw, "Content-Type: application/json", *headers)


async def hang(seen, writer):
    await asyncio.Event().wait()


def cut(raw=b""):
    async def write_and_close(seen, writer):
        writer.write(raw)
        writer.close()
        await writer.wait_closed()

    return write_and_close


async def endless(seen, writer):
    writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n\r\n")
    while True:
        writer.write(b" " * 2**16)
        await writer.drain()
        await asyncio.sleep(0)


class Web(Listener):
    """Answers each request with `reply`: bytes, or a coroutine function that misbehaves."""

    def __init__(self, tls=None):
        super().__init__(tls)
        self.reply = answer()
        self.seen = []
        self.arrived = asyncio.Event()

    @property
    def url(self):
        return f"{'https' if self._tls else 'http'}://127.0.0.1:{self.port}"

    async def serve(self, reader, writer):
        while not writer.is_closing():
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")[:-2]
            headers = [(k.lower(), v.strip()) for k, _, v in (s.partition(":") for s in lines)]
            body = await reader.readexactly(int(dict(headers).get("content-length", 0)))
            self.seen.append(Seen(*first.split(" ")[:2], headers, body))
            self.arrived.set()
            if isinstance(self.reply, bytes):
                writer.write(self.reply)
            else:
                await self.reply(self.seen[-1], writer)
