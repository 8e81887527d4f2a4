"""Scripted faults. Each happens at a named point in a request, and never depends on timing."""

import threading
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Literal

from effectgate.lab.messages import Reply, Request


@dataclass(eq=False, kw_only=True)
class Fault:
    """What goes wrong, and for which requests.

    A request it strikes is held (`hold="before"`), applied (if `commit`), held (`hold="after"`)
    and then dropped or answered. With only `commit=False`, the service claims a success it has
    not had.
    """

    method: str | None = None  # None is every method but GET and HEAD
    path: str = "*"  # a glob
    label: str | None = None  # a glob for `Request.label`, which then stands in for the method
    skip: int = 0  # matching requests to let by first
    times: int | None = 1  # None is until released

    hold: Literal["before", "after"] | None = None
    commit: bool = True
    drop: bool = False
    reply: Reply | None = None
    stale: int | None = None  # answer as if only this many effects had happened, and add none

    seen: int = field(default=0, init=False)
    hits: int = field(default=0, init=False)  # requests that have reached the point of failure
    struck: list[Request] = field(default_factory=list, init=False, repr=False)
    released: threading.Event = field(default_factory=threading.Event, init=False, repr=False)

    def release(self) -> None:
        """Let held requests go on, and strike no more."""
        self.released.set()

    def strikes(self, request: Request) -> bool:
        """Count the request if it matches, and say whether its turn has come."""
        matches = request.is_mutation if self.method is None else request.method == self.method
        if self.label is not None:
            matches = fnmatchcase(request.label, self.label)
        if self.released.is_set() or not matches or not fnmatchcase(request.path, self.path):
            return False
        self.seen += 1
        return self.seen > self.skip and (self.times is None or self.seen <= self.skip + self.times)


# The faults that can be asked for by name, over HTTP.
NAMED_FAULTS = {
    "drop_reply": lambda times: Fault(drop=True, times=times),
    "hold_reply": lambda times: Fault(hold="after", times=times),
    "lie": lambda times: Fault(commit=False, times=times),
}
