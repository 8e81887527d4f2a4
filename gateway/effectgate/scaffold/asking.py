"""Asks an MCP server what it offers, and finds the tools that only some clients get.

A server may list a tool only to a client that declares elicitation, sampling or roots. Nothing in
the tool's definition says so, and older servers learn a client's capabilities once, at the start.
So the server is asked again, as other clients:

1. As the gateway will ask it, with the capabilities that its target allows. This list is pinned.
2. With exactly the other capabilities. Most servers list the same tools, and that is the end.
3. With each pair of capabilities. A tool needs what all the clients that got it have in common.

No tool is ever called, and no request that the server makes meanwhile reaches a person or a model.
"""

import asyncio
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

from effectgate.config.source.lock_file import CLIENT_CAPABILITIES, Definitions, by_name
from effectgate.runtime.server_pins import offered_capabilities
from effectgate_adapters import AdapterKind, Json, ToolSource, ToolsUnavailable
from effectgate_adapters.mcp_server import McpServer

Client: TypeAlias = frozenset[str]
"""The capabilities that a client declares."""

_TIMEOUT_S = 150.0
"""A first start may have to download the server."""
_LATER_TIMEOUT_S = 60.0
_MAX_LISTING_BYTES = 16 * 2**20


@dataclass(frozen=True, slots=True)
class Listed:
    tools: Definitions
    description: Mapping[str, Json] = field(default_factory=dict, repr=False)
    """Its `capabilities` and `instructions`."""
    secrets: frozenset[str] = field(default=frozenset(), repr=False)
    """The credentials that the adapter found by itself."""


@dataclass(frozen=True, slots=True)
class Conditions:
    needs: Mapping[str, Client] = field(default_factory=dict)
    """For the tools that the gateway gets, and that some clients would not."""
    missing: Mapping[str, Mapping[str, bool]] = field(default_factory=dict)
    """The tools that the gateway does not get, each with the target's keys that would bring it."""

    def advice(self) -> Iterator[tuple[str, Mapping[str, bool]]]:
        """A sentence that names the missing tools, for each change of keys that brings some."""
        groups: dict[tuple[tuple[str, bool], ...], list[str]] = {}
        for tool, keys in sorted(self.missing.items()):
            groups.setdefault(tuple(sorted(keys.items())), []).append(tool[:80])
        for changes, tools in groups.items():
            clients = " and ".join(f"{'with' if on else 'without'} {key}" for key, on in changes)
            them = "it" if len(tools) == 1 else "them"
            yield (
                f"{', '.join(tools)}: the server offers {them} only to a client {clients}",
                dict(changes),
            )


def ask_server(
    kind: AdapterKind, settings: Any, folder: Path, timeout_s: float = _TIMEOUT_S
) -> Listed:
    """Start or reach a target, learn what it offers and hang up. Raises `ToolsUnavailable`."""

    async def ask() -> Listed:
        adapter = kind.open(settings, folder=folder, max_reply_bytes=_MAX_LISTING_BYTES)
        try:
            if not isinstance(adapter, ToolSource):
                raise TypeError("the adapter cannot list tools")
            description = (
                await adapter.describe(timeout_s) if isinstance(adapter, McpServer) else {}
            )
            try:
                tools = by_name(await adapter.list_tools(timeout_s))
            except ToolsUnavailable:
                # It is asked in any case, since some servers have tools and do not declare them.
                if not _has_no_tools(description):
                    raise
                tools = {}
            return Listed(tools, description, adapter.secrets())
        finally:
            await adapter.close()

    return asyncio.run(ask())


def find_conditions(kind: AdapterKind, settings: Any, folder: Path, listed: Listed) -> Conditions:
    """`listed` is the server's answer under these settings. Raises `ToolsUnavailable`."""
    if not listed.description or (_has_no_tools(listed.description) and not listed.tools):
        return Conditions()
    allowed = frozenset(name for name in CLIENT_CAPABILITIES if getattr(settings, name))

    @cache
    def tools_of(client: Client) -> frozenset[str]:
        if client == allowed:
            return frozenset(listed.tools)
        keys = {name: name in client for name in CLIENT_CAPABILITIES}
        other = settings.model_copy(update={**keys, "sessions": "per_caller"})
        return frozenset(ask_server(kind, other, folder, _LATER_TIMEOUT_S).tools)

    opposite = CLIENT_CAPABILITIES - allowed
    if tools_of(opposite) == tools_of(allowed):
        return Conditions()
    clients = [allowed, opposite, *(CLIENT_CAPABILITIES - {n} for n in sorted(CLIENT_CAPABILITIES))]
    needs, missing = {}, {}
    for tool in frozenset().union(*map(tools_of, clients)):
        served = [client for client in clients if tool in tools_of(client)]
        if tool not in listed.tools:
            nearest = min(served, key=lambda each: (len(allowed - each), len(each ^ allowed)))
            if not nearest >= allowed:  # Only adding, or only taking away, may be enough.
                simpler = (nearest | allowed, nearest & allowed)
                nearest = next((each for each in simpler if tool in tools_of(each)), nearest)
            missing[tool] = {name: name in nearest for name in nearest ^ allowed}
        elif common := frozenset.intersection(*served):
            needs[tool] = common
    return Conditions(needs, missing)


def keys_text(keys: Mapping[str, bool]) -> str:
    """As the owner would write them under a target's `mcp`."""
    written = [f"`{key}: {str(value).lower()}`" for key, value in keys.items()]
    return " and ".join([*written, *["`sessions: per_caller`"] * keys.get("roots", False)])


def _has_no_tools(description: Mapping[str, Json]) -> bool:
    """Whether it declares resources or prompts in their place."""
    has_others = offered_capabilities(description) & {"resources", "prompts"}
    return bool(has_others) and description["capabilities"].get("tools") is None
