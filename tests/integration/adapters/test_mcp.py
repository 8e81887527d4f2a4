"""The mcp kind, against server processes of both protocol generations."""

import asyncio
import json
import os
import sys

import pytest

from effectgate_adapters import Outcome, ToolSource, ToolsUnavailable, adapter_kind
from effectgate_adapters.kinds.mcp import framing
from tests.integration.adapters import mcp_server
from tests.integration.adapters.targets import (
    MCP_SERVER,
    OLD_MCP_SERVER,
    PATIENT_S,
    PYTHON,
    supplied,
)

pytestmark = pytest.mark.anyio

OLD = [*PYTHON, OLD_MCP_SERVER]
NEW = [sys.executable, MCP_SERVER, "stdio"]


@pytest.fixture
def server(request, target):
    if request.param.startswith("/"):
        return target("mcp", url=request.getfixturevalue("mcp_origin") + request.param)
    return target("mcp", command={"old": OLD, "new": NEW}[request.param])


def on(*names):
    """`old` and `new` are stdio servers, `/old`, `/new` and `/sse` are reached over HTTP."""
    return pytest.mark.parametrize("server", names, indirect=True)


@pytest.fixture
def ledger(tmp_path):
    (tmp_path / "ledger").touch()
    return tmp_path / "ledger"


def effects(ledger):
    return len(ledger.read_text().splitlines())


@pytest.mark.parametrize(
    ("server", "version"),
    [("new", "2026-07-28"), ("/new", "2026-07-28"), ("/old", "2025-11-25"), ("/sse", "2025-11-25")],
    indirect=["server"],
)
async def test_tools_and_results_pass_unchanged(server, version):
    assert isinstance(server.adapter, ToolSource)
    assert (await server.send(tool="version")).response["body"] == version
    assert await server.adapter.list_tools(PATIENT_S) == mcp_server.TOOLS

    arguments = {"nothing": None, "nested": [{"nothing": None}, 2**53 - 1, 0.1]}
    echo = await server.send(tool="echo", arguments=supplied(arguments))
    assert echo.response["text"] == json.dumps(arguments)  # with its keys in the same order

    # This result breaks the tool's output schema, which does not undo the call.
    picture = await server.send(tool="picture")
    structured = {"dots": 1, "name": None}
    assert picture.outcome is Outcome.APPLIED
    assert (picture.response["text"], picture.response["body"]) == ("a dot", structured)
    assert picture.record == {
        "is_error": False,
        "content": mcp_server.PICTURE,
        "structured_content": structured,
    }


@on("/new")
async def test_an_argument_the_schema_mirrors_in_a_header_works_first_time(server):
    reply = await server.send(tool="regional", arguments={"region": supplied("eu\r\nX: 1")})
    assert reply.response["body"] == {"region": "eu\r\nX: 1"}


@on("/new")
async def test_a_call_with_outdated_headers_is_refused_and_then_made_once(server, ledger):
    await server.send(tool="rename_header")
    arguments = {"region": "eu", "ledger": str(ledger)}

    refused, made = [await server.send(tool="regional", arguments=arguments) for _ in range(2)]

    assert (refused.outcome, refused.retryable) == (Outcome.REJECTED, True)
    assert "-32020" in refused.detail
    assert (made.outcome, effects(ledger)) == (Outcome.APPLIED, 1)


@on("new", "/new")
async def test_a_tools_own_use_of_a_reserved_code_is_no_refusal(server, ledger):
    for code in (-32020, -32022):
        reply = await server.send(tool="own_code", arguments={"ledger": str(ledger), "code": code})
        assert (reply.outcome, reply.is_error, reply.retryable) == (Outcome.UNKNOWN, True, False)
    assert effects(ledger) == 2


@on("new", "/old", "/new", "/sse")
async def test_an_error_is_unknown_and_shows_what_was_said(server, ledger):
    failed, missing, broken = [
        await server.send(tool=tool, arguments={"ledger": str(ledger)})
        for tool in ("fail", "missing", "broken")
    ]
    assert {failed.outcome, missing.outcome, broken.outcome} == {Outcome.UNKNOWN}
    assert (failed.response["is_error"], failed.response["text"]) == (True, "no")
    assert (missing.response["is_error"], missing.response["text"]) == (True, "no such tool")
    assert (failed.is_error, missing.is_error, broken.is_error) == (True, True, True)
    assert broken.response["text"] == "the database went away"
    assert broken.record["content"] == [{"type": "text", "text": "the database went away"}]
    assert effects(ledger) == 3


