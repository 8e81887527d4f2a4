"""Answers MCP's methods for resources and completions. Each raises only `MCPError`."""

import re
from collections.abc import Mapping
from contextlib import suppress

from effectgate.config.compile.server_reads import LONGEST_NAME, MISLEADING_URI
from effectgate.interface.gateway import Gateway, Proposal
from effectgate.mcp.offered import ALONE_S, PROMPTS, RESOURCES, TEMPLATES, may_see
from effectgate.mcp.routing import Router
from effectgate.mcp.server_reads import (
    Read,
    as_error,
    as_errors,
    list_of,
    missing,
    own_result,
    routed,
    server_error,
)
from effectgate_journal.errors import JournalUnavailable, Refused
from effectgate_journal.model.operation import Json

_MOST_VALUES = 100
"""The protocol's limit on a completion."""
_MISLEADING = (
    "a URI must have no `..` segment, no control character, no ambiguous escape and no space at "
    "either end"
)


async def list_resources(gateway: Gateway, params: Mapping[str, Json]) -> dict[str, Json]:
    return await list_of(gateway, RESOURCES, params)


async def list_templates(gateway: Gateway, params: Mapping[str, Json]) -> dict[str, Json]:
    return await list_of(gateway, TEMPLATES, params)


async def read(gateway: Gateway, params: Mapping[str, Json]) -> Read:
    # The tool's schema would quote the pattern. It also refuses any URI that is longer than this.
    if re.search(MISLEADING_URI, params["uri"][: 2 * LONGEST_NAME]):
        refusal = Refused("invalid_arguments", _MISLEADING)
        await gateway.journal_refusal(refusal)
        raise as_error(refusal)
    route = await routed(gateway, RESOURCES, params["uri"])

    async def renamed(result: Json) -> Json:
        """The URI that was asked for comes back as it was written. Any other is a link."""
        others = {each["uri"] for each in result["contents"]} - {route.name}
        shown = await _linked(gateway, route.source.target, others)
        shown[route.name] = params["uri"]
        return {**result, "contents": [_with_uri(each, shown) for each in result["contents"]]}

    proposal = Proposal(route.source.tool.name, {"uri": route.name})
    return Read(proposal, gateway, missing(RESOURCES, params["uri"]), renamed)


async def complete(gateway: Gateway, params: Mapping[str, Json]) -> dict[str, Json]:
    """Suggest only the values with which the caller could read the template or the prompt.

    It is no operation, because its proposer could read the other values in the journal. Nor does it
    wait for a person, so it suggests nothing that needs approval.
    """
    reference, argument = params["ref"], params["argument"]
    is_prompt = reference["type"] == "ref/prompt"
    kind, name = (PROMPTS, reference["name"]) if is_prompt else (TEMPLATES, reference["uri"])
    given = (params.get("context") or {}).get("arguments") or {}
    others = {key: each for key, each in given.items() if each and key != argument["name"]}
    route = await routed(gateway, kind, name)
    source = route.source
    with as_errors():
        if not await may_see(source, kind, route.name):
            raise missing(kind, name)
        may_ask = await may_see(source, kind, route.name, others, at_once=True)
        if not may_ask or "completions" not in source.pin.capabilities:
            return {"completion": {"values": []}}
        asked = {"argument": argument, "context": params.get("context")}
        fields = {"prompt" if is_prompt else "resource": route.name, "complete": asked}
        await source.label()
        record = await source.ask(fields, ALONE_S)
        if "error" in record:
            raise server_error(record["error"])
        result = own_result(record["result"])
        if source.is_unlimited:
            return result
        suggested = result["completion"]["values"]
        values = [
            value
            for value in suggested[:_MOST_VALUES]
            if await may_see(source, kind, route.name, {**others, argument["name"]: value})
        ]
    # The server's `total` and `hasMore` would count the values that the caller may not see.
    counted = {"total": len(values), "hasMore": False}
    said = result["completion"]
    is_all = not said.get("hasMore") and (said.get("total") or 0) <= len(suggested)
    counts = {key: counted[key] for key in counted if is_all and key in said}
    return {**result, "completion": {"values": values, **counts}}


async def with_links(gateway: Gateway, tool_name: str, content: list[Json]) -> list[Json]:
    """The content of a tool's result, with each URI in it leading back to that tool's server."""
    uris = {uri for block in content if (uri := _uri_in(block))}
    tool = gateway.config.tools.get(tool_name)
    if not (uris and tool):
        return content
    # A tool that is not imported may call a server too.
    called = set(tool.plan.steps[-1].call.one_of.values())
    shown = await _linked(gateway, called.pop(), uris) if len(called) == 1 else {}
    return [
        {**block, "resource": _with_uri(block["resource"], shown)}
        if block["type"] == "resource"
        else _with_uri(block, shown)
        for block in content
    ]


async def _linked(gateway: Gateway, target: str, uris: set[str]) -> dict[str, str]:
    if uris and sum(each.serves == "resources" for each in gateway.config.tools.values()) > 1:
        # The call has been made, so its result must not be lost for want of a policy.
        with suppress(Refused, JournalUnavailable):
            return await (await Router.of(gateway, "resources")).linked(target, uris)
    return {}


def _uri_in(block: Json) -> str | None:
    match block:
        case {"type": "resource_link", "uri": str(uri)}:
            return uri
        case {"type": "resource", "resource": {"uri": str(uri)}}:
            return uri
    return None


def _with_uri(holder: Json, shown: Mapping[str, str]) -> Json:
    uri = holder.get("uri")
    return {**holder, "uri": shown[uri]} if isinstance(uri, str) and uri in shown else holder
