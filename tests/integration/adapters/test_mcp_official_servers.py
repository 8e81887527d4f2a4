"""The mcp kind against the reference servers, and against one on the official Python library."""

import asyncio

import pytest

from effectgate_adapters import Outcome
from effectgate_adapters.conversation import NoInput
from tests.integration.adapters.mcp_callers import Caller, Heard, serving
from tests.integration.adapters.targets import PATIENT_S
from tests.support.programs import program

pytestmark = pytest.mark.anyio

LOG, UPDATED = "notifications/message", "notifications/resources/updated"
ALLOWING_ROOTS = {"sessions": "per_caller", "roots": True}


def roots(uri):
    return {"roots": [{"uri": uri}]}


@pytest.mark.parametrize("path", ["/old", "/new"])
async def test_over_http_each_call_has_its_own_stream(target, mcp_origin, path):
    # Together the reports of progress are over the limit, which is on each message.
    server = target("mcp", url=mcp_origin + path, max_reply_bytes=20_000)
    callers = Caller("alice"), Caller("bob")
    replies = await asyncio.gather(
        *(
            each.send(server, tool="confirm", arguments={"for": each.name, "steps": 30})
            for each in callers
        )
    )
    for caller, reply in zip(callers, replies, strict=True):
        *progress, logged = (params for _, params in caller.told)
        assert [each["progress"] for each in progress] == list(range(30))
        assert logged == {"level": "info", "data": caller.name}
        assert [each["params"]["message"] for each in caller.asked] == [caller.name]
        assert reply.response["body"] == {"name": caller.name}


async def test_a_server_that_asks_only_in_the_older_way_can_be_given_that_protocol(
    target, mcp_origin, tmp_path
):
    alice, ledger = Caller("alice"), tmp_path / "ledger"
    call = {"tool": "elicit", "arguments": {"ledger": str(ledger)}}
    failed = await alice.send(target("mcp", url=mcp_origin + "/new"), **call)
    assert (failed.outcome, failed.is_error, alice.asked) == (Outcome.UNKNOWN, True, [])
    assert "`protocol: older`" in failed.detail

    for path in "/new", "/sse":
        reply = await alice.send(target("mcp", url=mcp_origin + path, protocol="older"), **call)
        assert reply.response["body"] == {"name": "alice"}
    assert len(ledger.read_text().splitlines()) == 3


async def test_all_of_the_reference_server_is_within_reach(target):
    command = [str(program("mcp-server-everything"))]
    await use_everything(target("mcp", command=command, sampling=True, **ALLOWING_ROOTS))


async def use_everything(server):
    adapter, alice, heard = server.adapter, Caller("alice"), Heard(server.adapter)
    sampled = {"role": "assistant", "model": "m", "content": {"type": "text", "text": "sampled"}}
    alice.answers |= {"sampling/createMessage": sampled, "roots/list": roots("file:///first")}

    async def text_of(**fields):
        reply = await alice.send(server, **fields)
        assert reply.outcome is Outcome.APPLIED, reply
        return reply.response["text"]

    assert "Everything" in (await adapter.describe(PATIENT_S))["instructions"]
    assert "Name: alice" in await text_of(tool="trigger-elicitation-request")
    assert "sampled" in await text_of(tool="trigger-sampling-request", arguments={"prompt": "?"})
    await text_of(tool="trigger-long-running-operation", arguments={"duration": 0.1, "steps": 2})
    progress = [params for method, params in alice.told if method != LOG]
    assert progress == [{"progress": 1, "total": 2}, {"progress": 2, "total": 2}]

    assert "file:///first" in await text_of(tool="get-roots-list")
    alice.answers["roots/list"] = roots("file:///second")
    with serving("alice"):
        adapter.roots_changed()
    assert "file:///second" in await text_of(tool="get-roots-list")

    assert "Oslo" in await text_of(prompt="args-prompt", arguments={"city": "Oslo"})
    complete = {"argument": {"name": "department", "value": "Eng"}}
    assert await text_of(prompt="completable-prompt", complete=complete) == "Engineering"
    uri = (await adapter.list_all("resources/list", PATIENT_S))[0]["uri"]
    assert await text_of(resource=uri)
    with serving("alice"):
        await adapter.subscribe(uri, PATIENT_S)
    await text_of(tool="toggle-subscriber-updates")
    assert await heard.next(UPDATED) == ("alice", {"uri": uri})
    assert (await heard.next(LOG))[0] == "alice"


async def test_a_server_that_asks_for_roots_as_it_starts_has_them_for_the_first_call(
    target, tmp_path
):
    server = target("mcp", command=[str(program("mcp-server-filesystem"))], **ALLOWING_ROOTS)
    await server.adapter.list_tools(PATIENT_S)
    one, other = Caller("alice", "one"), Caller("alice", "other")
    for caller in (one, other):
        (tmp_path / caller.client).mkdir()
        caller.answers["roots/list"] = roots((tmp_path / caller.client).as_uri())

    async def write(caller):
        arguments = {"path": str(tmp_path / caller.client / "file"), "content": "x"}
        return await caller.send(server, tool="write_file", arguments=arguments)

    assert [(await write(one)).outcome for _ in range(2)] == [Outcome.APPLIED] * 2
    assert len(one.asked) == 1

    # A pre-read under the other client's roots saw no file, and would be wrong under these.
    with serving("alice"):
        await server.send(tool="get_file_info", arguments={"path": str(tmp_path / "other/file")})
    assert (await write(other)).outcome is Outcome.NOT_SENT
    assert not (tmp_path / "other/file").exists()
    assert (await write(other)).outcome is Outcome.APPLIED

    one.answers["roots/list"] = NoInput("the call was halted")
    assert (await write(one)).outcome is Outcome.NOT_SENT
