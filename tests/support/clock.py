"""A wall clock that a test sets and jumps, for gateways and for a PostgreSQL cluster.

    def test_something(gateways, clock):
        gateway = gateways(env=clock.env)
        clock.jump(-3600)                           # at once, in every process that has it

    with Cluster(env=clock.env) as cluster, cluster.database() as url: ...

On PostgreSQL the journal reads the database's clock, so give it to the cluster too. The clock
keeps running after it is set. Monotonic and boot-time clocks, and the times of files, stay real.

It works by preloading libfaketime, so a gateway that has it is started the slow way, not forked.
"""

import os
import shutil
import tempfile
import time
from pathlib import Path

from tests.support.programs import library

# libfaketime 0.9.10 shifts the deadline of a sleep on the monotonic clock, which then fails.
_MENDED_SLEEP = """import select, time
time.sleep = lambda seconds: select.select([], [], [], seconds) and None
"""


class Clock:
    def __init__(self):
        preloaded = library("faketime/libfaketimeMT.so.1")
        # Not pytest's temporary folder, which the cluster's user cannot enter.
        self._folder = Path(tempfile.mkdtemp(prefix="effectgate-clock-", dir="/tmp"))
        self._folder.chmod(0o755)
        (self._folder / "sitecustomize.py").write_text(_MENDED_SLEEP)
        self._offset_s = 0.0
        self.jump(0)
        self.env = {
            "LD_PRELOAD": str(preloaded),
            "FAKETIME_TIMESTAMP_FILE": str(self._folder / "offset"),
            "FAKETIME_NO_CACHE": "1",
            "FAKETIME_DONT_FAKE_MONOTONIC": "1",
            "FAKETIME_FORCE_MONOTONIC_FIX": "0",
            "NO_FAKE_STAT": "1",
            "PYTHONPATH": os.pathsep.join(
                filter(None, [str(self._folder), os.getenv("PYTHONPATH")])
            ),
        }

    def now_s(self):
        return time.time() + self._offset_s

    def set(self, epoch_s):
        self.jump(epoch_s - self.now_s())

    def jump(self, seconds):
        self._offset_s += seconds
        draft = self._folder / "draft"
        draft.write_text(f"{self._offset_s:+.3f}\n")
        draft.chmod(0o644)
        draft.replace(self._folder / "offset")

    def close(self):
        shutil.rmtree(self._folder)
