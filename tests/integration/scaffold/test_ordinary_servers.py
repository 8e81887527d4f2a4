"""Servers and APIs as they really are, through a real gateway."""

import asyncio
import base64
import json
import os
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from effectgate.config import load_config
from tests.acceptance.mcp.clients import listed, over_http, wire
from tests.integration.scaffold.test_sessions import serve, session  # noqa: F401
from tests.support.configs import base_config, read_tool, resource_tool
from tests.support.programs import program
from tests.support.waiting import PATIENCE_S, eventually

ANY = {"type": "object"}


def taking(schema, **keys):
    return {"inputSchema": {"type": "object", "properties": {"a": schema}, **keys}}


USABLE = {
    "no_type": {"inputSchema": {"properties": {"a": {"type": "integer"}}}},
    "no_schema": {"inputSchema": None},
    "nulls": {"inputSchema": {**ANY, "properties": None, "required": None}},
    "boolean": taking(True),
    "u64": taking({"type": "integer", "maximum": 2**64 - 1}),
    "tuple": taking({"items": [{"type": "string"}]}),
    "draft4": taking({"minimum": 0, "exclusiveMinimum": True}),
    "dialect": taking({}, **{"$schema": "https://example.com/own"}),
    "vendor": taking({"type": "integer", "format": "uint64", "max": 1, "x-order": 2}),
    "pattern": taking({"pattern": r"^(?!\.)[\w-.]+$"}),
    "root_ref": {"inputSchema": {"$ref": "#/$defs/a", "$defs": {"a": ANY}}},
    "notes": {"annotations": {"readOnlyHint": "perhaps", "title": 1}, "description": ["a"]},
    "more_notes": {"annotations": [], "icons": [1], "execution": "x", "_meta": 1},
    "half": {"description": "cut \ud83c"},
    "output": {"outputSchema": {**ANY, "properties": {"a": {"type": "text"}}}},
    "text_output": {"outputSchema": "text"},
}
UNUSABLE = {
    "two\nlines": {},
    "effectgate_status": {},
    "invalid": taking({"type": "text"}),
    "dangling": taking({"$ref": "#/absent"}),
    "array": {"inputSchema": {"type": "array", "properties": [1], "required": 1}},
    "prose": {"inputSchema": "a string"},
}


@pytest.fixture
def server(server):
    server.command[-2] = str(Path(__file__).with_name("ordinary_server.py"))
    return server


@pytest.fixture
def odd(server):
    """The names of the server's tools that can be offered."""
    usable = [*server.tools, *USABLE]
    for name, keys in (USABLE | UNUSABLE).items():
        server.offer(name, **keys)
    junk = [None, {"inputSchema": ANY}, {"name": 1}, {"name": "put", "inputSchema": "again"}]
    server.file.write_text(json.dumps([*server.tools.values(), *junk, server.tools["get"]]))
    return usable


def effects(server):
    return server.file.with_suffix(".effects").read_text().split()


def test_an_odd_tool_costs_only_itself_from_init_to_the_call(serve, server, odd):  # noqa: F811
    gateway, agent = serve("--mcp", "--", *server.command)
    assert gateway.run("lock").returncode == 0

    async def offered(version):
        options = {"headers": agent._headers, "trust_env": False, "timeout": PATIENCE_S}
        async with httpx2.AsyncClient(**options) as http:
            transport = streamable_http_client(f"{gateway.url}/mcp", http_client=http)
            async with Client(transport, mode=version) as client:
                return await listed(client)

    for version in ("legacy", "auto"):
        tools = asyncio.run(offered(version))
        assert tools.keys() == {*odd, "effectgate_status", "effectgate_repeat"}
        assert "outputSchema" not in tools["output"]
    for tool in USABLE:
        session(agent)(tool)
    assert effects(server) == [*USABLE]
    assert agent.propose("no_type", {"a": "text"}).status_code == 422


def test_an_odd_tool_that_comes_later_costs_only_itself(run, server, odd):
    server.configure()

    warnings = run("lock", "--json")["warnings"]

    assert load_config(server.config_file).tools.keys() == {*odd}
    assert len(warnings) == len(UNUSABLE) - 1  # `prose` is not even pinned


def test_a_tools_errors_never_stop_its_server(serve, server):  # noqa: F811
    _, agent = serve("--mcp", "--", *server.command)
    call = session(agent)
    for number in range(20):
        assert "no such branch" in call("put", status=424, bad=number)
    call("put")

    assert effects(server) == ["put"]
    assert agent.operations(unresolved="true") == []


