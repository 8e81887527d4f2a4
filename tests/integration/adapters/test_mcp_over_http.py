"""The mcp kind when HTTP itself misbehaves around a tool call."""

import asyncio
import gzip
import json
import logging
import re

import anyio
import pytest

from effectgate_adapters import Outcome, ToolsUnavailable
from tests.integration.adapters.targets import PATIENT_S, answer, cut, endless, json_answer

pytestmark = pytest.mark.anyio

GREETING = {
    "protocolVersion": "2025-11-25",
    "capabilities": {"tools": {}},
    "serverInfo": {"name": "scripted", "version": "1"},
}


@pytest.fixture
def on_call(web):
    """The replies to give to tool calls, in turn. Once they run out, calls succeed."""
    replies = []

    async def reply(seen, writer):
        message = json.loads(seen.body or "{}")
        result = {
            "initialize": GREETING,
            "tools/list": {"tools": []},
            "tools/call": {"content": []},
        }
        method = message.get("method")
        if method == "tools/call" and replies:
            scripted = replies.pop(0)
            writer.write(scripted) if isinstance(scripted, bytes) else await scripted(seen, writer)
        elif method in result:
            body = {"jsonrpc": "2.0", "id": message["id"], "result": result[method]}
            writer.write(json_answer(body, 200, "Mcp-Session-Id: s", "Set-Cookie: a=b"))
        else:
            writer.write(answer(202 if method == "notifications/initialized" else 405))

    web.reply = reply
    return replies


def count(web, method):
    return sum(f'"{method}"'.encode() in seen.body for seen in web.seen)


def rpc_error(code, message, request_id=None, **more):
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message, **more}}


def events(data):
    return answer(200, f"data: {data}\r\n\r\n".encode(), "Content-Type: text/event-stream")


FAULTS = {
    "dropped": (cut(), Outcome.UNKNOWN),
    "redirect": (answer(307, b"", "Location: /moved"), Outcome.UNKNOWN),
    "502": (answer(502), Outcome.UNKNOWN),
    "202": (answer(202), Outcome.UNKNOWN),
    "408": (answer(408), Outcome.UNKNOWN),
    "a page": (answer(200, b"<p>", "Content-Type: text/html"), Outcome.UNKNOWN),
    "garbled event": (events("{"), Outcome.UNKNOWN),
    "a proxy's 504": (json_answer(rpc_error(-32603, "upstream"), 504), Outcome.UNKNOWN),
    "a proxy's timeout": (json_answer(rpc_error(-32001, "Request timed out")), Outcome.UNKNOWN),
    "a proxy's loss": (json_answer(rpc_error(-32000, "Connection closed")), Outcome.UNKNOWN),
    "garbled": (json_answer(b"{"), Outcome.UNKNOWN),
    "endless": (endless, Outcome.UNKNOWN),
    "bomb": (json_answer(gzip.compress(bytes(2**24), 1), 200, "Content-Encoding: gzip"), "unknown"),
    "401": (answer(401), Outcome.REJECTED),
}


@pytest.mark.parametrize(("fault", "outcome"), FAULTS.values(), ids=FAULTS)
async def test_a_call_is_sent_once_whatever_comes_back(target, web, on_call, fault, outcome):
    server = target("mcp", url=web.url)
    on_call.append(fault)
    reply = await server.send(tool="t")

    assert (reply.outcome, reply.response, reply.retryable) == (outcome, None, False)
    assert not reply.is_error
    assert "timed out" not in reply.detail
    assert count(web, "tools/call") == 1
    assert (await server.send(tool="t")).outcome is Outcome.APPLIED


ERRORS = {
    "an older server's own -32020": json_answer(rpc_error(-32020, "sold out")),
    "a tool's own session": json_answer(rpc_error(-32000, "No valid session: sold out"), 400),
    "a code the library also uses": json_answer(rpc_error(-32700, "sold out")),
    "in an event": events(json.dumps(rpc_error(-32000, "sold out"))),
    "in the data": json_answer(rpc_error(-32603, "Internal error", data={"why": "sold out"}), 500),
    "a tool's 404": json_answer(rpc_error(-32601, "sold out", request_id=3), 404),
    "a tool's 404 page": answer(404, b"<p>sold out"),
    "a tool's 404 in other JSON": json_answer({"detail": "sold out"}, 404),
    "a tool's 404 about its own session": json_answer(
        rpc_error(-32000, "checkout session sold out", request_id=3), 404
    ),
    "409 in text": answer(409, b"sold out"),
    "400 in other JSON": json_answer({"detail": "sold out"}, 400),
}


