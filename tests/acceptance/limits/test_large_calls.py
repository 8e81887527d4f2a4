"""A large call works by default, and many of them take only so much memory."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from ruamel.yaml import YAML

from effectgate.client import Client
from tests.acceptance.limits.measuring import memory_mib
from tests.acceptance.limits.sockets import Sockets, head
from tests.acceptance.mcp.clients import OLD, over_http, over_stdio
from tests.acceptance.mcp.relays import started
from tests.acceptance.operations.flags import flag, set_tool, undoable_tools
from tests.acceptance.operations.test_operator_decisions import two_steps
from tests.support.configs import base_config, grant, principal, refund, resource_tool, token_of
from tests.support.gateway import EFFECTGATE
from tests.support.programs import program
from tests.support.waiting import eventually

TEXT = 'a line of "text", with {more} words: é\n' * 128_000
PUT = {"put": resource_tool(step={"reconcile": None}, validation="none")}


def files_gateway(gateways, tmp_path, **settings):
    root, gateway = tmp_path / "root", gateways(start=False)
    root.mkdir()
    gateway.config_file.unlink()
    server = program("node22"), program("mcp-server-filesystem"), root
    assert gateway.run("init", "--mcp", "--", *server).returncode == 0
    config = YAML(typ="safe").load(gateway.config_file) | settings
    config["principals"] = [principal("agent", "default")]
    gateway.write_config(config | {"listen": "127.0.0.1:0"})
    gateway.start()
    return gateway


@pytest.mark.anyio
@pytest.mark.parametrize("database", ["sqlite", "postgres"])
async def test_an_agent_writes_5_mb_through_each_api(gateways, tmp_path, database, request):
    is_shared = database == "postgres"
    settings = {"journal": {"url": request.getfixturevalue("postgres_url")}} if is_shared else {}
    root, gateway = tmp_path / "root", files_gateway(gateways, tmp_path, **settings)

    def writing(name):
        return "write_file", {"path": str(root / name), "content": TEXT}

    assert gateway.agent.propose(*writing("rest")).status_code == 200
    async with over_http(gateway) as client:
        assert not (await client.call_tool(*writing("http"))).is_error
    gateway.stop()
    env = gateway.env | {"EFFECTGATE_TOKEN": token_of("agent")}
    argv = [*EFFECTGATE, "mcp", "--config", gateway.config_file]
    async with over_stdio(argv, OLD, env=env) as client:
        assert not (await client.call_tool(*writing("stdio"))).is_error

    written = {each.name: each.read_text() == TEXT for each in root.iterdir()}
    assert written == {"rest": True, "http": True, "stdio": True}


def test_large_calls_made_at_once_wait_for_memory_and_all_work(gateways, tmp_path):
    root, gateway = tmp_path / "root", files_gateway(gateways, tmp_path)
    values = {"a": "é" + "v" * 5_000_000, "b": "é" + "w" * 5_000_000, "c": "語" * 1_700_000}

    def put(name):
        arguments = {"path": str(root / name), "content": values[name]}
        if name == "a":  # in chunks, with no Content-Length
            body = iter([json.dumps({"tool": "write_file", "arguments": arguments}).encode()])
            return gateway.agent.request("POST", "/v1/operations", content=body).json()["state"]
        with Client(gateway.url, token_of("agent")) as client:
            return client.call("write_file", arguments)["state"]

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(put, values)) == ["outcome_verified"] * 3
    assert all((root / name).read_text() == text for name, text in values.items())


def test_an_mcp_result_is_about_as_large_as_the_servers_own(gateways, tmp_path):
    gateway, path, text = files_gateway(gateways, tmp_path), tmp_path / "root/a", "я" * 500_000
    with started(gateway, tmp_path, EFFECTGATE_URL=gateway.url) as child:

        def call(tool, **arguments):
            child.begin_call(tool, {"path": str(path), **arguments})
            line = child.process.stdout.readline()
            return len(line), json.loads(line)

        size, written = call("write_file", content=text)
        assert size < 10_000
        assert written["result"]["_meta"]["dev.effectgate/omitted"] == ["/manifest/arguments"]

        size, read = call("read_text_file")
        assert size < 2 * len(text.encode()) + 10_000  # the server gives it twice
        assert read["result"]["content"][0]["text"] == text
        meta = read["result"]["_meta"]
        assert meta["dev.effectgate/omitted"] == ["/result", "/attempts/0/reply"]
        assert meta["dev.effectgate/operation"]["manifest"]["arguments"] == {"path": str(path)}

        _, refused = call("write_file", content="v" * 30_000_000)
        assert refused["error"]["data"]["code"] == "too_large"


def test_large_arguments_that_wait_are_bounded_and_stop_no_other_call(capped):
    config = base_config(tools=PUT, grants=[grant("put", approvals=1), grant("refund")])
    config["grants"].append(grant("refund", subjects=["globex-agent"], tenant="globex"))
    less = "from effectgate.runtime import load; load.UNSETTLED_BYTES = 2**20"
    gateway = capped(config, before=less)

    def put(caller, name):
        return caller.propose("put", {"name": name, "value": "v" * 200_000}, key=name)

    replies = [put(gateway.agent, name) for name in "abcde"]

    assert [each.status_code for each in replies] == [202] * 4 + [429]
    assert replies[-1].headers["Retry-After"] == "1"
    assert put(gateway.agent, "a").json()["replayed"]
    assert [put(gateway.caller("agent-2"), name).status_code for name in "fg"] == [202, 429]
    assert gateway.agent.propose("refund", refund()).status_code == 200
    gateway.restart()
    assert put(gateway.agent, "e").status_code == 429
    for each in replies[:2]:
        gateway.agent.act(each, "cancel")
    assert put(gateway.agent, "e").status_code == 202


def test_bodies_are_bounded_for_all_callers_together(capped):
    brief = "from effectgate.api import context; context.MEMORY_WAIT_S = 0.2"
    gateway = capped(base_config(tools=PUT), before=brief)
    large = {"name": "a", "value": "v" * 100_000}
    with Sockets(gateway) as sockets:
        for subject in ["agent"] * 3 + ["agent-2"] * 2:
            headers = f"Content-Length: {8 * 2**20}", "Expect: 100-continue"
            line = sockets.open(head("/v1/operations", *headers, subject=subject))
            assert b" 100 " in line.recv(100)
        other = gateway.caller("globex-agent")
        for path in "/v1/operations", "/mcp":
            reply = other.request("POST", path, json={"tool": "put", "arguments": large})
            assert (reply.status_code, reply.headers["Retry-After"]) == (429, "1")
        assert other.propose("refund", refund()).status_code == 200
        assert gateway.operator.halt().status_code == 201
    eventually(lambda: other.propose("put", large).status_code == 200, "the memory to be released")


def test_refused_bodies_are_not_kept_in_memory(capped):
    gateway = capped(base_config(tools=PUT, grants=[grant("refund", subjects=["*"], tenant="*")]))
    before, text = memory_mib(gateway), b'"' + b"v" * 5_000_000 + b'"'
    for body in b'{"tool": "put", "arguments": {"value": %s}}' % text, text, text + b"}":
        for _ in range(10):
            reply = gateway.agent.request("POST", "/v1/operations", content=body)
            assert reply.status_code in (400, 403)
    assert memory_mib(gateway) - before < 80


def test_a_crowd_with_no_token_is_answered_and_a_halt_passes_it(capped):
    gateway = capped()
    with Sockets(gateway) as sockets:
        asking = head("/openapi.json", method="GET", subject=None)
        crowd = [sockets.open(asking) for _ in range(300)]
        assert gateway.operator.halt().status_code == 201
        assert {each.recv(12) for each in crowd} == {b"HTTP/1.1 200"}


def test_it_starts_and_serves_within_4_gib_of_address_space(gateways, target):
    limited = "sh", "-c", 'ulimit -v 4194304 && exec "$@"', "sh", sys.executable, "-m", "effectgate"
    gateway = gateways(base_config(tools=PUT), command=limited)
    assert gateway.agent.propose("refund", refund()).status_code == 200
    assert gateway.agent.propose("put", {"name": "a", "value": TEXT[:500_000]}).status_code == 200
    assert gateway.reload(base_config(tools=PUT, grants=[]))
    assert gateway.operator.halt().status_code == 201
    assert len(target.effects) == 2


def test_slow_pre_reads_of_large_calls_hold_up_no_other(gateways, target):
    tools = {**undoable_tools(), "two": two_steps(set_tool(validation="none"))}
    gateway = gateways(base_config(tools=tools))
    large = "x" * 600_000
    held = target.hold_reply(method="GET", times=2)
    slow = [gateway.agent.propose("set", flag(large, name), wait=0) for name in "ab"]
    target.wait_for_fault(held, 2)

    other = gateway.caller("globex-agent").propose("two", flag(large, "c"), wait=8)

    assert other.json()["state"] == "closed_unverified"
    assert [each.data["name"] for each in target.effects] == ["c", "payout"]
    held.release()
    for each in slow:
        gateway.agent.wait_for_state(each, "outcome_verified")
    assert len(target.effects) == 4
