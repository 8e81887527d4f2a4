"""The peak memory of a gateway and the processes under it, since one limit covers them all.

It is the sum of their own peaks, which errs high: they need not coincide, and pages are shared.
A process takes its peak with it when it ends, so they are looked at throughout.
"""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from benchmarks.stage import Server

_LOOK_EVERY_S = 0.05


@dataclass(slots=True)
class Peak:
    mb: float = 0


def forget_peak(server: Server) -> None:
    """A start takes some megabytes and gives them back, which would hide as much later growth."""
    for process in server.family():
        (process / "clear_refs").write_text("5")


@contextmanager
def watched(server: Server) -> Iterator[Peak]:
    peak, done = Peak(), threading.Event()

    def look() -> None:
        peak.mb = max(peak.mb, server.resident_mb("VmHWM"))

    def keep_looking() -> None:
        while not done.wait(_LOOK_EVERY_S):
            look()

    with ThreadPoolExecutor(1) as pool:
        looks = pool.submit(keep_looking)
        try:
            yield peak
        finally:
            done.set()
        looks.result()
    look()
