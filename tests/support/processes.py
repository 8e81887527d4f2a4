"""A child process with a log, which a test can end, freeze and start again."""

import os
import signal
import subprocess
from pathlib import Path

from tests.support.forks import Fork
from tests.support.waiting import PATIENCE_S, eventually


class Process:
    """Both output streams go to `log_file`, which keeps growing across restarts."""

    def __init__(self, log_file):
        self.log_file = log_file
        self.log_file.touch()
        self._child = None
        self._run_offset = 0

    @property
    def pid(self):
        return self._child.pid

    @property
    def running(self):
        return self._child is not None and self._child.poll() is None

    @property
    def log(self):
        """Everything written so far, by every run."""
        return self.log_file.read_text(encoding="utf-8", errors="replace")

    def spawn(self, argv, **options):
        self._begin_run()
        with self.log_file.open("ab") as log:
            self._child = subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options
            )

    def fork_effectgate(self, arguments, *, cwd, env):
        self._begin_run()
        self._child = Fork(arguments, (os.devnull, self.log_file, self.log_file), cwd, env)

    def _begin_run(self):
        if self.running:
            raise RuntimeError("the process is already running")
        self._run_offset = len(self.log)

    def wait_for_log(self, *texts, since=None, timeout_s=PATIENCE_S):
        """The first whole line of this run holding any of `texts`. Fails if the process ends first.

        Pass an earlier `len(process.log)` as `since` to look only at what came after it.
        """
        __tracebackhide__ = True
        offset = self._run_offset if since is None else since

        def look():
            ended = not self.running
            for line in self.log[offset:].split("\n")[:-1]:
                if any(text in line for text in texts):
                    return line
            if ended:
                raise AssertionError(f"exited with {self._child.returncode} before {wanted()}")
            return None

        def wanted():
            return f"a line with {' or '.join(map(repr, texts))} in:\n{self.log[offset:]}"

        return eventually(look, wanted, timeout_s)

    def send_signal(self, number):
        self._child.send_signal(number)

    def wait_for_exit(self, timeout_s=PATIENCE_S):
        """The exit code. A process that outstays the timeout is killed, and the test fails."""
        try:
            return self._child.wait(timeout_s)
        except subprocess.TimeoutExpired:
            self.kill()
            raise AssertionError(f"still running after {timeout_s}s:\n{self.log}") from None

    def stop(self, number=signal.SIGTERM):
        """Ask it to end, and return its exit code."""
        self.send_signal(number)
        self.thaw()
        return self.wait_for_exit()

    def kill(self):
        """SIGKILL, as a crash would. Does nothing if it is not running."""
        if self._child is not None:
            self._child.kill()
            self._child.wait()
            for name in ("faketime_shm", "sem.faketime_sem"):  # left if it had a `Clock`
                Path(f"/dev/shm/{name}_{self.pid}").unlink(missing_ok=True)

    def freeze(self):
        """SIGSTOP, as a long pause would."""
        self.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.send_signal(signal.SIGCONT)
