"""`effectgate mcp`, line by line: as a relay to a gateway, and as the gateway itself."""

import json
import re
import socket
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest

from tests.acceptance.mcp.clients import NEW, OLD, call_message, listed, over_http, over_stdio, text
from tests.support.configs import FREE_LIMIT, base_config, refund, token_of
from tests.support.gateway import EFFECTGATE
from tests.support.ports import Port
from tests.support.waiting import PATIENCE_S, eventually

HELLO = {"protocolVersion": OLD, "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}


class Child:
    """Fails on any line of standard output that is not JSON-RPC."""

    def __init__(self, process, log_file):
        self.process, self._log_file = process, log_file

    @property
    def log(self):
        return self._log_file.read_text()

    def tell(self, line=None, **message):
        line = json.dumps({"jsonrpc": "2.0", **message}).encode() if line is None else line
        self.process.stdin.write(line + b"\r\n")
        self.process.stdin.flush()

    def hear(self):
        reply = json.loads(self.process.stdout.readline())
        assert reply["jsonrpc"] == "2.0"
        return reply

    def ask(self, line=None, **message):
        self.tell(line, **message)
        return self.hear()

    def begin_call(self, tool, arguments, request_id=1):
        self.tell(call_message(tool, json.dumps(arguments).encode(), request_id))

    def call(self, tool, arguments):
        self.begin_call(tool, arguments)
        return self.hear()["result"]

    def finish(self):
        """Close its input, and return what it still had to say."""
        self.process.stdin.close()
        rest = [json.loads(line) for line in self.process.stdout]
        assert self.process.wait(PATIENCE_S) == 0
        assert "Traceback" not in self.log
        return rest


@contextmanager
def started(gateway, tmp_path, command=EFFECTGATE, **env):
    env = {**gateway.env, "EFFECTGATE_TOKEN": token_of("agent"), **env}
    log_file = tmp_path / "stderr"
    with (
        log_file.open("wb") as log,
        subprocess.Popen(
            [*command, "mcp"],
            cwd=gateway.folder,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
        ) as process,
    ):
        try:
            child = Child(process, log_file)
            assert "id" in child.ask(id=0, method="initialize", params=HELLO)
            child.tell(method="notifications/initialized")
            yield child
        finally:
            process.kill()


def shown(result):
    return result["_meta"]["dev.effectgate/operation"]


@pytest.mark.anyio
async def test_the_relay_gives_a_new_client_what_http_does(shared, service, number):
    env = {"EFFECTGATE_URL": shared.url, "EFFECTGATE_TOKEN": token_of("agent")}
    name = f"région {number}"
    shared.agent.propose("change", {"name": name, "value": "found"})
    async with over_stdio([*EFFECTGATE, "mcp"], env=env) as relayed, over_http(shared) as direct:
        assert relayed.session.protocol_version == NEW
        # Over HTTP this tool's argument must also travel in a header.
        assert "found" in text(await relayed.call_tool("regional", {"name": name}))
        assert await listed(relayed) == await listed(direct)


def test_the_relay_is_thin_strict_and_lets_a_sent_call_finish(
    shared, service, effects, number, tmp_path
):
    command = (sys.executable, "-X", "importtime", "-m", "effectgate")
    with started(shared, tmp_path, command, EFFECTGATE_URL=shared.url) as child:
        for arguments, words in [
            (b'{"a": 1, "a": 2}', "duplicate key"),
            (b'{"a": 9007199254740993}', "integer"),
            (b'{"a": "\xff"}', "UTF-8"),
            (b'{"a": "%s"}' % (b"x" * 2**20), "larger than"),
        ]:
            reply = child.ask(call_message("anything", arguments, "mine"))
            assert (reply["id"], words in reply["error"]["message"]) == ("mine", True)
        child.tell(b"")
        assert child.ask(b"not json")["error"]["code"] == -32700
        assert "larger than" in child.ask(b"x" * (2**26 + 5))["error"]["message"]

        held = service.hold_request()
        child.begin_call("refund", refund(number), "slow")
        service.wait_for_fault(held)
        child.tell(method="notifications/cancelled", params={"requestId": "slow"})
        assert child.ask(id="quick", method="ping")["id"] == "quick"
        held.release()
        child.begin_call("refund", refund(number), "last")
        (last,) = child.finish()
    assert (last["id"], shown(last["result"])["verified"]) == ("last", True)
    assert len(effects()) == 1
    assert "effectgate.mcp.relay" in child.log
    heavy = r"effectgate(\.engine|\.config|_journal|_policies|_adapters\.kinds\.)"
    assert not re.search(heavy, child.log)


def test_the_relay_says_what_is_known_when_the_gateway_is_lost(gateways, target, tmp_path):
    port = Port()
    gateway = gateways(base_config(listen=f"127.0.0.1:{port.number}"))
    with closing(port), started(gateway, tmp_path, EFFECTGATE_URL=gateway.url) as child:
        held = target.hold_reply()
        child.begin_call("refund", refund())
        target.wait_for_fault(held)
        gateway.kill()
        lost, unsent = child.hear()["result"], child.call("refund", refund(2))
        assert (lost["isError"], unsent["isError"]) == (True, True)
        assert "may have taken effect" in lost["content"][0]["text"]
        assert "nothing was sent" in unsent["content"][0]["text"]

        gateway.start()
        assert shown(child.call("refund", refund()))["verified"]
        assert gateway.reload({**gateway.config, "principals": gateway.config["principals"][1:]})
        assert child.ask(id=1, method="tools/list")["error"]["data"]["code"] == "unauthenticated"
    assert len(target.mutations) == 1


def test_a_person_can_approve_and_halt_the_agents_own_gateway(gateways, target, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        gateway = gateways(base_config(listen=f"127.0.0.1:{taken.getsockname()[1]}"), start=False)
        with started(gateway, tmp_path) as child:
            gateway.url = re.search(r"use EFFECTGATE_URL=(http://[\d.:]+)", child.log)[1]
            waiting = shown(child.call("refund", refund(1, FREE_LIMIT + 1)))
            assert (waiting["state"], target.effects) == ("awaiting_approval", [])
            gateway.approver.approve(waiting)
            assert not child.call("refund", refund(1, FREE_LIMIT + 1))["isError"]

            halt = gateway.operator.halt()
            assert child.call("refund", refund(2))["content"][0]["text"].startswith("halted")
            gateway.operator.unhalt(halt)

            held = target.hold_request()
            child.begin_call("refund", refund(3))
            target.wait_for_fault(held)
            child.process.terminate()  # as clients do when they quit, with its input still open
            assert child.process.wait(PATIENCE_S) == 0
            held.release()
            eventually(lambda: len(target.refunds) == 2)
    assert [each["charge"] for each in target.refunds] == ["ch_1", "ch_3"]

    gateway.write_config(base_config())
    with started(gateway, tmp_path) as child:
        child.begin_call("refund", refund(3))
        (replay,) = child.finish()
    assert (shown(replay["result"])["replayed"], len(target.mutations)) == (True, 2)


@pytest.mark.parametrize(
    ("env", "words"),
    [
        ({"EFFECTGATE_TOKEN": ""}, "set EFFECTGATE_TOKEN"),
        ({"EFFECTGATE_URL": ""}, "EFFECTGATE_URL"),
    ],
)
def test_a_missing_setting_is_named_on_standard_error(shared, env, words):
    ended = shared.run("mcp", subject="agent", env=env)
    assert (ended.returncode, ended.stdout, words in ended.stderr) == (2, "", True)
