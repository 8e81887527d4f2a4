"""Tells whether one caller's list of tools, resources or prompts has changed.

A server's announcement is passed on only to a caller who may see all of that list. Any other caller
would learn from it of things that are hidden, so that caller is told only if its own list differs.
"""

import asyncio
from collections.abc import Collection, Iterable
from hashlib import sha256
from typing import Literal, TypeAlias

from msgspec.json import encode

from effectgate.config import Tool
from effectgate.config.plans.compiled import Offering
from effectgate.interface.gateway import Gateway
from effectgate.interface.mcp_servers import ServerUnavailable, Source
from effectgate.mcp import offered
from effectgate.runtime.open_target import OpenTarget

ListName: TypeAlias = Literal["tools"] | Offering

LISTS: tuple[ListName, ...] = ("tools", "resources", "prompts")
_EVERYTHING = b"everything"


class ListChanges:
    """Its coroutines may raise `Refused`, and then change nothing."""

    def __init__(self) -> None:
        self._tools = b""
        self._seen: dict[Offering, dict[OpenTarget, bytes | None]] = {}
        """For each opened server, a digest of what the caller may see, if that is known."""

    async def begin(self, gateway: Gateway) -> None:
        """Note the lists as they are. It asks only servers on which the caller is limited."""
        tools = [each for each in gateway.config.tools.values() if not each.serves]
        self._tools = _digest_of([each for each in tools if await gateway.is_granted(each)])
        await asyncio.gather(*(self.has_changed(gateway, each, ()) for each in offered.KINDS))

    async def has_changed(
        self, gateway: Gateway, name: ListName, announced: Collection[str]
    ) -> bool:
        """Whether to tell the caller. `announced` are the servers that say that it has changed."""
        if name == "tools":
            return await self._tools_changed(gateway, announced)
        before, sources = self._seen.get(name, {}), await gateway.sources(name)
        digests = await asyncio.gather(*(_digest(each, name) for each in sources))
        self._seen[name] = now = {
            each.opened: digest or before.get(each.opened)
            for each, digest in zip(sources, digests, strict=True)
        }
        return now != before or any(
            each.is_unlimited for each in sources if each.target in announced
        )

    async def _tools_changed(self, gateway: Gateway, announced: Collection[str]) -> bool:
        tools = await gateway.tools()
        before, self._tools = self._tools, _digest_of(tools)
        listed = {each.name for each in tools}
        imported = (
            {tool.name for tool in server.tools if not tool.serves}
            for server in gateway.servers()
            if server.target in announced
        )
        return self._tools != before or any(names and names <= listed for names in imported)


async def _digest(source: Source, offering: Offering) -> bytes | None:
    if source.is_unlimited:
        return _EVERYTHING
    asking = (offered.visible(source, k, offered.AMONG_OTHERS_S) for k in offered.KINDS[offering])
    try:
        return sha256(encode(await asyncio.gather(*asking))).digest()
    except ServerUnavailable:
        return None


def _digest_of(tools: Iterable[Tool]) -> bytes:
    digest = sha256()
    for tool in tools:
        shown = tool.name, tool.description, tool.input_schema, tool.definition
        digest.update(encode([*shown, tool.plan.revision, sorted(tool.needs)]))
    return digest.digest()