@contextmanager
def everything(transport, port, folder):
    """The reference server, which answers a session that it does not know with 400."""
    preload = folder / "loopback.cjs"
    preload.write_text(
        "const server = require('net').Server.prototype, listen = server.listen;"
        "server.listen = function (port, up) { return listen.call(this, port, '127.0.0.1', up) }"
    )
    command = [program("node22"), "-r", preload, program("mcp-server-everything"), transport]

    def listens():
        with socket.socket() as sock:
            return sock.connect_ex(("127.0.0.1", port)) == 0

    env = {"PATH": os.environ["PATH"], "PORT": str(port)}
    with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL) as process:
        try:
            eventually(listens, "the server to listen")
            yield
        finally:
            process.kill()


@pytest.mark.parametrize(("transport", "path"), [("streamableHttp", "/mcp"), ("sse", "/sse")])
def test_a_call_after_a_restart_is_made_once_in_a_new_session(gateways, tmp_path, transport, path):
    with socket.create_server(("127.0.0.1", 0)) as sock:
        port = sock.getsockname()[1]
    echo = {"service": "payments-api", "call": {"target": "remote"}, "validation": "none"}
    config = base_config(tools={"echo": {**echo, "input_schema": ANY}})
    config["targets"]["remote"] = {"mcp": {"url": f"http://127.0.0.1:{port}{path}"}}
    agent = gateways(config).agent
    for message in ("before", "after"):
        with everything(transport, port, tmp_path):
            operation = agent.propose("echo", {"message": message}).json()
        outcomes = [each["outcome"] for each in operation["attempts"]]
        assert (operation["result"], outcomes[-1]) == (f"Echo: {message}", "applied")
        assert set(outcomes[:-1]) <= {"rejected", "not_sent"}


@pytest.mark.anyio
async def test_binary_is_base64_over_rest_and_a_block_over_mcp(gateways, target):
    gateway = gateways(base_config(tools={"look": read_tool()}))
    raw = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 40
    data = base64.b64encode(raw).decode()
    for named in ("image/png", "image/png", "application/pdf"):
        target.answer(200, raw, {"Content-Type": named}, method="GET")

    result = gateway.agent.propose("look", {"name": "a"}).json()["result"]
    async with over_http(gateway) as client:
        (image,), (file,) = [(await client.call_tool("look", {"name": n})).content for n in "bc"]

    assert result == {"content_type": "image/png", "base64": data}
    assert wire(image) == {"type": "image", "data": data, "mimeType": "image/png"}
    assert (file.resource.blob, file.resource.mime_type) == (data, "application/pdf")


def test_a_refusal_speaks_only_for_its_own_attempt(gateways, target):
    tool = resource_tool(step={"reconcile": None, "resend": "always"})
    agent = gateways(base_config(tools={"put": tool})).agent

    def put(name):
        operation = agent.propose("put", {"name": name, "value": "v"}).json()
        return operation["state"], [each["outcome"] for each in operation["attempts"]]

    for status in (421, 425):
        target.answer(status)
        assert put(f"later{status}") == ("outcome_verified", ["rejected", "applied"])
    for status in (410, 412, 501):
        target.answer(status)
        assert put(f"refused{status}") == ("failed", ["rejected"])
        target.drop_reply()
        target.answer(status)
        assert put(f"resent{status}") == ("outcome_unknown", ["unknown", "rejected"])
    assert len(target.effects) == 5


def test_a_408_is_retried_wherever_that_cannot_repeat_an_effect(gateways, target):
    safe = resource_tool(step={"reconcile": None, "resend": "always"})
    unsafe = resource_tool("POST", step={"reconcile": None, "resend": None})
    agent = gateways(base_config(tools={"look": read_tool(), "safe": safe, "unsafe": unsafe})).agent

    target.answer(408)
    assert agent.propose("safe", {"name": "a", "value": "v"}).json()["state"] == "outcome_verified"
    target.answer(408, method="GET")
    assert agent.propose("look", {"name": "a"}).json()["state"] == "answered"
    target.answer(408, commit=True)  # as from a timeout around a handler that goes on
    assert agent.propose("unsafe", {"name": "b", "value": "v"}).json()["state"] == "outcome_unknown"
    assert (len(target.mutations), len(target.effects)) == (3, 2)
