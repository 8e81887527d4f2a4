"""Starts a gateway that kills or stalls itself at chosen failure points.

It patches the journal, and then runs the ordinary command. The gateway never imports this module,
so no route, setting or variable of `effectgate serve` can reach a failure point.
"""

import multiprocessing
import os
import runpy
import signal
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_AFTER_COMMITTING = {
    "attempt_started": "before_send",
    "attempt_finished": "after_record",
    "verified": "after_verdict",
    "handed_off": "after_verdict",
}


@dataclass(frozen=True, slots=True)
class FailurePoint:
    boundary: str
    tool: str
    step: str | None
    turns: range
    """Which arrivals at this point send the signal, counting from 1."""
    signal: signal.Signals
    tally: Path
    """A file with the time of each arrival, so that the count outlives the process."""

    def arrivals(self) -> list[float]:
        return [float(line) for line in self.tally.read_text().split()]

    def strikes(self) -> list[float]:
        return [at for turn, at in enumerate(self.arrivals(), start=1) if turn in self.turns]

    def reach(self, boundary: str, tool: str | None, step: str | None) -> None:
        if (boundary, tool) == (self.boundary, self.tool) and self.step in (None, step):
            with self.tally.open("a") as tally:
                print(time.time(), file=tally)
            if len(self.arrivals()) in self.turns:
                os.kill(os.getpid(), self.signal)


def launch(
    argv: Sequence[str], log_file: Path, env: Mapping[str, str], points: Sequence[FailurePoint]
) -> None:
    """Run `effectgate ARGV` in this process, in the log's folder."""
    os.chdir(log_file.parent)
    os.environ.clear()
    os.environ.update(env)
    with log_file.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    if points:
        _plant(points)
    sys.argv = ["effectgate", *argv]
    runpy.run_module("effectgate", run_name="__main__")


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGKILL)


def _plant(points: Sequence[FailurePoint]) -> None:
    from effectgate_journal.commands.progress import FinishAttempt
    from effectgate_journal.journal import Changes, Journal

    submit, commit = Journal.submit, Journal._commit
    tools: dict[str, str] = {}

    def reach(boundary: str, operation_id: str, step: str | None) -> None:
        for point in points:
            point.reach(boundary, tools.get(operation_id), step)

    async def submit_unless_struck(journal: Journal, command: Any, **options: Any) -> Any:
        if isinstance(command, FinishAttempt):
            reach("before_record", command.operation_id, command.finished.step)
        return await submit(journal, command, **options)

    # `submit` returns too late for the points after a commit: by then a driver may have sent.
    async def commit_then_strike(journal: Journal, batch: Any) -> Changes:
        changes = await commit(journal, batch)
        for event, operation in changes.recorded:
            boundary = _AFTER_COMMITTING.get(str(event.__struct_config__.tag))
            if boundary and operation:
                tools[operation.id] = operation.tool
                reach(boundary, operation.id, getattr(event, "step", None))
        return changes

    Journal.submit = submit_unless_struck  # type: ignore[method-assign,assignment]
    Journal._commit = commit_then_strike  # type: ignore[method-assign,assignment]
