"""The checks that a request to `/mcp` passes before it is MCP."""

import json
import sys

import pytest
from mcp import MCPError

from tests.acceptance.mcp.clients import NEW, OLD, call_message, over_http, post
from tests.support.configs import base_config, refund

PING = b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}'


def nested(depth):
    return b'{"a":' * depth + b"1" + b"}" * depth


@pytest.mark.parametrize("method", ["POST", "GET", "DELETE"])
@pytest.mark.parametrize("token", [None, "not-a-token-of-anyone"])
def test_every_request_needs_a_token_and_is_refused_as_over_rest(shared, method, token):
    stranger = shared.caller(token=token)
    mcp, rest = stranger.request(method, "/mcp"), stranger.request("GET", "/v1/tools")
    assert (mcp.status_code, mcp.json()) == (401, rest.json())
    assert mcp.headers["www-authenticate"] == "Bearer"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "effectgate.agents.svc:8080"}, 200),
        ({"Origin": "http://localhost:6274"}, 200),
        ({"Origin": "http://page.example"}, 403),
        ({"Origin": "http://localhost.page.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://page.example", "Host": "page.example"}, 403),
        ({"Origin": "http://localhost", "Host": "page.example"}, 403),
    ],
)
def test_a_program_may_use_any_name_and_a_web_page_only_localhost(shared, headers, status):
    assert post(shared.agent, PING, headers).status_code == status


@pytest.mark.parametrize(
    "arguments",
    [
        b'{"a": 1, "a": 2}',
        b'{"a": NaN}',
        b'{"a": 1e999}',
        b'{"a": 9007199254740993}',
        rb'{"a": "\ud800"}',
        b'{"a": "\xff"}',
        nested(64),
        b'{"a": "%s"}' % (b"x" * 2**16),
    ],
    ids=lambda raw: ascii(raw[:24]),
)
def test_json_that_rest_refuses_is_refused_alike(shared, arguments):
    before = shared.agent.operations(tool="anything")
    body = b'{"tool": "anything", "arguments": %s}' % arguments
    rest = shared.agent.request("POST", "/v1/operations", content=body)
    mcp = post(shared.agent, call_message("anything", arguments))
    problem = mcp.json()["error"]["data"]
    assert mcp.status_code == rest.status_code >= 400
    assert problem["code"] == rest.json()["code"]
    assert problem["detail"].replace("65 levels", "64 levels") == rest.json()["detail"]
    assert problem["refusal_id"]
    assert shared.agent.operations(tool="anything") == before


def test_json_that_rest_takes_is_taken(shared):
    deepest = json.loads(nested(63))
    assert shared.agent.propose("anything", deepest).status_code == 200
    reply = post(shared.agent, b"\xef\xbb\xbf" + call_message("anything", nested(63)))
    shown = reply.json()["result"]["_meta"]["dev.effectgate/operation"]
    assert (shown["state"], shown["manifest"]["arguments"]) == ("answered", deepest)


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b"[%s]" % call_message("anything", b"{}"),
        b'{"jsonrpc": "2.0", "id": 1, "method": "tools/call"}',
        b'{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": []}',
        b'{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": 1}}',
        b'{"jsonrpc": "2.0", "id": 1, "method": "resources/list"}',
        b'{"jsonrpc": "1.0", "id": 1, "method": "ping"}',
        call_message("anything", b'["private-words"]'),
    ],
)
@pytest.mark.parametrize("version", [NEW, OLD])
def test_a_message_that_is_not_a_call_gets_a_protocol_error(shared, body, version):
    reply = post(shared.agent, body, {"MCP-Protocol-Version": version})
    assert reply.status_code < 500
    assert reply.json()["error"]["code"] in (-32700, -32600, -32601, -32602)
    assert "private-words" not in shared.log


@pytest.mark.anyio
@pytest.mark.parametrize("version", [NEW, OLD])
async def test_the_official_client_shows_why_and_carries_on(shared, version):
    async with over_http(shared, version=version) as client:
        for value, words in [(2**60, "send it as a string"), ("x" * 2**16, "larger than")]:
            with pytest.raises(MCPError, match=words):
                await client.call_tool("anything", {"a": value})
        assert not (await client.call_tool("anything")).is_error


TRACED = """
import sys
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor
from effectgate.cli import main

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
trace.set_tracer_provider(provider)
trace.get_tracer("test").start_span("spans are exported").end()
main()
"""


@pytest.mark.anyio
async def test_the_library_loads_on_first_use_and_exports_no_spans(gateways):
    command = (sys.executable, "-X", "importtime", "-c", TRACED)
    gateway = gateways(base_config(), command=command)
    assert gateway.agent.propose("refund", refund()).status_code == 200
    assert "mcp.server" not in gateway.log
    for version in (NEW, OLD):
        async with over_http(gateway, version=version) as client:
            assert (await client.call_tool("private-words", {"a": "private-words"})).is_error
    assert gateway.stop() == 0
    assert "mcp.server" in gateway.log
    assert "spans are exported" in gateway.log
    assert "private-words" not in gateway.log
    assert "Traceback" not in gateway.log