@pytest.mark.parametrize("error", ERRORS.values(), ids=ERRORS)
async def test_the_servers_own_error_ends_the_call_and_proves_no_more(target, web, on_call, error):
    on_call.append(error)
    reply = await target("mcp", url=web.url).send(tool="t")

    assert (reply.outcome, reply.is_error, reply.retryable) == (Outcome.UNKNOWN, True, False)
    assert "sold out" in reply.record["content"][-1]["text"]
    assert count(web, "tools/call") == 1


PAGE = answer(200, b"<p>", "Content-Type: text/html")
NO_VERSION = rpc_error(-32022, "no", data={"supported": ["2099-01-01"], "requested": "x"})
UNREACHABLE = {
    "HTTP 401; .*`headers`": answer(401),
    "HTTP 404; .*path in `url`": answer(404),
    "HTTP 307; .*final address": answer(307, b"", "Location: /mcp/"),
    "HTTP 503; .*log": answer(503),
    "web page; .*path in `url`": PAGE,
    "no protocol version.*; upgrade": json_answer(NO_VERSION, 400),
    "hung up.*; check the scheme": cut(),
}


@pytest.mark.parametrize(("words", "greeting"), UNREACHABLE.items(), ids=UNREACHABLE)
async def test_a_failure_to_connect_names_its_cause_and_its_cure(target, web, words, greeting):
    web.reply = greeting
    server = target("mcp", url=web.url)
    reply = await server.send(tool="t")
    assert reply.outcome is Outcome.NOT_SENT
    assert re.search(words, reply.detail), reply.detail
    with pytest.raises(ToolsUnavailable, match=words):
        await server.adapter.list_tools(PATIENT_S)
    assert count(web, "tools/call") == 0


async def test_an_event_stream_that_wants_a_credential_says_so(target, web):
    async def reply(seen, writer):
        writer.write(answer(401 if seen.method == "GET" else 405))

    web.reply = reply
    with pytest.raises(ToolsUnavailable, match=r"HTTP 401; .*`headers`"):
        await target("mcp", url=web.url).adapter.list_tools(PATIENT_S)


async def test_an_event_stream_cannot_send_credentials_elsewhere(target, web, bell):
    async def reply(seen, writer):
        event = f"event: endpoint\ndata: http://127.0.0.1:{bell.port}/messages\n\n".encode()
        stream = answer(200, event, "Content-Type: text/event-stream")
        writer.write(stream if seen.method == "GET" else answer(405))

    web.reply = reply
    refusal = await target("mcp", url=web.url, headers={"X-Key": "k"}).send(tool="t")
    assert refusal.outcome is Outcome.NOT_SENT
    assert "another scheme, host or port" in refusal.detail
    assert not bell.rang.is_set()


@pytest.mark.parametrize("framed", [json_answer, lambda raw: events(raw.decode())])
async def test_half_an_emoji_does_not_cost_the_result(target, web, on_call, framed):
    async def halved(seen, writer):
        result = {"content": [{"type": "text", "text": "🎉\ud83c"}]}
        message = {"jsonrpc": "2.0", "id": json.loads(seen.body)["id"], "result": result}
        writer.write(framed(json.dumps(message).encode()))

    on_call.append(halved)
    reply = await target("mcp", url=web.url).send(tool="t")
    assert (reply.outcome, reply.response["text"]) == (Outcome.APPLIED, "🎉\ufffd")


@pytest.mark.parametrize(
    "refusal",
    [rpc_error(-32020, "Header mismatch"), rpc_error(-32022, "Unsupported version"), NO_VERSION],
)
async def test_a_call_turned_away_at_the_door_may_be_tried_anew(target, web, on_call, refusal):
    server = target("mcp", url=web.url)
    on_call.append(json_answer(refusal, 400))
    reply = await server.send(tool="t")
    assert (reply.outcome, reply.retryable, count(web, "tools/call")) == (Outcome.REJECTED, True, 1)

    assert (await server.send(tool="t")).outcome is Outcome.APPLIED
    assert count(web, "initialize") == 2


