"""A gateway's tools for the OpenAI Agents SDK. Needs `effectgate[openai-agents]`."""

import json
from collections.abc import Callable
from typing import Any, TypeAlias

from agents import FunctionTool, Tool
from agents.tool_context import ToolContext

from effectgate import wire
from effectgate.client.clients import AsyncClient
from effectgate.client.tool_calls import ToolResult, input_schema, perform

RunId: TypeAlias = Callable[[ToolContext[Any]], str]


async def gateway_tools(
    client: AsyncClient, *, run_id: RunId, wait_s: float | None = None
) -> list[Tool]:
    """Return the tools that the client may use.

    The SDK gives a run no id that outlasts its process, so `run_id` finds yours in the context.
    It must be the same when a run is resumed, and differ between runs.
    """
    return [_tool(client, each, run_id, wait_s) for each in await client.tools()]


def _tool(client: AsyncClient, tool: wire.Tool, run_id: RunId, wait_s: float | None) -> Tool:
    async def run(context: ToolContext[Any], text: str) -> str:
        try:
            arguments = json.loads(text or "{}")
        except (ValueError, RecursionError):
            arguments = None
        if not isinstance(arguments, dict):
            summary = "the arguments must be a JSON object"
            return ToolResult(False, {"refused": "invalid_arguments", "summary": summary}).text
        identity = [run_id(context), context.tool_call_id]
        result = await client._run(perform(client, tool["name"], arguments, identity, wait_s))
        return result.text

    # Strict mode would rewrite the schema, and make optional arguments required.
    return FunctionTool(
        tool["name"], tool["description"], input_schema(tool), run, strict_json_schema=False
    )
