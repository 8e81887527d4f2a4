"""The official MCP client, and bare requests, in front of a test gateway."""

import json
import re
from contextlib import asynccontextmanager

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.support.configs import token_of
from tests.support.waiting import PATIENCE_S

NEW, OLD = "2026-07-28", "2025-11-25"
KEY = "dev.effectgate/idempotency-key"
ACCEPT = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}


@asynccontextmanager
async def over_http(gateway, subject="agent", version=NEW, *, token=None, **options):
    headers = {"Authorization": f"Bearer {token or token_of(subject)}"}
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False, timeout=2 * PATIENCE_S) as http,
        _client(
            streamable_http_client(f"{gateway.url}/mcp", http_client=http), version, **options
        ) as client,
    ):
        assert client.session.protocol_version == version
        yield client


def over_stdio(argv, version=NEW, **parameters):
    command, *arguments = map(str, argv)
    return _client(StdioServerParameters(command=command, args=arguments, **parameters), version)


def _client(server, version, **options):
    mode = "auto" if version == NEW else "legacy"
    return Client(server, mode=mode, read_timeout_seconds=2 * PATIENCE_S, **options)


def operation(result):
    return result.meta["dev.effectgate/operation"]


def code(result):
    assert result.is_error
    return result.meta["dev.effectgate/problem"]["code"]


def text(result):
    return "\n".join(block.text for block in result.content if block.type == "text")


def is_owed(gateway, shown):
    """Whether the journal knows that the operation's caller left without its answer."""
    return any(each["type"] == "answer_owed" for each in gateway.operator.events(shown))


def wire(model):
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True)


async def call_or_repeat(client, tool, arguments):
    """A call by a model that means it, and so does what a refusal as a duplicate tells it to."""
    result = await client.call_tool(tool, arguments)
    if not result.is_error or "possible_duplicate" not in result.content[0].text:
        return result
    how = re.search(r"again, call (\w+) with operation_id (\w+)", result.content[0].text)
    return await client.call_tool(how[1], {"operation_id": how[2]})


async def listed(client):
    return {tool.name: wire(tool) for tool in (await client.list_tools()).tools}


def call_message(tool, arguments_json, request_id=1):
    """An old-generation call, whose arguments are exactly these bytes."""
    head = {"jsonrpc": "2.0", "id": request_id, "method": "tools/call"}
    params = b'{"name": "%s", "arguments": %s}' % (tool.encode(), arguments_json)
    return json.dumps(head)[:-1].encode() + b', "params": ' + params + b"}"


def post(caller, body, headers=None):
    return caller.request("POST", "/mcp", content=body, headers={**ACCEPT, **(headers or {})})