@pytest.mark.parametrize("first", ["call", "list"])
@pytest.mark.parametrize(
    "refusal",
    [
        lambda id_: json_answer(rpc_error(-32000, "Bad Request: No valid session", id_), 400),
        lambda id_: answer(400, b"Who are you?"),
        lambda id_: answer(410),
    ],
)
async def test_a_restarted_server_gets_a_new_session(target, web, on_call, refusal, first):
    server, usual = target("mcp", url=web.url), web.reply
    await server.adapter.list_tools(PATIENT_S)

    async def restarted(seen, writer):
        if seen.values("mcp-session-id") and count(web, "initialize") == 1:
            writer.write(refusal(json.loads(seen.body or "{}").get("id")))
        else:
            await usual(seen, writer)

    web.reply = restarted
    if first == "list":
        assert await server.adapter.list_tools(PATIENT_S) == []
    else:
        reply = await server.send(tool="t")
        assert (reply.outcome, reply.retryable) == (Outcome.REJECTED, True)
    assert (await server.send(tool="t")).outcome is Outcome.APPLIED
    assert count(web, "tools/call") == (2 if first == "call" else 1)


async def test_one_400_for_every_failure_is_not_taken_for_a_lost_session(target, web, on_call):
    usual = web.reply

    async def terse(seen, writer):
        if b'"ping"' in seen.body or b'"tools/call"' in seen.body:
            writer.write(answer(400, b"Bad Request"))
        else:
            await usual(seen, writer)

    web.reply = terse
    reply = await target("mcp", url=web.url).send(tool="t")
    assert (reply.outcome, reply.is_error, reply.retryable) == (Outcome.UNKNOWN, True, False)


async def test_too_many_requests_invites_a_retry(target, web, on_call):
    on_call.append(answer(429, b"", "Retry-After: 3"))
    reply = await target("mcp", url=web.url).send(tool="t")
    assert (reply.outcome, reply.retryable, reply.retry_after_s) == (Outcome.REJECTED, True, 3)


@pytest.mark.parametrize(
    "refusal", [answer(404), json_answer(rpc_error(-32001, "Session not found"), 404)]
)
async def test_a_forgotten_session_is_replaced_for_the_next_call(target, web, on_call, refusal):
    server = target("mcp", url=web.url)
    on_call.append(refusal)
    reply = await server.send(tool="t")
    assert (reply.outcome, reply.retryable, count(web, "tools/call")) == (Outcome.REJECTED, True, 1)
    assert server.adapter.tools_version != 0

    assert (await server.send(tool="t")).outcome is Outcome.APPLIED
    assert count(web, "initialize") == 2


async def test_a_server_that_has_stopped_listening_is_not_sent_to(target, web, on_call):
    server = target("mcp", url=web.url)
    await server.adapter.list_tools(PATIENT_S)
    await web.__aexit__()
    reply = await server.send(tool="t")
    assert reply.outcome is Outcome.NOT_SENT
    assert reply.detail.startswith("no connection: connection refused; start the server")


async def test_a_call_reported_as_not_sent_is_not_sent_late(target, web, on_call, monkeypatch):
    server = target("mcp", url=web.url)
    await server.adapter.list_tools(PATIENT_S)
    for writer in web.writers:
        writer.close()
        await writer.wait_closed()
    connect, answered, attempts = anyio.connect_tcp, asyncio.Event(), []

    async def connect_late(*args, **options):
        attempts.append(asyncio.current_task())
        with anyio.CancelScope(shield=True):
            await answered.wait()
            return await connect(*args, **options)

    monkeypatch.setattr(anyio, "connect_tcp", connect_late)
    # Keeps the session open after the first call fails, as any other call under way would.
    other = asyncio.create_task(server.send(tool="other"))
    reply = await server.send(0.5, tool="late")
    answered.set()
    await asyncio.wait([other, *attempts])

    assert reply.outcome is Outcome.NOT_SENT
    assert (count(web, "late"), count(web, "other")) == (0, 1)


async def test_credentials_are_sent_and_not_logged(target, web, on_call, caplog):
    caplog.set_level(logging.DEBUG)
    server = target("mcp", url=f"{web.url}/mcp?key=hunter2", headers={"X-Key": "hunter2"})
    await server.send(tool="t")
    await server.adapter.close()

    sent = {(seen.target, *seen.values("x-key"), *seen.values("cookie")) for seen in web.seen}
    assert sent == {("/mcp?key=hunter2", "hunter2")}
    assert "HTTP Request" in caplog.text
    assert "hunter2" not in caplog.text
