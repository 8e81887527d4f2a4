"""The MCP clients on a machine share one gateway, which outlasts them while it has work."""

import asyncio
import os
import shutil
import signal
import socket
import sys
from pathlib import Path

import pytest
import trustme
from mcp import MCPError

from tests.acceptance.mcp.clients import NEW, OLD, operation, over_stdio, text
from tests.acceptance.mcp.relays import (
    family,
    gateways_named,
    is_running,
    kill_gateways_named_in,
    shown,
    started,
    wait_until_gone,
)
from tests.support.configs import FREE_LIMIT, base_config, principal, refund, token_of
from tests.support.gateway import EFFECTGATE
from tests.support.waiting import PATIENCE_S

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it follows processes in /proc")

SHELL = {
    "tools": {"run": {"kind": "read", "call": {"target": "shell", "argv": ["echo", "ran"]}}},
    "targets": {"shell": {"command": {}}},
}


@pytest.fixture(autouse=True)
def _no_gateway_is_left(tmp_path):
    yield
    kill_gateways_named_in(tmp_path)


class Program:
    """The official client, with the command that `init` prints."""

    def __init__(self, gateway, name, version, subject="agent", **env):
        self._log_file = gateway.folder.with_name(f"relay-{name}.log")
        noting = ["sh", "-c", 'echo $$ > "$0"; exec "$@" 2>> "$0"', self._log_file]
        argv = [*noting, *EFFECTGATE, "mcp", "--config", gateway.config_file]
        env = {**gateway.env, "EFFECTGATE_TOKEN": token_of(subject), **env}
        self.client = over_stdio(argv, version, env=env, cwd="/")

    @property
    def relay_pid(self):
        return int(self._log_file.read_text().split()[0])

    @property
    def gateway_pid(self):
        ((pid, _),) = gateways_named(self._log_file.read_text())
        return pid


@pytest.mark.anyio
async def test_clients_start_together_and_leave_in_the_middle_of_calls(
    gateways, target, state_home
):
    certificate = trustme.CA().issue_cert("elsewhere.example").private_key_and_cert_chain_pem
    listen = {"address": "127.0.0.1:0", "cert_file": "tls.pem", "key_file": "tls.pem"}
    gateway = gateways(
        base_config(listen=listen, shutdown_grace="1ms", **SHELL),
        files={"tls.pem": certificate.bytes().decode()},
        env={"XDG_STATE_HOME": str(state_home / ("too long for a socket " * 8))},
        start=False,
    )
    quitting, killed = Program(gateway, "quitting", OLD), Program(gateway, "killed", NEW)
    other = Program(gateway, "other", OLD, "agent-2", PATH=f"{os.environ['PATH']}:/own", TERM="x")
    held = target.hold_request(times=2)

    async def leave_in_a_call(program, number):
        async with program.client as client:
            assert text(await client.call_tool("run", {})).startswith("ran")
            await all_connected.wait()
            call = asyncio.create_task(client.call_tool("refund", refund(number)))
            await asyncio.to_thread(target.wait_for_fault, held, 2)
            if program is killed:
                os.killpg(program.relay_pid, signal.SIGKILL)
        with pytest.raises(MCPError):
            await call

    async def only_look():
        async with other.client as client:
            assert operation(await client.call_tool("run", {}))["subject"] == "agent-2"
            await all_connected.wait()

    all_connected = asyncio.Barrier(3)
    async with asyncio.timeout(4 * PATIENCE_S), asyncio.TaskGroup() as programs:
        for using in leave_in_a_call(quitting, 1), leave_in_a_call(killed, 2), only_look():
            programs.create_task(using)
    (first,) = {each.gateway_pid for each in (quitting, killed, other)}
    wait_until_gone(quitting.relay_pid, killed.relay_pid, other.relay_pid)
    processes = family(first)
    assert (is_running(first), len(processes) > 1, target.effects) == (True, True, [])

    lagging = target.lookups_lag()  # so the probes need several rounds, with no client left
    held.release()
    target.wait_for_lookups(6)
    lagging.release()
    wait_until_gone(*processes)

    lookups, following = len(target.lookups), Program(gateway, "following", NEW)
    async with following.client as client:
        for number in 1, 2:
            result = await client.call_tool("refund", refund(number))
            assert not result.is_error
            assert (operation(result)["verified"], operation(result)["replayed"]) == (True, True)
        assert (len(target.effects), len(target.mutations), len(target.lookups)) == (2, 2, lookups)

        # Nor is a gateway left behind with a call that can never be recorded.
        held = target.hold_reply()
        call = asyncio.create_task(client.call_tool("refund", refund(3)))
        await asyncio.to_thread(target.wait_for_fault, held)
        shutil.rmtree(gateway.folder)
    await asyncio.gather(call, return_exceptions=True)
    held.release()
    wait_until_gone(following.relay_pid, following.gateway_pid)
    assert not list(state_home.rglob("*.clients"))


