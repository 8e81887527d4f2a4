"""Runs a child process that ends, with everything it started, no later than the gateway does.

The gateway does not start the child itself. It asks for a supervisor, which `supervisor.py`
describes, and holds the pipe whose closing makes that supervisor kill the child.
"""

import asyncio
import atexit
import json
import os
import pwd
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, TypeVar

from effectgate_adapters import supervisor
from effectgate_adapters.answers import cause
from effectgate_adapters.contract import AdapterError, InvalidTarget

_LAST_REPORT_S = 2 * supervisor.KILL_S
_BUSY_PAUSE_S = 0.01

_Transport = TypeVar("_Transport", bound=asyncio.BaseTransport)


class NotStarted(AdapterError):
    """The program never ran."""


def identity_of(user: str) -> dict[str, Any]:
    """The options of `Popen` that run a program as this name or number. Raises `InvalidTarget`."""
    try:
        entry = pwd.getpwuid(int(user)) if user.isdecimal() else pwd.getpwnam(user)
        uid, gid = entry.pw_uid, entry.pw_gid
    except (KeyError, ValueError):
        if not user.isdecimal():
            raise InvalidTarget(f"user: there is no user named {user!r}") from None
        uid = gid = int(user)  # Containers often run as a number with no name.
    return {} if uid == os.geteuid() else {"user": uid, "group": gid, "extra_groups": []}


@dataclass(eq=False)
class Child:
    """The gateway's side of one supervisor. An attribute is final once `started` has been left."""

    _orders: asyncio.WriteTransport
    stdin: asyncio.WriteTransport
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader
    exited: asyncio.Event = field(default_factory=asyncio.Event)
    returncode: int | None = None
    """Negative for a signal. It stays None if the supervisor was lost."""
    timed_out: bool = False
    """Whether the supervisor ended the program, or what it left behind, at the timeout."""
    refusal: str | None = None
    """Why the program never ran."""
    _is_released: bool = False

    def kill(self) -> None:
        """End the program and all its descendants."""
        if not self._is_released:
            _abort(self._orders)

    def release(self) -> None:
        """Leave running what the program, which has exited, put in the background."""
        self.order("release")
        self._is_released = True

    def order(self, message: object) -> None:
        if not self._orders.is_closing():
            self._orders.write(json.dumps(message).encode() + b"\n")

    async def follow(self, reports: asyncio.StreamReader, answered: asyncio.Event) -> None:
        """Read the supervisor's reports to the last. `answered` is set at the first."""
        pid = None
        try:
            while line := await reports.readline():
                answered.set()
                name, value = json.loads(line)
                if name == "started":
                    pid = value
                elif name == "not_started":
                    self.refusal = value
                elif name == "exited":
                    self.returncode = value
                    self.exited.set()
                else:
                    self.timed_out = value
                    return
            if pid is not None:  # Someone killed the supervisor, and its work is left to us.
                self.returncode = None
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(pid, signal.SIGKILL)
        finally:
            answered.set()
            self.exited.set()


async def chunks(stream: asyncio.StreamReader) -> AsyncIterator[bytes]:
    while chunk := await stream.read(2**16):
        yield chunk


@asynccontextmanager
async def started(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    identity: Mapping[str, Any] | None = None,
    deadline: float | None = None,
) -> AsyncIterator[Child]:
    """Run `argv`, with no shell, for the length of the block. Raises `NotStarted`.

    `deadline` is on the event loop's clock. The program is killed then even if the loop is frozen.
    """
    loop = asyncio.get_running_loop()
    with ExitStack() as ours:
        try:
            async with asyncio.timeout_at(deadline):
                child, reports = await _supervised(ours)
        except (OSError, EOFError) as error:
            why = "its supervisor could not be run" if isinstance(error, EOFError) else cause(error)
            raise NotStarted(f"{argv[0]} did not start: {why}") from None
        child.order(
            {
                "argv": list(argv),
                "cwd": str(cwd),
                "env": {"PATH": os.environ.get("PATH", os.defpath), **env},
                "identity": identity or {},
                "timeout_s": None if deadline is None else deadline - loop.time(),
            }
        )
        answered = asyncio.Event()
        following = asyncio.create_task(child.follow(reports, answered))
        ours.callback(following.cancel)
        try:
            async with asyncio.timeout_at(deadline):
                await answered.wait()
            if child.refusal is not None:
                raise NotStarted(f"{argv[0]} did not start{child.refusal}")
            yield child
        finally:
            child.kill()
            await asyncio.wait([following], timeout=_LAST_REPORT_S)


