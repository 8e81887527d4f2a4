"""Runs a schema or an expression under limits, when its data could make it costly.

Neither library can be interrupted or told how much to spend: a regular expression's backtracking
limit turns into "no match", and CEL counts only its loops' turns. So such work runs in a worker
process, which the kernel ends at a limit. Work that is surely cheap never comes here.
"""

import atexit
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import TypeVar

from effectgate.errors import EffectgateError

T = TypeVar("T")

SMALL_BYTES = 16 * 2**10
"""Over this much data, even work that grows with its square is quick."""
CPU_S = 1.0
MEMORY_BYTES = 448 * 2**20

_CPU_S_PER_BYTE = 0.25 / 2**20

cpu_limit_s: ContextVar[float] = ContextVar("cpu_limit_s", default=CPU_S)
"""Zero on the event loop, which must not wait for the worker."""


class TooCostly(EffectgateError):
    def __init__(self) -> None:
        super().__init__("it takes more time or memory than the gateway allows")


class MustWait(EffectgateError):
    """The work needs the worker, and was asked for where there is no waiting."""


def size_of(value: object) -> int:
    return len(pickle.dumps(value))


def confined(function: Callable[..., T], *arguments: object, patience: float = 1) -> T:
    """Calls a function in the worker process and waits. `patience` multiplies the time limit.

    Raises `TooCostly`, `MustWait`, or what the function raises.
    """
    if not (limit_s := cpu_limit_s.get()):
        raise MustWait
    job = pickle.dumps((function, arguments))
    answer = _worker.ask(patience * limit_s * (1 + len(job) * _CPU_S_PER_BYTE), job)
    if not answer:
        raise TooCostly
    value: T
    value, error = pickle.loads(answer)
    if error:
        raise error
    return value


class _Worker:
    """The worker process. It starts when it is first needed, and ends when its input closes."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[subprocess.Popen[bytes], Connection] | None = None

    def ask(self, limit_s: float, job: bytes) -> bytes:
        with self._lock:
            with suppress(EOFError, OSError):  # something may have killed it
                return self._exchange(limit_s, job)
            return self._exchange(limit_s, job)

    def stop(self) -> None:
        if running := self._running:
            self._running, (process, line) = None, running
            line.close()
            process.kill()
            process.wait()

    def _exchange(self, limit_s: float, job: bytes) -> bytes:
        try:
            self._running = self._running or _start()
            line = self._running[1]
            line.send(limit_s)
            line.send_bytes(job)
            return line.recv_bytes()
        except BaseException:
            self.stop()  # a late answer would be taken for the next job's
            raise


def _start() -> tuple[subprocess.Popen[bytes], Connection]:
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "effectgate.config.expressions.worker"],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,  # the libraries' messages quote data
            env={
                name: value
                for name, value in os.environ.items()
                if name.startswith("PYTHON") or name in ("HOME", "LD_LIBRARY_PATH", "TZDIR")
            },
            start_new_session=True,
        )
    return process, ours


_worker = _Worker()
atexit.register(_worker.stop)
