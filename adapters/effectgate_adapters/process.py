"""A child process in a group of its own, so that everything it starts can be ended with it.

It is started with `subprocess` and only then joined to the event loop, because uvloop's own
spawning cannot change user.
"""

import asyncio
import os
import pwd
import signal
import subprocess
import threading
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Self, cast

from effectgate_adapters.contract import AdapterError, InvalidTarget

_REAP_S = 1.0
"""A killed process goes at once, unless it is stuck in the kernel."""


class NotStarted(AdapterError):
    """The program never ran."""


@dataclass(frozen=True, slots=True)
class Account:
    uid: int
    gid: int

    @classmethod
    def named(cls, user: str) -> Self:
        """Look up a name or a number. Raises `InvalidTarget`."""
        numeric = user.isdecimal()
        try:
            entry = pwd.getpwuid(int(user)) if numeric else pwd.getpwnam(user)
        except (KeyError, ValueError):
            if numeric:  # Containers often run as a number with no name.
                return cls(int(user), int(user))
            raise InvalidTarget(f"user: there is no user named {user!r}") from None
        return cls(entry.pw_uid, entry.pw_gid)


@dataclass(slots=True)
class Child:
    process: subprocess.Popen[bytes]
    stdin: asyncio.WriteTransport
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader
    exited: asyncio.Event
    spare_group: bool = field(default=False, init=False)
    """Set to leave running what the program put in the background."""

    def kill_group(self) -> None:
        _kill_group(self.process)


@asynccontextmanager
async def started(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    account: Account | None = None,
    max_line_bytes: int = 2**16,
) -> AsyncIterator[Child]:
    """Run `argv`, with no shell, for the length of the block. Raises `NotStarted`."""
    loop = asyncio.get_running_loop()
    process = _spawn(argv, cwd, env, account)
    exited = asyncio.Event()
    child = None

    def reap() -> None:
        process.wait()
        with suppress(RuntimeError):  # The loop may have closed meanwhile.
            loop.call_soon_threadsafe(exited.set)

    with ExitStack() as pipes:

        async def reader(pipe: IO[bytes] | None) -> asyncio.StreamReader:
            stream = asyncio.StreamReader(max_line_bytes)
            transport, _ = await loop.connect_read_pipe(
                lambda: asyncio.StreamReaderProtocol(stream), pipe
            )
            pipes.callback(transport.close)
            return stream

        # A transport closes its own pipe. This covers those a cancellation leaves without one.
        for pipe in (process.stdin, process.stdout, process.stderr):
            pipes.callback(loop.call_soon, cast(IO[bytes], pipe).close)
        try:
            threading.Thread(target=reap, name="effectgate-reaper", daemon=True).start()
            stdin, _ = await loop.connect_write_pipe(asyncio.Protocol, process.stdin)
            pipes.callback(_abort, stdin)
            stdout, stderr = await reader(process.stdout), await reader(process.stderr)
            child = Child(process, stdin, stdout, stderr, exited)
            yield child
        finally:
            if child is None or not child.spare_group:
                _kill_group(process)
            with suppress(TimeoutError):
                async with asyncio.timeout(_REAP_S):
                    await exited.wait()


def _spawn(
    argv: Sequence[str], cwd: Path, env: Mapping[str, str], account: Account | None
) -> subprocess.Popen[bytes]:
    identity: dict[str, Any] = {}
    if account is not None and account.uid != os.geteuid():
        identity = {"user": account.uid, "group": account.gid, "extra_groups": []}
    try:
        return subprocess.Popen(
            argv,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=cwd,
            env={"PATH": os.environ.get("PATH", os.defpath), **env},
            start_new_session=True,
            **identity,
        )
    except OSError as error:
        where = f" in {cwd}" if error.filename == cwd else ""
        raise NotStarted(f"{argv[0]} did not start{where}: {error.strerror}") from None


def _kill_group(process: subprocess.Popen[bytes]) -> None:
    # No polite signal first: a process that ignored it could act after its deadline.
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def _abort(stdin: asyncio.WriteTransport) -> None:
    if not stdin.is_closing() or stdin.get_write_buffer_size():
        stdin.abort()
