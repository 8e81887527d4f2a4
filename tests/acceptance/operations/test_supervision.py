"""No program outlives the gateway that started it, or its timeout, whatever befalls the gateway."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from effectgate_adapters import supervisor
from tests.integration.adapters.targets import OLD_MCP_SERVER, PYTHON
from tests.support.configs import base_config
from tests.support.waiting import PATIENCE_S

# Each of these processes connects, says who it is, and stays until the test hangs up.
FAMILY = """
import json, os, signal, socket, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
def stay(name):
    line = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
    line.sendall(json.dumps([name, os.getppid()]).encode())
    line.recv(1)
    os._exit(0)
os.fork() or stay("child")
if not os.fork():
    os.setsid()
    if sys.platform == "linux" and os.fork():  # Only there can an orphan be traced.
        os._exit(0)
    stay("daemon")
"""
COMMAND = FAMILY + "stay('leader')"
DEAF_SERVER = FAMILY + f"exec(open({OLD_MCP_SERVER!r}).read()); stay('leader')"


class Family:
    """The listener that such processes connect to. A connection ends when its process does."""

    def __init__(self, cleanup):
        self._cleanup = cleanup
        self._listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        self._listener.settimeout(PATIENCE_S)
        self.port = self._listener.getsockname()[1]
        self.lines = []

    def argv(self, script):
        return [*PYTHON, "-c", script, str(self.port)]

    def wait_for(self, count):
        for _ in range(count):
            self.lines.append(self._cleanup.enter_context(self._listener.accept()[0]))
            self.lines[-1].settimeout(PATIENCE_S)

    def supervisor_pid(self):
        return dict(json.loads(line.recv(100)) for line in self.lines)["leader"]

    def wait_for_all_to_end(self):
        """Raises `TimeoutError` if one lives on."""
        for line in self.lines:
            while line.recv(100):
                pass


@pytest.fixture
def family():
    with ExitStack() as cleanup:
        yield Family(cleanup)


def running(gateways, target, call, **keys):
    tool = {"input_schema": {"type": "object"}, "validation": "none", "timeout": "10m", **keys}
    tools = {"work": {**tool, "call": {"target": "local", **call}}}
    gateway = gateways(base_config(targets={"local": target}, tools=tools))
    return gateway, gateway.agent.propose("work", {}, wait=0)


def test_a_command_and_its_descendants_end_with_a_killed_gateway(gateways, family):
    gateway, _ = running(gateways, {"command": {}}, {"argv": family.argv(COMMAND)})
    family.wait_for(3)
    gateway.kill()
    family.wait_for_all_to_end()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change user")
def test_another_users_command_ends_with_a_killed_gateway(gateways, family):
    script = 'exec 3<>"/dev/tcp/127.0.0.1/$0"; (read <&3) <&3 & read <&3'
    call = {"argv": ["bash", "-c", script, str(family.port)]}
    gateway, _ = running(gateways, {"command": {"cwd": "/", "user": "54321"}}, call)
    family.wait_for(1)
    gateway.kill()
    family.wait_for_all_to_end()


def test_a_server_that_ignores_the_end_of_its_input_ends_with_a_killed_gateway(gateways, family):
    call = {"tool": "wait", "arguments": {"port": family.port}}
    gateway, _ = running(gateways, {"mcp": {"command": family.argv(DEAF_SERVER)}}, call)
    family.wait_for(3)  # its child, its daemon, and the call
    gateway.kill()
    family.wait_for_all_to_end()


def test_a_command_ends_at_its_timeout_while_the_gateway_is_frozen(gateways, family):
    call = {"argv": family.argv(COMMAND)}
    gateway, operation = running(gateways, {"command": {}}, call, timeout="3s")
    family.wait_for(3)
    gateway.freeze()
    family.wait_for_all_to_end()
    gateway.thaw()

    [attempt] = gateway.agent.wait_for_state(operation, "outcome_unknown")["attempts"]
    assert attempt["detail"] == "timed out, and was ended"


def test_a_command_whose_supervisor_is_killed_ends_and_gave_no_answer(gateways, family):
    script = COMMAND.replace("os.setsid()", "os._exit(0)")
    gateway, operation = running(gateways, {"command": {}}, {"argv": family.argv(script)})
    family.wait_for(2)
    os.kill(family.supervisor_pid(), signal.SIGKILL)
    family.wait_for_all_to_end()

    [attempt] = gateway.agent.wait_for_state(operation, "outcome_unknown")["attempts"]
    assert attempt["detail"] == "its supervisor was killed"


def test_descendants_are_found_without_proc(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    argv = ["sh", "-c", "exec 3<&0; cat <&3 & echo $!; wait"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        grandchild = int(shell.stdout.readline())
        assert supervisor.descendants(shell.pid) == [grandchild]
        assert {shell.pid, grandchild} <= {*supervisor.descendants(os.getpid())}
