"""The mcp adapter as the conformance suite drives a client: run with the URL as its argument."""

import asyncio
import json
import os
import sys
from pathlib import Path

from effectgate_adapters import Outcome, adapter_kind
from effectgate_adapters.conversation import current_conversation

SAMPLES = {"number": 2, "integer": 2, "string": "a", "boolean": True}


class Reader:
    """The caller of reads, who accepts whatever it is asked."""

    def __init__(self):
        self.client, self.capabilities, self.may_send_twice = "", {"elicitation": {}}, True
        self.only_reads = True

    def notify(self, method, params):
        pass

    async def confirm(self):
        pass

    async def ask(self, requests):
        return {key: {"action": "accept", "content": {"confirmed": True}} for key in requests}


def calls(tools):
    """Those that the scenario asks for, or else one of each tool."""
    if given := json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}")).get("toolCalls"):
        return [(call["name"], call["arguments"]) for call in given]
    if os.environ["MCP_CONFORMANCE_SCENARIO"] == "json-schema-2020-12-preservation":
        focal, echo = tools
        return [(echo["name"], {"schema": focal["inputSchema"]})]
    return [(tool["name"], sample(tool["inputSchema"])) for tool in tools]


def sample(schema):
    properties = schema.get("properties", {}).items()
    return {name: SAMPLES[each["type"]] for name, each in properties if each.get("type") in SAMPLES}


async def main():
    current_conversation.set(Reader())
    kind = adapter_kind("mcp")
    adapter = kind.open(kind.settings(url=sys.argv[-1]), folder=Path(), max_reply_bytes=2**20)
    try:
        tools = await adapter.list_tools(60)
        if os.environ["MCP_CONFORMANCE_SCENARIO"] == "json-schema-ref-no-deref":
            return  # its server only lists
        for tool, arguments in calls(tools):
            request = kind.prepare({"tool": tool, "arguments": arguments})
            reply = await adapter.send(request, timeout_s=60)
            assert reply.outcome is Outcome.APPLIED, reply
    finally:
        await adapter.close()


if __name__ == "__main__":
    asyncio.run(main())
