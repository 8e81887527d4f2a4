"""Noticing that an imported tool is no longer the one that was pinned.

A server is asked for its tools when one of them is first needed, and again only once it has
announced a change or has been lost. Each tool is judged alone: the others stay in service.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass

from effectgate.config import Config
from effectgate.config.lock_file import LOCK_AGAIN, by_name
from effectgate.config.revision import canonical
from effectgate_adapters import Adapter, Json, ToolSource, ToolsUnavailable

LISTING_TIMEOUT_S = 30.0
_MAX_LISTINGS = 3
"""For one question, to a server that announces a change during every listing."""
_PARTS = {
    "description": "description",
    "inputSchema": "input schema",
    "outputSchema": "output schema",
    "annotations": "annotations",
    "title": "title",
}


def changed_parts(pinned: Json, listed: Json) -> list[str]:
    """What differs between two definitions, in words that are never the server's own."""
    keys = {
        key
        for key in pinned.keys() | listed.keys()
        if canonical(pinned.get(key)) != canonical(listed.get(key))
    }
    # `_meta` is for programs, and some servers put a time or a process id in it.
    others = ["other details"] if keys - {*_PARTS, "_meta"} else []
    return [part for key, part in _PARTS.items() if key in keys] + others


@dataclass(frozen=True, slots=True)
class _Comparison:
    version: int
    faults: asyncio.Task[dict[str, str]]

    @property
    def has_failed(self) -> bool:
        return self.faults.done() and (self.faults.cancelled() or bool(self.faults.exception()))


class _Server:
    def __init__(self, target: str, source: ToolSource, pinned: Mapping[str, Json]) -> None:
        """`pinned` is by the gateway's names for the tools."""
        self._target, self._source, self._pinned = target, source, pinned
        self._latest: _Comparison | None = None

    async def faults(self) -> Mapping[str, str]:
        for _ in range(_MAX_LISTINGS):
            comparison = self._current()
            # One caller's hanging up must not end the listing that others wait for.
            faults = await asyncio.shield(comparison.faults)
            if comparison.version == self._source.tools_version:
                break
        return faults

    def _current(self) -> _Comparison:
        latest, version = self._latest, self._source.tools_version
        if latest is None or latest.version != version or latest.has_failed:
            latest = self._latest = _Comparison(version, asyncio.create_task(self._compare()))
            # Marks a failure as seen, in case every caller has left by then.
            latest.faults.add_done_callback(lambda task: task.cancelled() or task.exception())
        return latest

    async def _compare(self) -> dict[str, str]:
        try:
            listed = by_name(await self._source.list_tools(LISTING_TIMEOUT_S))
        except ToolsUnavailable as error:
            raise ToolsUnavailable(f"`{self._target}` did not list its tools: {error}") from None
        faults = {}
        for name, pinned in self._pinned.items():
            if pinned["name"] not in listed:
                change = "no longer offers it"
            elif parts := changed_parts(pinned, listed[pinned["name"]]):
                change = f"has changed its {' and '.join(parts)} since it was pinned"
            else:
                continue
            faults[name] = (
                f"`{name}` is withheld, as the server `{self._target}` {change}; "
                f"the gateway's owner can {LOCK_AGAIN} and review the difference"
            )
        return faults


class DriftWatch:
    """Belongs to one loaded configuration. After a reload, make another."""

    def __init__(self, config: Config, adapters: Mapping[str, Adapter]) -> None:
        pinned: dict[str, dict[str, Json]] = {}
        for tool in config.tools.values():
            if tool.imported_from is not None:
                pinned.setdefault(tool.imported_from, {})[tool.name] = tool.definition
        self._servers: dict[str, _Server] = {}
        for target, definitions in pinned.items():
            source = adapters[target]
            if not isinstance(source, ToolSource):
                raise TypeError(f"the adapter of `{target}` cannot list tools")
            self._servers |= dict.fromkeys(definitions, _Server(target, source, definitions))

    async def fault(self, tool: str) -> str | None:
        """Why a tool is withheld, if it is. Raises `ToolsUnavailable`.

        It returns without yielding for a tool that is not imported, or whose server has given no
        sign of change. Ask about several tools together, so that a dead server is tried once.
        """
        server = self._servers.get(tool)
        return None if server is None else (await server.faults()).get(tool)
