"""Answers MCP's methods for prompts. Each raises only `MCPError`."""

from collections.abc import Mapping

from effectgate.interface.gateway import Gateway, Proposal
from effectgate.mcp.offered import PROMPTS
from effectgate.mcp.resources import with_links
from effectgate.mcp.server_reads import Read, list_of, missing, routed
from effectgate_journal.model.operation import Json


async def list_prompts(gateway: Gateway, params: Mapping[str, Json]) -> dict[str, Json]:
    return await list_of(gateway, PROMPTS, params)


async def get(gateway: Gateway, params: Mapping[str, Json]) -> Read:
    route = await routed(gateway, PROMPTS, params["name"])
    tool = route.source.tool.name

    async def renamed(result: Json) -> Json:
        messages = result["messages"]
        blocks = await with_links(gateway, tool, [each["content"] for each in messages])
        pairs = zip(messages, blocks, strict=True)
        return {**result, "messages": [{**each, "content": block} for each, block in pairs]}

    given = {} if params.get("arguments") is None else {"arguments": params["arguments"]}
    proposal = Proposal(tool, {"name": route.name, **given})
    return Read(proposal, gateway, missing(PROMPTS, params["name"]), renamed)
