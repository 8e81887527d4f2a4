"""What every kind of adapter promises, checked against a real target of each."""

import asyncio
import json
import os
import shutil
import threading
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import parse_qs

import pytest
from pydantic import ValidationError

from effectgate_adapters import Filled, InvalidCall, Outcome, Pending, adapter_kind
from tests.integration.adapters.targets import (
    AWKWARD,
    OLD_MCP_SERVER,
    PYTHON,
    Web,
    closed_port,
    server_tls,
    supplied,
)

pytestmark = pytest.mark.anyio

SECRET = "s3cret-credential"
KINDS = ["http", "command", "file", "tls", "mcp", "mcp over http"]
WITH_ARGUMENTS = [name for name in KINDS if name != "tls"]
MUTATING = [name for name in WITH_ARGUMENTS if name != "file"]


@pytest.fixture(params=[False, True], ids=["asyncio", "uvloop"])
def anyio_backend(request):
    return "asyncio", {"use_uvloop": request.param}


@dataclass
class Rig:
    kind: str
    keys: dict
    call: Callable
    """The fields of a call that carries this value."""
    received: Callable
    """The values that have reached the target, given the last reply."""
    down: tuple[dict, dict]
    """Changes to the keys and to the call, after which nothing can be reached."""
    stalled: tuple[dict, dict]
    """Changes after which the target rings the bell and never answers."""


@pytest.fixture
async def rig(request, tmp_path, web, bell, authority, ca_file, monkeypatch):
    ledger = tmp_path / "ledger"
    ledger.touch()

    def entries(reply):
        return [json.loads(line)["value"] for line in ledger.read_text().splitlines()]

    def tool_call(value):
        return {"tool": "echo", "arguments": {"ledger": str(ledger), "value": value}}

    waiting = {"tool": "wait", "arguments": {"port": bell.port}}
    with closed_port() as port:
        match request.param:
            case "http":
                yield Rig(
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
                yield Rig(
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
                finished = threading.Event()

                def slow_disk(descriptor, size):
                    if os.path.samestat(os.fstat(descriptor), slow):
                        loop.call_soon_threadsafe(bell.rang.set)
                        finished.wait()
                    return read(descriptor, size)

                monkeypatch.setattr(os, "read", slow_disk)
                yield Rig(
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
                    yield Rig(
                        "tls",
                        {"host": "127.0.0.1", "port": server.port, "ca_file": ca_file},
                        lambda value: {},
                        None,
                        ({"port": port}, {}),
                        ({"port": bell.port}, {}),
                    )
            case "mcp":
                yield Rig(
                    "mcp",
                    {"command": [*PYTHON, OLD_MCP_SERVER, "--token", SECRET], "env": {"K": SECRET}},
                    tool_call,
                    entries,
                    ({"command": ["./no-such-program", SECRET]}, {}),
                    ({}, waiting),
                )
            case "mcp over http":
                url = request.getfixturevalue("mcp_origin")
                yield Rig(
                    "mcp",
                    {"url": f"{url}/new?key={SECRET}", "headers": {"X-Key": SECRET}},
                    tool_call,
                    entries,
                    ({"url": f"http://127.0.0.1:{port}?key={SECRET}"}, {}),
                    ({}, waiting),
                )


def over(names):
    return pytest.mark.parametrize("rig", names, indirect=True)


async def stalled(rig, target):
    keys, fields = rig.stalled
    opened = target(rig.kind, **rig.keys | keys)
    if rig.kind == "mcp":
        await opened.adapter.list_tools(60)
    return opened, rig.call(supplied("plain")) | fields


@over(KINDS)
async def test_an_answer_has_the_declared_keys_and_is_plain_json(rig, target):
    opened = target(rig.kind, **rig.keys)
    fields = rig.call(supplied("plain"))
    reply = await opened.send(**fields)

    assert reply.outcome is Outcome.APPLIED
    assert fields.keys() <= opened.kind.call_keys
    assert reply.response.keys() == opened.kind.response_keys
    stored = [reply.response, reply.record]
    assert json.loads(json.dumps(stored, allow_nan=False, ensure_ascii=False).encode()) == stored


@over(WITH_ARGUMENTS)
async def test_awkward_arguments_arrive_as_the_data_they_are(rig, target):
    opened = target(rig.kind, **rig.keys)
    for value in AWKWARD:
        reply = await opened.send(**rig.call(supplied(value)))
        assert rig.received(reply)[-1] == value


@over(MUTATING)
async def test_overlapping_calls_each_have_one_effect(rig, target):
    opened = target(rig.kind, **rig.keys)
    values = [str(number) for number in range(6)]
    replies = await asyncio.gather(*(opened.send(**rig.call(supplied(v))) for v in values))

    assert {reply.outcome for reply in replies} == {Outcome.APPLIED}
    assert sorted(rig.received(None)) == values


@over(KINDS)
async def test_a_target_that_cannot_be_reached_is_not_sent_to(rig, target, tmp_path):
    keys, fields = rig.down
    opened = target(rig.kind, **rig.keys | keys)
    shutil.rmtree(tmp_path / "unmounted", ignore_errors=True)
    reply = await opened.send(**rig.call(supplied("plain")) | fields)

    assert (reply.outcome, reply.response) == (Outcome.NOT_SENT, None)
    assert SECRET not in repr(reply)


@over(KINDS)
async def test_silence_is_an_unknown_outcome(rig, target, bell):
    opened, fields = await stalled(rig, target)
    # On a busy machine a short timeout can pass before the target is reached.
    for timeout_s in (0.15, 1, 10):
        reply = await opened.send(timeout_s, **fields)
        if bell.rang.is_set() and reply.outcome is not Outcome.NOT_SENT:
            break

    assert (reply.outcome, reply.response) == (Outcome.UNKNOWN, None)
    assert "timed out" in reply.detail
    assert SECRET not in repr(reply)


@over(KINDS)
async def test_cancelling_a_call_cancels_it(rig, target, bell):
    opened, fields = await stalled(rig, target)
    call = asyncio.create_task(opened.send(**fields))
    await bell.rang.wait()
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call


@over(KINDS)
async def test_a_closed_target_sends_nothing(rig, target):
    opened = target(rig.kind, **rig.keys)
    await opened.adapter.close()
    assert (await opened.send(**rig.call(supplied("plain")))).outcome is Outcome.NOT_SENT


@over(KINDS)
async def test_settings_are_strict_described_and_keep_their_secrets(rig):
    kind = adapter_kind(rig.kind)
    settings = kind.settings.model_validate(rig.keys)
    rotated = json.loads(json.dumps(rig.keys, default=str).replace(SECRET, "another"))

    assert SECRET not in kind.address(settings) + repr(settings)
    assert kind.address(kind.settings.model_validate(rotated)) == kind.address(settings)
    assert kind.secret_keys <= kind.settings.model_fields.keys()
    assert all(field.description for field in kind.settings.model_fields.values())
    with pytest.raises(ValidationError, match="surprise") as refusal:
        kind.settings.model_validate(rig.keys | {"surprise": SECRET})
    assert SECRET not in str(refusal.value)


@over(WITH_ARGUMENTS)
async def test_a_call_is_checked_without_its_pending_values(rig):
    kind = adapter_kind(rig.kind)
    kind.prepare(rig.call(Filled((Pending(),))))
    assert kind.prepare(rig.call(supplied(1.0))) == kind.prepare(rig.call(supplied(1)))
    for value in ("\ud800", float("nan")):
        with pytest.raises(InvalidCall):
            kind.prepare(rig.call(Filled((Pending(), *supplied(value).pieces))))