def test_a_background_gateway_obeys_people_and_is_replaced_when_it_dies(gateways, target, tmp_path):
    taken = socket.create_server(("127.0.0.1", 0))
    gateway = gateways(base_config(listen=f"127.0.0.1:{taken.getsockname()[1]}"), start=False)
    with taken, started(gateway, tmp_path) as child:
        ((first, gateway.url),) = gateways_named(child.log)
        waiting = shown(child.call("refund", refund(1, FREE_LIMIT + 1)))
        assert (waiting["state"], target.effects) == ("awaiting_approval", [])
        gateway.approver.approve(waiting)
        assert not child.call("refund", refund(1, FREE_LIMIT + 1))["isError"]
        halt = gateway.operator.halt()
        assert child.call("refund", refund(2))["content"][0]["text"].startswith("halted")
        gateway.operator.unhalt(halt)

        held = target.hold_reply()
        child.begin_call("refund", refund(3))
        target.wait_for_fault(held)
        os.kill(first, signal.SIGKILL)
        assert "may have taken effect" in child.hear()["result"]["content"][0]["text"]
        wait_until_gone(first)
        child.begin_call("refund", refund(3), "one")
        child.begin_call("refund", refund(4), "two")
        assert [shown(child.hear()["result"])["verified"] for _ in "12"] == [True, True]
        _, (second, _) = gateways_named(child.log)

        # A call that waits for a person does not keep it running.
        assert child.call("refund", refund(5, FREE_LIMIT + 1))["isError"]
        child.finish()
        assert gateway.run("journal", "verify").returncode == 0
        taken.setblocking(False)
        with pytest.raises(BlockingIOError):
            taken.accept()  # the stranger on its port was sent nothing
    wait_until_gone(second)
    assert [each["charge"] for each in target.refunds] == ["ch_1", "ch_3", "ch_4"]
    log = Path(child.log.split("its log is ")[1].split(". To approve")[0])
    assert ('"stopped"' in log.read_text(), log.stat().st_mode & 0o777) == (True, 0o600)


def test_a_client_joins_only_a_gateway_that_runs_its_configuration(gateways, target, tmp_path):
    gateway = gateways()
    config = gateway.config
    gateway.write_config({**config, "principals": [*config["principals"], principal("new")]})
    env = {"EFFECTGATE_TOKEN": token_of("new"), "PAYMENTS_KEY": None}
    with started(gateway, tmp_path, **env) as child:
        assert gateways_named(child.log) == [(gateway.pid, gateway.url)]
        child.finish()

    with started(gateway, tmp_path, hello=None, PAYMENTS_KEY="another-account") as child:
        assert child.process.wait(4 * PATIENCE_S) == 1
    assert "another process is using" in child.log
    assert "differs from this client in PAYMENTS_KEY." in child.log
    assert "another-account" not in child.log

    # Its client has died, so nobody hears the reply, and the same call must fetch it.
    with started(gateway, tmp_path) as child:
        held = target.hold_request()
        child.begin_call("refund", refund())
        target.wait_for_fault(held)
        child.process.stdout.close()
        child.process.stdin.close()
        assert child.process.wait(PATIENCE_S) == 0
    held.release()
    assert gateway.agent.propose("refund", refund()).json()["replayed"]
    assert (gateway.running, len(target.mutations)) == (True, 1)
