"""Starts a child process, and waits until its log says that it is ready."""

import re
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

PATIENCE_S = 60
LISTENING = r"listening on (http://127\.0\.0\.1:\d+)\D"
_QUOTED_LINES = 3


class NotReady(Exception):
    """A process ended, or took too long, before it logged the expected line."""


def await_log(
    name: str, log_file: Path, pattern: str, has_ended: Callable[[], bool], since: int = 0
) -> re.Match[str]:
    """Return the first match after byte `since` of the log. Raises `NotReady`."""
    deadline_s = time.monotonic() + PATIENCE_S
    while True:
        is_last_look = has_ended() or time.monotonic() > deadline_s
        log = log_file.read_bytes()[since:].decode(errors="replace")
        if found := re.search(pattern, log):
            return found
        if is_last_look:
            raise NotReady(f"{name} did not start: {' '.join(log.splitlines()[-_QUOTED_LINES:])}")
        time.sleep(0.02)


class Server:
    """`ready` matches the log line that it prints once it is serving. `options` go to `Popen`."""

    def __init__(self, argv: Sequence[str], log_file: Path, ready: str, **options: Any) -> None:
        self._argv, self._log_file, self._ready, self._options = argv, log_file, ready, options
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> re.Match[str]:
        """Start it unless it is running, and return the match. Raises `NotReady`."""
        if self._process is None:
            with self._log_file.open("wb") as log:
                self._process = subprocess.Popen(
                    self._argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **self._options
                )
        name, poll = self._log_file.stem, self._process.poll
        return await_log(name, self._log_file, self._ready, lambda: poll() is not None)

    def stop(self, how: signal.Signals = signal.SIGQUIT) -> None:
        """SIGQUIT stops OPA at once, and PostgreSQL with all its children."""
        if self._process:
            self._process.send_signal(how)
            self._process.wait()
            self._process = None
