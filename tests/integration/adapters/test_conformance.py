"""What every kind of adapter promises, checked against a real target of each."""

import asyncio
import json
import os
import threading
from dataclasses import replace
from urllib.parse import parse_qs

import pytest

from effectgate_adapters import Filled, Outcome, Reply, adapter_kind, conformance
from effectgate_adapters.conformance import AWKWARD, CHECKS, SECRET, Rig
from effectgate_adapters.kinds.http.adapter import HttpAdapter
from tests.integration.adapters.targets import (
    OLD_MCP_SERVER,
    PYTHON,
    Web,
    closed_port,
    server_tls,
)

pytestmark = pytest.mark.anyio

KINDS = ["http", "command", "file", "tls", "mcp", "mcp over http"]


@pytest.fixture(params=[False, True], ids=["asyncio", "uvloop"])
def anyio_backend(request):
    return "asyncio", {"use_uvloop": request.param}


@pytest.fixture
async def rig(request, tmp_path, web, bell, authority, ca_file, monkeypatch):
    effects = tmp_path / "ledger"
    effects.touch()

    def entries(reply):
        return [json.loads(line)["value"] for line in effects.read_text().splitlines()]

    def tool_call(value):
        return {"tool": "echo", "arguments": {"ledger": str(effects), "value": value}}

    def rig_of(name, keys, call, received, down, stalled):
        return Rig(adapter_kind(name), keys, tmp_path, call, received, down, stalled, bell.rang)

    waiting = {"tool": "wait", "arguments": {"port": bell.port}}
    with closed_port() as port:
        match request.param:
            case "http":
                yield rig_of(
                    "http",
                    {"url": f"{web.url}?key={SECRET}", "headers": {"X-Key": SECRET}},
                    lambda value: {"method": "POST", "form": {"value": value}},
                    lambda _: [parse_qs(seen.body.decode())["value"][0] for seen in web.seen],
                    ({"url": f"http://me:{SECRET}@127.0.0.1:{port}?key={SECRET}"}, {}),
                    ({"url": f"http://127.0.0.1:{bell.port}?key={SECRET}"}, {}),
                )
            case "command":
                note = (
                    "import json,sys; "
                    "open('ledger','a').write(json.dumps({'value':sys.argv[2]})+'\\n')"
                )
                wait = f"import socket; socket.create_connection(('127.0.0.1',{bell.port})).recv(1)"
                yield rig_of(
                    "command",
                    {"env": {"KEY": SECRET}},
                    lambda value: {"argv": [*PYTHON, "-c", note, "--", value]},
                    entries,
                    ({}, {"argv": ["./no-such-program"]}),
                    ({}, {"argv": [*PYTHON, "-c", wait]}),
                )
            case "file":
                for name in [*AWKWARD, "plain"]:
                    path = tmp_path / "root" / f"file {name}"
                    path.parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(name.encode())
                (tmp_path / "unmounted").mkdir()
                (tmp_path / "root" / "slow").write_bytes(b"")
                slow, loop, read = (
                    (tmp_path / "root/slow").stat(),
                    asyncio.get_running_loop(),
                    os.read,
                )
                finished, open_file = threading.Event(), os.open

                def unmounted(path, *args, **options):
                    if str(path).endswith("unmounted"):
                        raise FileNotFoundError
                    return open_file(path, *args, **options)

                def slow_disk(descriptor, size):
                    if os.path.samestat(os.fstat(descriptor), slow):
                        loop.call_soon_threadsafe(bell.rang.set)
                        finished.wait()
                    return read(descriptor, size)

                monkeypatch.setattr(os, "read", slow_disk)
                monkeypatch.setattr(os, "open", unmounted)
                yield rig_of(
                    "file",
                    {"root": "root"},
                    lambda value: {"path": Filled(("file ", *value.pieces))},
                    lambda reply: [reply.response["text"]],
                    ({"root": "unmounted"}, {}),
                    ({}, {"path": "slow"}),
                )
                finished.set()
            case "tls":
                async with Web(server_tls(authority.issue_cert("127.0.0.1"))) as server:
                    yield rig_of(
                        "tls",
                        {"host": "127.0.0.1", "port": server.port, "ca_file": ca_file},
                        lambda value: {},
                        None,
                        ({"port": port}, {}),
                        ({"port": bell.port}, {}),
                    )
            case "mcp":
                yield rig_of(
                    "mcp",
                    {"command": [*PYTHON, OLD_MCP_SERVER, "--token", SECRET], "env": {"K": SECRET}},
                    tool_call,
                    entries,
                    ({"command": ["./no-such-program", SECRET]}, {}),
                    ({}, waiting),
                )
            case "mcp over http":
                url = request.getfixturevalue("mcp_origin")
                yield rig_of(
                    "mcp",
                    {"url": f"{url}/new?key={SECRET}", "headers": {"X-Key": SECRET}},
                    tool_call,
                    entries,
                    ({"url": f"http://127.0.0.1:{port}?key={SECRET}"}, {}),
                    ({}, waiting),
                )


@pytest.mark.parametrize("rig", KINDS, indirect=True)
@pytest.mark.parametrize("check", CHECKS)
async def test_a_built_in_kind_conforms(rig, check):
    await check(rig)


async def sends_twice(send):
    await send()
    return await send()


async def calls_silence_a_rejection(send):
    return replace(await send(), outcome=Outcome.REJECTED)


async def swallows_cancellation(send):
    try:
        return await send()
    except asyncio.CancelledError:
        return Reply(Outcome.UNKNOWN, "cancelled")


async def quotes_its_credential(send):
    return replace(await send(), detail=SECRET)


@pytest.mark.parametrize("rig", ["http"], indirect=True)
@pytest.mark.parametrize(
    ("fault", "check"),
    [
        (sends_twice, conformance.overlapping_calls_each_have_one_effect),
        (calls_silence_a_rejection, conformance.silence_is_an_unknown_outcome),
        (swallows_cancellation, conformance.cancelling_a_call_cancels_it),
        (quotes_its_credential, conformance.an_unreachable_target_is_not_sent_to),
    ],
)
async def test_a_faulty_adapter_fails_a_check(rig, fault, check, monkeypatch):
    send = HttpAdapter.send
    monkeypatch.setattr(HttpAdapter, "send", lambda *a, **k: fault(lambda: send(*a, **k)))
    with pytest.raises(AssertionError):
        await check(rig)
