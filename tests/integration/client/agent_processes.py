"""Runs an application's `start` or `resume` in a process of its own, which is then killed.

Each is forked from one parent that has imported the frameworks and has run none of them.
"""

import gc
import json
import os
import signal
import subprocess
import sys
import traceback
from contextlib import contextmanager
from pathlib import Path

from tests.integration.client.applications import APPLICATIONS
from tests.support.waiting import PATIENCE_S


@contextmanager
def agent_processes():
    """Yield a function that takes an application and a method's name, and returns its result."""
    command, root = [sys.executable, "-m", __name__], Path(__file__).parents[3]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=root, **pipes) as parent:

        def run_and_kill(application, method, **options):
            fields = application.settings, str(application.folder), application.script
            order = [type(application).__name__, fields, method, options]
            print(json.dumps(order), file=parent.stdin, flush=True)
            report = json.loads(parent.stdout.readline())
            assert "pid" in report, f"the agent failed: {report}"
            os.kill(report["pid"], signal.SIGKILL)
            assert json.loads(parent.stdout.readline()) == {"status": -signal.SIGKILL}
            return report["result"]

        yield run_and_kill


def _be_an_agent(name, fields, method, options):
    signal.alarm(4 * PATIENCE_S)  # in case the test is no longer there to kill it
    settings, folder, script = fields
    try:
        result = getattr(APPLICATIONS[name](settings, Path(folder), script), method)(**options)
        print(json.dumps({"pid": os.getpid(), "result": result}), flush=True)
        signal.pause()
    except BaseException:
        traceback.print_exc()
    os._exit(1)


if __name__ == "__main__":
    gc.freeze()
    for line in sys.stdin:
        if (pid := os.fork()) == 0:
            _be_an_agent(*json.loads(line))
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        print(json.dumps({"status": status}), flush=True)
    os._exit(0)