async def _supervised(ours: ExitStack) -> tuple[Child, asyncio.StreamReader]:
    """A supervisor that is ready for its order, and its reports. Raises `OSError`, `EOFError`."""
    loop = asyncio.get_running_loop()
    passed: list[int] = []
    with ExitStack() as theirs:

        def pipe(*, we_write: bool) -> IO[bytes]:
            ends = os.pipe()
            passed.append(ends[not we_write])
            theirs.callback(os.close, passed[-1])
            return os.fdopen(ends[we_write], "wb" if we_write else "rb", buffering=0)

        async def writer() -> asyncio.WriteTransport:
            file = pipe(we_write=True)
            transport = await _joined(loop.connect_write_pipe(asyncio.Protocol, file))
            ours.callback(_abort, transport)
            return transport

        async def reader() -> asyncio.StreamReader:
            stream, file = asyncio.StreamReader(), pipe(we_write=False)
            protocol = asyncio.StreamReaderProtocol(stream)
            transport = await _joined(loop.connect_read_pipe(lambda: protocol, file))
            ours.callback(transport.close)
            return stream

        orders, reports, stdin = await writer(), await reader(), await writer()
        child = Child(orders, stdin, await reader(), await reader())
        while not _fork_server.request(passed):
            await asyncio.sleep(_BUSY_PAUSE_S)
    await reports.readuntil(b"\n")
    return child, reports


async def _joined(connecting: Awaitable[tuple[_Transport, object]]) -> _Transport:
    """Cancelled halfway, uvloop would close a pipe behind its file's back. So this finishes."""
    task = asyncio.ensure_future(connecting)
    try:
        return (await asyncio.shield(task))[0]
    except asyncio.CancelledError:
        task.add_done_callback(lambda _: task.cancelled() or task.result()[0].close())
        raise


class _ForkServer:
    """The one process that supervisors are forked from. It starts at need, and again if it dies."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        atexit.register(self._stop)

    def request(self, pipes: list[int]) -> bool:
        """Ask for a supervisor. False if too many requests are waiting. Raises `OSError`."""
        with self._lock:
            if self._running and self._running[0].poll() is not None:
                self._stop()
            self._running = self._running or self._start()
            try:
                socket.send_fds(self._running[1], [b"+"], pipes)
            except BlockingIOError:
                return False
            return True

    def _start(self) -> tuple[subprocess.Popen[bytes], socket.socket]:
        requests, theirs = socket.socketpair()
        with theirs, ExitStack() as on_failure:
            on_failure.enter_context(requests)
            process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-X", "utf8", supervisor.__file__],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                # It gets none of the gateway's credentials, only what Python may need to start.
                env={k: v for k, v in os.environ.items() if k.endswith("LD_LIBRARY_PATH")},
                start_new_session=True,  # A signal to the gateway's whole group must miss it.
            )
            on_failure.pop_all()
        requests.setblocking(False)
        return process, requests

    def _stop(self) -> None:
        """Supervisors that are at work carry on."""
        if self._running:
            (process, requests), self._running = self._running, None
            requests.close()
            process.kill()
            process.wait()


_fork_server = _ForkServer()


def _abort(pipe: asyncio.WriteTransport) -> None:
    if not pipe.is_closing() or pipe.get_write_buffer_size():
        pipe.abort()
