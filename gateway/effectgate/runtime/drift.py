"""Notices when an imported tool is no longer the one that was pinned.

A server is asked for its tools when one of them is needed. Its answer is reused for a few seconds,
or less if the server says so, announces a change or is lost. Announcements alone would not do: many
servers send none, and their stream can break unseen. Each tool is judged alone, so the others stay
in service. A server that acts as each call's user is asked, and judged, for each user,
and one with a session for each caller is asked in that session.

A server's instructions and capabilities are pinned too. Agents only ever get the pinned ones, so a
change withholds nothing. It is logged, so that the owner can review it.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import cast

from msgspec.json import encode

from effectgate.config import Config
from effectgate.config.plans.tool_meaning import has_renamed_a_type, meaning
from effectgate.config.source.lock_file import LOCK_AGAIN, PinnedServer, by_name
from effectgate.errors import EffectgateError
from effectgate.runtime.server_pins import pin_of
from effectgate_adapters import Adapter, Json, ToolSource, ToolsUnavailable
from effectgate_adapters.conversation import current_caller, current_older_client
from effectgate_adapters.credentials import ListsForUsers, NotSignedIn, User
from effectgate_adapters.mcp_server import McpServer

log = logging.getLogger(__name__)

LISTING_TIMEOUT_S = 30.0
MAX_AGE_S = 5.0
_MOST_USERS = 1024
_MAX_LISTINGS = 3
"""For one question, to a server that announces a change during every listing."""
_PARTS = {
    "description": "description",
    "inputSchema": "input schema",
    "outputSchema": "output schema",
    "annotations": "annotations",
    "title": "title",
}


class NoUser(ToolsUnavailable, EffectgateError):
    """The server is asked only as a user, and no user's token was given."""


def changed_parts(pinned: Json, listed: Json) -> list[str]:
    """What differs between two definitions, in words that are never the server's own."""
    if encode({**pinned, "_meta": None}) == encode({**listed, "_meta": None}):
        return []  # the usual case, and far quicker
    before, now = meaning(pinned), meaning(listed)
    keys = {key for key in before.keys() | now.keys() if before.get(key) != now.get(key)}
    schemas = ("inputSchema", "outputSchema")
    keys |= {key for key in schemas if has_renamed_a_type(pinned.get(key), listed.get(key))}
    others = ["other details"] if keys - _PARTS.keys() else []
    return [part for key, part in _PARTS.items() if key in keys] + others


@dataclass(frozen=True, slots=True)
class _Comparison:
    version: int
    asked_s: float
    faults: asyncio.Task[dict[str, str]]

    @property
    def has_failed(self) -> bool:
        return self.faults.done() and (self.faults.cancelled() or bool(self.faults.exception()))


class _Description:
    """Compares a server's instructions and capabilities with their pin, once a connection."""

    def __init__(
        self, target: str, adapter: Adapter, pin: PinnedServer, secrets: frozenset[str]
    ) -> None:
        self._target, self._adapter, self._pin, self._secrets = target, adapter, pin, secrets
        self._compared_version: int | None = None
        self._reported: set[str] = set()

    async def compare(self, version: int, user: User | None) -> None:
        if version == self._compared_version or not isinstance(self._adapter, McpServer):
            return
        try:
            description = await self._adapter.describe(LISTING_TIMEOUT_S, user)
        except ToolsUnavailable:
            return  # Nothing depends on the answer, and the next comparison asks again.
        self._compared_version = version
        now, _ = pin_of(description, self._secrets | self._adapter.secrets())
        parts = {
            "instructions": now.instructions != self._pin.instructions,
            "capabilities": now.capabilities != self._pin.capabilities,
        }
        changed = {part for part, differs in parts.items() if differs}
        if changed - self._reported:
            self._reported |= changed
            log.warning(
                "the %s of the server `%s` are not as pinned, and agents get only what is pinned; "
                "%s and review the difference",
                " and ".join(sorted(changed)),
                self._target,
                LOCK_AGAIN,
            )


