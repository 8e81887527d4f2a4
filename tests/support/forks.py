"""`effectgate` in a process of its own, forked from one that has only done the imports.

Importing takes longer than most tests do. The quickstart's and the package's tests, and any that
gives a `command`, start it the ordinary way.
"""

import multiprocessing
import os
import subprocess

_FORKS = multiprocessing.get_context("forkserver")
_IMPORTED = [
    *("effectgate.cli", "effectgate.serving", "effectgate_policies.loading"),
    *("effectgate_adapters.kinds.http.adapter", "alembic.command", "psycopg"),
]


class Fork:
    """As much of `subprocess.Popen` as `Process` uses."""

    def __init__(self, arguments, log_file, cwd, env):
        _FORKS.set_forkserver_preload(_IMPORTED)
        self._process = _FORKS.Process(target=_become, args=(arguments, log_file, cwd, env))
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("effectgate", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            os.kill(self.pid, number)

    def kill(self):
        self._process.kill()


def _become(arguments, log_file, cwd, env):
    from effectgate.cli import app

    os.chdir(cwd)
    os.environ.clear()
    os.environ.update({name: os.fspath(value) for name, value in env.items()})
    with log_file.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    app([os.fspath(each) for each in arguments], prog_name="effectgate")
