"""A gateway's tools for Pydantic AI. Needs `effectgate[pydantic-ai]`."""

from typing import Any

from pydantic_ai import ModelResponse, RunContext, Tool
from pydantic_ai.exceptions import ToolFailed

from effectgate import wire
from effectgate.client.clients import AsyncClient
from effectgate.client.tool_calls import input_schema, perform


async def gateway_tools(client: AsyncClient, *, wait_s: float | None = None) -> list[Tool[Any]]:
    """Return the tools that the client may use. Going on from a saved history repeats no effect."""
    return [_tool(client, each, wait_s) for each in await client.tools()]


def _tool(client: AsyncClient, tool: wire.Tool, wait_s: float | None) -> Tool[Any]:
    async def run(context: RunContext[Any], /, **arguments: Any) -> str:
        identity = _identity(context)
        result = await client._run(perform(client, tool["name"], arguments, identity, wait_s))
        if not result.ok:
            raise ToolFailed(result.text)  # ModelRetry would urge the model to call again
        return result.text

    return Tool.from_schema(
        run, tool["name"], tool["description"], input_schema(tool), takes_ctx=True
    )


def _identity(context: RunContext[Any]) -> list[str | int | None]:
    """Identify a tool call by the run that asked for it, which may be one in a saved history."""
    runs = [
        message.run_id
        for message in context.messages
        if isinstance(message, ModelResponse)
        and any(call.tool_call_id == context.tool_call_id for call in message.tool_calls)
    ]
    run_id = runs[-1] if runs else None
    # Some models use one call id at every step.
    return [run_id or context.run_id, runs.count(run_id), context.tool_call_id]