class _Server:
    def __init__(
        self,
        target: str,
        source: ToolSource,
        pinned: Mapping[str, Json],
        description: _Description,
        clock_s: Callable[[], float],
    ) -> None:
        """`pinned` is by the gateway's names for the tools."""
        self._target, self._source, self._pinned = target, source, pinned
        self._description, self._clock_s = description, clock_s
        tokens = source.tokens if isinstance(source, ListsForUsers) else None
        self.lists_for_users = tokens is not None and tokens.acts_for_users
        self._is_per_caller = isinstance(source, McpServer) and source.has_sessions_per_caller
        self._latest: dict[tuple[User | None, object], _Comparison] = {}
        self._listing, self._faults = b"", dict[str, str]()

    async def faults(self, user: User | None) -> Mapping[str, str]:
        if not self.lists_for_users:
            user = None
        elif user is None:
            raise NoUser(f"`{self._target}` lists its tools only for a user")
        for _ in range(_MAX_LISTINGS):
            comparison = self._current(user)
            # One caller's hanging up must not end the listing that others wait for.
            faults = await asyncio.shield(comparison.faults)
            if comparison.version == self._source.tools_version:
                break
        return faults

    def _current(self, user: User | None) -> _Comparison:
        # The listing's task inherits `current_caller`, and so reaches that caller's session.
        # An older client's call may replace that session, so another's comparison will not do.
        session = current_caller.get(), current_older_client.get()
        key = user, session if self._is_per_caller else None
        latest, version = self._latest.pop(key, None), self._source.tools_version
        if latest is None or latest.version != version or self._is_spent(latest):
            asking = asyncio.create_task(self._ask(user))
            latest = _Comparison(version, self._clock_s(), asking)
            # Marks a failure as seen, in case every caller has left by then.
            latest.faults.add_done_callback(lambda task: task.cancelled() or task.exception())
        self._latest[key] = latest
        if len(self._latest) > _MOST_USERS:
            del self._latest[next(iter(self._latest))]
        return latest

    def _is_spent(self, comparison: _Comparison) -> bool:
        ttl_s = self._source.tools_ttl_s
        max_age_s = MAX_AGE_S if ttl_s is None else min(ttl_s, MAX_AGE_S)
        is_old = self._clock_s() - comparison.asked_s >= max_age_s
        return comparison.has_failed or (comparison.faults.done() and is_old)

    async def _ask(self, user: User | None) -> dict[str, str]:
        version = self._source.tools_version
        try:
            if not self._pinned:
                listed: Mapping[str, Json] = {}
            elif user is None:
                listed = by_name(await self._source.list_tools(LISTING_TIMEOUT_S))
            else:
                source = cast(ListsForUsers, self._source)
                listed = by_name(await source.list_tools(LISTING_TIMEOUT_S, user))
        except ToolsUnavailable as error:
            message = f"`{self._target}` did not list its tools: {error}"
            if isinstance(error, NotSignedIn):
                raise NotSignedIn(message, is_refused=error.is_refused) from None
            raise ToolsUnavailable(message) from None
        await self._description.compare(version, user)
        if (listing := encode(listed)) != self._listing:  # Comparing by meaning is far slower.
            self._listing, self._faults = listing, self._compare(listed)
        return self._faults

    def _compare(self, listed: Mapping[str, Json]) -> dict[str, str]:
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

    def __init__(
        self,
        config: Config,
        adapters: Mapping[str, Adapter],
        clock_s: Callable[[], float] = time.monotonic,
    ) -> None:
        servers = config.servers
        pinned: dict[str, dict[str, Json]] = {target: {} for target in servers}
        for tool in config.tools.values():
            if tool.imported_from is not None:
                pinned.setdefault(tool.imported_from, {})[tool.name] = tool.definition
        self._servers: dict[str, _Server] = {}
        for target, definitions in pinned.items():
            source = adapters[target]
            if not isinstance(source, ToolSource):
                raise TypeError(f"the adapter of `{target}` cannot list tools")
            pin = servers.get(target, PinnedServer())
            description = _Description(target, adapters[target], pin, config.secrets)
            server = _Server(target, source, definitions, description, clock_s)
            self._servers |= dict.fromkeys(definitions, server)
            if not (definitions or server.lists_for_users):
                # With no tool to compare, a read of its resources or prompts is the occasion.
                for tool in config.tools.values():
                    if tool.server and tool.server.target == target:
                        self._servers[tool.name] = server

    def asks_as_user(self, tool: str) -> bool:
        """Whether comparing this tool sends the user's token to a token endpoint."""
        return tool in self._servers and self._servers[tool].lists_for_users

    async def fault(self, tool: str, user: User | None = None) -> str | None:
        """Why a tool is withheld, if it is. Raises `ToolsUnavailable`.

        It returns without yielding for a tool that is not imported, or whose comparison is still
        fresh. Ask about several tools together, so that a server is asked once.
        """
        server = self._servers.get(tool)
        return None if server is None else (await server.faults(user)).get(tool)
