"""Translates a drill's faults into faults of the lab's services and gateway failure points."""

import glob
import signal
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from effectgate.drills import schema
from effectgate.drills.launcher import FailurePoint
from effectgate.lab.faults import Fault
from effectgate.lab.messages import Reply, Request, refusal
from effectgate.lab.service import Service

RETRY_AFTER_S = 1
_WALL_OFFSET_S = time.time() - time.monotonic()

_BEHAVIOUR: dict[str, dict[str, Any]] = {
    "rate_limit": {
        "commit": False,
        "reply": Reply(429, {"error": "slow down"}, {"Retry-After": str(RETRY_AFTER_S)}),
    },
    "malformed_response": {"reply": Reply(200, '{"id": ', {"Content-Type": "application/json"})},
    "stale_response": {},
    "unavailable": {"commit": False, "reply": refusal(503, "unavailable")},
    "timeout": {"commit": False, "hold": "before", "drop": True},
    "timeout_after_success": {"hold": "after"},
    "lost_request": {"commit": False, "drop": True},
    "lost_response": {"drop": True},
    "late_commit": {"hold": "before"},
    "false_success": {"commit": False},
}


@dataclass(slots=True)
class Injected:
    written: schema.Fault
    at_targets: list[Fault] = field(default_factory=list)
    point: FailurePoint | None = None

    def release(self) -> None:
        for each in self.at_targets:
            each.release()

    def struck_requests(self) -> list[Request]:
        return [request for each in self.at_targets for request in list(each.struck)]

    def strikes(self) -> list[float]:
        """Return the times at which the fault happened."""
        if self.point:
            return self.point.strikes()
        return [wall_time(each.received_s) for each in self.struck_requests()]


def wall_time(monotonic_s: float) -> float:
    return monotonic_s + _WALL_OFFSET_S


def at_targets(written: schema.Fault, services: Mapping[str, Service]) -> Injected:
    """Each service counts its own occurrences. Only the one that gets the call will see any."""
    injected = Injected(written)
    for name, service in services.items():
        if written.service in (None, name):
            fault = Fault(
                label=_label(written),
                skip=written.occurrence - 1,
                times=None if written.times == "always" else written.times,
                stale=len(service.effects) if written.fault == "stale_response" else None,
                **{"hold": "after" if written.hold else None, **_BEHAVIOUR[written.fault]},
            )
            injected.at_targets.append(service.inject(fault))
    return injected


def in_gateway(written: schema.Fault, tally: Path) -> FailurePoint:
    tally.touch()
    end = sys.maxsize if written.times == "always" else written.occurrence + written.times
    turns = range(written.occurrence, end)
    how = signal.SIGKILL if written.fault == "kill" else signal.SIGSTOP
    return FailurePoint(str(written.at), str(written.tool), written.step, turns, how, tally)


def _label(written: schema.Fault) -> str:
    if written.tool is None:
        return "*"
    if written.lookup or written.probe:
        place = f"lookup/{written.lookup}" if written.lookup else f"probe/{written.probe}"
    else:
        place = f"send/{written.step or '*'}"
    return f"{glob.escape(written.tool)}/{place}"
