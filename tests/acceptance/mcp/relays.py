"""`effectgate mcp` as a child process that a test speaks to line by line."""

import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import mkstemp

from tests.acceptance.mcp.clients import OLD, call_message
from tests.support.configs import token_of
from tests.support.gateway import EFFECTGATE
from tests.support.waiting import PATIENCE_S, eventually

HELLO = {"protocolVersion": OLD, "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}


class Child:
    """Fails on any line of standard output that is not JSON-RPC."""

    def __init__(self, process, log_file):
        self.process, self._log_file = process, log_file
        self._notifications = []

    @property
    def log(self):
        return self._log_file.read_text()

    def tell(self, line=None, **message):
        line = json.dumps({"jsonrpc": "2.0", **message}).encode() if line is None else line
        self.process.stdin.write(line + b"\r\n")
        self.process.stdin.flush()

    def _read(self):
        message = json.loads(self.process.stdout.readline())
        assert message["jsonrpc"] == "2.0"
        return message

    def hear(self):
        """The next reply or request. Notifications are kept for `notified`."""
        while "id" not in (message := self._read()):
            self._notifications.append(message)
        return message

    def notified(self, what):
        """The parameters of the next `notifications/WHAT`. Those before it are dropped."""
        while True:
            message = self._notifications.pop(0) if self._notifications else self._read()
            assert "id" not in message
            if message["method"] == f"notifications/{what}":
                return message["params"]

    def ask(self, line=None, **message):
        self.tell(line, **message)
        return self.hear()

    def begin_call(self, tool, arguments, request_id=1):
        self.tell(call_message(tool, json.dumps(arguments).encode(), request_id))

    def call(self, tool, arguments):
        self.begin_call(tool, arguments)
        return self.hear()["result"]

    def finish(self):
        """Close its input, and return the replies that were still to come."""
        self.process.stdin.close()
        rest = [each for each in map(json.loads, self.process.stdout) if "id" in each]
        assert self.process.wait(PATIENCE_S) == 0
        assert "Traceback" not in self.log
        return rest


@contextmanager
def started(gateway, tmp_path, command=EFFECTGATE, hello=HELLO, **env):
    """A relay that has been initialized, unless `hello` is None. A variable of None is unset."""
    env = {**gateway.env, "EFFECTGATE_TOKEN": token_of("agent"), **env}
    log, log_file = mkstemp(".log", "relay-", tmp_path)
    with subprocess.Popen(
        [*command, "mcp"],
        cwd=gateway.folder,
        env={name: value for name, value in env.items() if value is not None},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=log,
    ) as process:
        os.close(log)
        try:
            child = Child(process, Path(log_file))
            if hello:
                assert "result" in child.ask(id=0, method="initialize", params=hello)
                child.tell(method="notifications/initialized")
            yield child
        finally:
            process.kill()


def shown(result):
    return result["_meta"]["dev.effectgate/operation"]


def gateways_named(log):
    """The process id and the address of each gateway that a relay says it has joined."""
    found = re.findall(r"the gateway is process (\d+).*EFFECTGATE_URL=(\S+)", log)
    return [(int(pid), url) for pid, url in found]


def is_running(pid):
    """An orphan that has exited stays a zombie in a container whose first process reaps none."""
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def family(pid):
    """A process and its descendants."""
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for each in lists for child in each.read_text().split()]
    return [pid, *(member for child in children for member in family(child))]


def wait_until_gone(*pids):
    eventually(lambda: not any(map(is_running, pids)), f"the end of processes {pids}")


def kill_gateways_named_in(folder):
    """Clean up after a test that failed while a background gateway still had work."""
    for log in folder.glob("relay-*.log"):
        for pid, _ in gateways_named(log.read_text()):
            with suppress(OSError):
                if os.fsencode(folder) in Path(f"/proc/{pid}/cmdline").read_bytes():
                    os.kill(pid, signal.SIGKILL)