@on("/new")
async def test_a_request_for_more_input_is_not_answered_by_calling_again(server, ledger):
    reply = await server.send(tool="ask", arguments={"ledger": str(ledger)})
    assert (reply.outcome, effects(ledger)) == (Outcome.UNKNOWN, 1)
    assert "more input" in reply.detail
    assert not reply.is_error


@on("old", "new")
async def test_a_server_that_commits_and_exits_is_restarted_and_nothing_is_resent(server, ledger):
    version = server.adapter.tools_version
    lost = await server.send(tool="exit", arguments={"ledger": str(ledger)})
    assert (lost.outcome, lost.response, lost.is_error) == (Outcome.UNKNOWN, None, False)
    assert lost.detail == "no reply: the server exited"
    assert server.adapter.tools_version != version

    assert (await server.send(tool="echo")).outcome is Outcome.APPLIED
    assert effects(ledger) == 1


@on("old", "/old", "/new", "/sse")
async def test_only_the_slow_call_times_out(server, bell):
    patient = asyncio.create_task(server.send(tool="wait", arguments={"port": bell.port}))
    await bell.rang.wait()
    slow = await server.send(0.1, tool="wait", arguments={"port": bell.port})
    fast = await server.send(tool="echo")
    bell.release()

    assert (slow.response, fast.outcome) == (None, Outcome.APPLIED)
    assert (await patient).outcome is Outcome.APPLIED


@on("old", "new", "/old", "/new", "/sse")
async def test_an_announced_change_of_tools_is_noticed(server):
    version = server.adapter.tools_version
    await server.adapter.list_tools(PATIENT_S)
    await server.send(tool="echo")
    assert server.adapter.tools_version == version

    changed = asyncio.create_task(server.adapter.tools_changed(version))
    # The older protocol opens its stream of announcements some time after the handshake.
    while not changed.done():
        await server.send(tool="announce")
        await asyncio.wait([changed], timeout=1)
    assert changed.result() != version


@on("old")
async def test_a_cursor_that_repeats_ends_the_list(server):
    tools = await server.adapter.list_tools(PATIENT_S)
    assert [tool["name"] for tool in tools] == ["first", "again"]


async def test_a_server_that_exits_at_the_newer_greeting_gets_the_older(target):
    reply = await target("mcp", command=[*OLD, "strict"]).send(tool="echo")
    assert reply.outcome is Outcome.APPLIED


async def test_one_process_serves_all_calls_with_only_its_own_environment(target, tmp_path):
    server = target("mcp", command=OLD, env={"KEY": "k", "LC_CTYPE": "C.UTF-8"})
    replies = await asyncio.gather(*(server.send(tool="surroundings") for _ in range(3)))
    [pid] = {reply.response["body"]["pid"] for reply in replies}
    seen = replies[0].response["body"]
    assert seen["env"].keys() - {"__CF_USER_TEXT_ENCODING"} == {"KEY", "LC_CTYPE", "PATH"}
    assert seen["cwd"] == str(tmp_path.resolve())

    await server.adapter.close()
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


async def test_a_server_that_cannot_start_says_why_without_its_secrets(target, caplog):
    script = "import os, sys; sys.exit('bad key \\x1b[2J' + os.environ['KEY'])"
    server = target("mcp", command=[*PYTHON, "-c", script], env={"KEY": "hunter2"})
    assert (await server.send(tool="echo")).outcome is Outcome.NOT_SENT
    with pytest.raises(ToolsUnavailable, match=r"bad key \[2J\*\*\*$"):
        await server.adapter.list_tools(PATIENT_S)
    assert "bad key" in caplog.text
    assert "hunter2" not in caplog.text


