"""Waiting for a child process to say something in its log."""

import re
import time
from collections.abc import Callable
from pathlib import Path

PATIENCE_S = 60
LISTENING = r"listening on (http://127\.0\.0\.1:\d+)\D"


class NeverSaid(Exception):
    """The process ended, or took too long. The text is its log."""


def await_log(
    log_file: Path, pattern: str, has_ended: Callable[[], bool], since: int = 0
) -> re.Match[str]:
    """The first match after byte `since`. Raises `NeverSaid`."""
    deadline_s = time.monotonic() + PATIENCE_S
    while True:
        is_last_look = has_ended() or time.monotonic() > deadline_s
        log = log_file.read_bytes()[since:].decode(errors="replace")
        if said := re.search(pattern, log):
            return said
        if is_last_look:
            raise NeverSaid(log)
        time.sleep(0.02)