async def test_what_a_server_says_as_it_dies_of_a_call_is_not_logged(target, caplog):
    server = target("mcp", command=OLD)
    await server.send(tool="exit", arguments={"card": supplied("4242-4242")})
    await server.adapter.close()
    assert "ended (the server exited)" in caplog.text
    assert "4242" not in caplog.text


async def test_a_call_that_times_out_while_the_server_starts_is_never_sent(target, bell, ledger):
    script = (
        f"import runpy, socket; socket.create_connection(('127.0.0.1', {bell.port})).recv(1);"
        f"runpy.run_path({OLD_MCP_SERVER!r}, run_name='__main__')"
    )
    server = target("mcp", command=[*PYTHON, "-c", script])
    early = await server.send(0.05, tool="echo", arguments={"ledger": str(ledger)})
    await bell.rang.wait()
    bell.release()

    assert (await server.send(tool="echo")).outcome is Outcome.APPLIED
    assert (early.outcome, effects(ledger), len(bell.writers)) == (Outcome.NOT_SENT, 0, 1)


@on("old")
async def test_an_unreadable_result_is_unknown(server):
    for result in (
        {"content": [], "structuredContent": {"n": float("nan")}},
        {"content": [], "structuredContent": {"a": json.loads("[" * 150 + "]" * 150)}},
        {"content": "text"},
    ):
        reply = await server.send(tool="raw", arguments={"result": json.dumps(result)})
        assert (reply.outcome, reply.response) == (Outcome.UNKNOWN, None)
        assert "timed out" not in reply.detail


@on("old")
async def test_half_an_emoji_does_not_cost_the_result(server):
    result = {"content": [{"type": "text", "text": "🎉\ud83c"}]}
    reply = await server.send(tool="raw", arguments={"result": json.dumps(result)})
    assert (reply.outcome, reply.response["text"]) == (Outcome.APPLIED, "🎉\ufffd")


@on("/sse")
async def test_a_shared_stream_is_bounded_by_the_message_and_not_in_total(server):
    for size, outcome in [*[(2**19, "applied")] * 3, (2**21, "unknown"), (1, "applied")]:
        assert (await server.send(tool="large", arguments={"size": size})).outcome == outcome


@pytest.mark.parametrize(
    ("command", "words"),
    [(["./absent"], "did not start.*full path"), ([*PYTHON, "-c", ""], "exited.*by hand")],
)
async def test_a_program_that_fails_to_start_names_the_cause_and_the_cure(target, command, words):
    with pytest.raises(ToolsUnavailable, match=words):
        await target("mcp", command=command).adapter.list_tools(PATIENT_S)


@on("old")
async def test_an_endless_message_ends_the_server(server, monkeypatch):
    monkeypatch.setattr(framing, "_MAX_SKIPPED_BYTES", 2**22)
    reply = await server.send(tool="endless")
    assert reply.outcome is Outcome.UNKNOWN
    assert "input_limits.reply" in reply.detail
    assert (await server.send(tool="echo")).outcome is Outcome.APPLIED


@on("new", "/old", "/new", "/sse")
async def test_a_result_over_the_limit_fails_only_its_call(server, bell):
    other = asyncio.create_task(server.send(tool="wait", arguments={"port": bell.port}))
    await bell.rang.wait()
    reply = await server.send(tool="large", arguments={"size": 2**21})
    bell.release()

    assert (reply.outcome, reply.response, reply.is_error) == (Outcome.UNKNOWN, None, False)
    assert "over 1048576 bytes, the limit in `input_limits.reply`" in reply.detail
    assert (await other).outcome is Outcome.APPLIED
    assert (await server.send(tool="echo")).outcome is Outcome.APPLIED
    assert server.adapter.tools_version == 0  # It rises when the server is lost.


def test_an_address_follows_a_commands_arguments_but_not_its_passwords():
    kind = adapter_kind("mcp")

    def address(*arguments):
        return kind.address(kind.settings(command=["server", *arguments]))

    assert address("pg://me:pw1@db/a", "--api-key=k1") == address(
        "pg://me:pw2@db/a", "--api-key=k2"
    )
    assert address("pg://me:pw1@db/a") != address("pg://me:pw1@db/b")
