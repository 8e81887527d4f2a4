"""Keeps apart the URIs and prompt names of several servers behind one gateway.

A name stays as its server wrote it, unless another server shows the same caller the same name. Each
is then shown qualified, with its server's name in front:

    effectgate://servers/TARGET/URI        TARGET/PROMPT

A qualified name always works, and needs no memory. A plain name goes to the one server that claims
it: by its list or by a link in a tool's result, or else by a template, or else by its scheme. If
several claim it, the request is refused. No server is tried to see whether it has a name.

Only what the caller may see counts, so a name never shows that another server has it too.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Self
from urllib.parse import quote

from mcp import MCPError, types

from effectgate.config.plans.compiled import Offering
from effectgate.interface.gateway import Gateway
from effectgate.interface.mcp_servers import ServerUnavailable, Source
from effectgate.mcp import offered
from effectgate.mcp.offered import KINDS, PROMPTS, RESOURCES, TEMPLATES, Kind, may_see
from effectgate.runtime.known_names import Known
from effectgate_journal.model.operation import Json

_LINKS = "links"
_MOST_LINKS = 1024
"""For one caller and one server."""


@dataclass(frozen=True, slots=True)
class Route:
    source: Source
    name: str
    """As the server knows it."""
    prefix: str = ""
    """What the caller wrote before that."""


@dataclass(frozen=True, slots=True)
class Router:
    """Serves one request of one caller."""

    offering: Offering
    sources: Sequence[Source]
    """The servers on which the caller has a grant."""
    _targets: Collection[str]
    """Those that may qualify a name. It does not depend on grants, so no name changes meaning."""

    @classmethod
    async def of(cls, gateway: Gateway, offering: Offering) -> Self:
        tools = gateway.config.tools.values()
        targets = [each.server.target for each in tools if each.server and each.serves == offering]
        return cls(offering, await gateway.sources(offering), targets if targets[1:] else ())

    async def listed(self, kind: Kind) -> list[Json]:
        """The caller's list. Raises `ServerUnavailable` only if no server answers."""
        failures: dict[str, ServerUnavailable] = {}

        async def of(source: Source) -> list[Json]:
            try:
                return await offered.visible(source, kind, self._timeout_s)
            except ServerUnavailable as error:
                failures[source.target] = error
                return []

        others = self._refresh(RESOURCES) if kind is TEMPLATES else self._refresh()
        lists, _ = await asyncio.gather(asyncio.gather(*map(of, self.sources)), others)
        if failures and len(failures) == len(self.sources):
            await self.sources[0].label()
            raise failures[self.sources[0].target]
        for source, items in zip(self.sources, lists, strict=True):
            if items:
                await source.label()
        return [
            {**item, kind.field: await self._shown(source, kind, item[kind.field])}
            for source, items in zip(self.sources, lists, strict=True)
            for item in items
        ]

    async def linked(self, target: str, uris: Collection[str]) -> dict[str, str]:
        """Note the URIs in a result of this server's, and return the name to show for each."""
        if not self._targets or target not in self._targets:
            return {}
        others = [each for each in self.sources if each.target != target]
        await self._refresh(*KINDS["resources"], sources=others)
        shown = {}
        for uri in uris:
            rivals = [each for each in others if _lists(each, uri) or _has_template(each, uri)]
            if self._qualifier(uri) or await _allowing(rivals, RESOURCES, uri):
                shown[uri] = self.prefix(target) + uri
        for source in self.sources:
            if source.target == target:
                links = [*source.known(_LINKS).names, *(uri for uri in uris if uri not in shown)]
                source.remember(_LINKS, Known(dict.fromkeys(links[-_MOST_LINKS:])))
        return shown

    async def route(self, kind: Kind, name: str) -> Route | None:
        """Where a name leads, though the policy may deny it. Raises `MCPError` if in doubt."""
        if target := self._qualifier(name):
            prefix = self.prefix(target)
            source = next((each for each in self.sources if each.target == target), None)
            return Route(source, name.removeprefix(prefix), prefix) if source else None
        if len(self.sources) <= 1:
            return Route(self.sources[0], name) if self.sources else None
        allowing = await _allowing(self.sources, kind, name)
        if len(allowing) == 1:
            return Route(allowing[0], name)
        # With no such server, a task may yet allow it. If not, the denial is to be recorded.
        owners = await self._owners(allowing or self.sources, name)
        if len(owners) > 1 and allowing:
            choices = [self.prefix(each.target) + name for each in owners]
            message = f"Several servers may have this. Use one of: {', '.join(choices)}"
            raise MCPError(types.INVALID_PARAMS, message, {"choices": choices})
        return Route(owners[0], name) if len(owners) == 1 else None

    def prefix(self, target: str) -> str:
        escaped = quote(target, safe="")
        return f"{escaped}/" if self.offering == "prompts" else f"effectgate://servers/{escaped}/"

    @property
    def _timeout_s(self) -> float:
        return offered.AMONG_OTHERS_S if self.sources[1:] else offered.ALONE_S

    def _qualifier(self, name: str) -> str | None:
        return next((each for each in self._targets if name.startswith(self.prefix(each))), None)

    async def _shown(self, source: Source, kind: Kind, name: str) -> str:
        is_taken = self._qualifier(name) is not None
        for other in self.sources:
            if other is not source and not is_taken:
                is_taken = await _contests(other, kind, name)
        return self.prefix(source.target) + name if is_taken else name

    async def _owners(self, sources: Sequence[Source], name: str) -> list[Source]:
        kinds = KINDS[self.offering]
        has_asked = await self._refresh(*kinds, sources=sources)
        if not (has_asked or _first_claim(sources, name, _lists, _has_template)):
            await self._refresh(*kinds, sources=sources, again=True)  # it may be new
        if owners := _first_claim(sources, name, _lists, _has_template, _has_template_start):
            return owners
        unknown = [
            each for each in sources if not all(each.known(k.method).is_complete for k in kinds)
        ]
        if unknown:
            down = f"the server `{unknown[0].target}` did not say what it offers"
            raise MCPError(types.INTERNAL_ERROR, f"No server is known to have this, and {down}.")
        return _first_claim(sources, name, _has_scheme) if self.offering == "resources" else []

    async def _refresh(
        self, *kinds: Kind, sources: Sequence[Source] | None = None, again: bool = False
    ) -> bool:
        """Ask for the lists that are not fresh, and say whether that was all of them."""
        if sources is None:
            sources = self.sources if self.sources[1:] else ()
        now_s = asyncio.get_running_loop().time()

        async def fetch(source: Source, kind: Kind) -> None:
            with suppress(ServerUnavailable):
                await offered.fetch(source, kind, offered.AMONG_OTHERS_S)

        due: list[Callable[[], Awaitable[None]]] = [
            partial(fetch, source, kind)
            for source in sources
            for kind in kinds
            if again or source.known(kind.method).fresh_until_s <= now_s
        ]
        await asyncio.gather(*(each() for each in due))
        return len(due) == len(sources) * len(kinds)


async def _allowing(sources: Sequence[Source], kind: Kind, name: str) -> list[Source]:
    return [each for each in sources if await may_see(each, kind, name)]


async def _contests(other: Source, kind: Kind, name: str) -> bool:
    """Whether a request for this item of one server's could be taken as one for the other's."""
    if kind is not TEMPLATES:
        return _lists(other, name) and await may_see(other, kind, name)
    await asyncio.sleep(0)
    start = _start(name)
    for template in other.known(TEMPLATES.method).names:
        overlaps = start.startswith(_start(template)) or template.startswith(start)
        if overlaps and await may_see(other, TEMPLATES, template):
            return True
    for uri in (*other.known(RESOURCES.method).names, *other.known(_LINKS).names):
        if uri.startswith(start) and await may_see(other, RESOURCES, uri):
            return True
    return False


def _first_claim(
    sources: Sequence[Source], name: str, *claims: Callable[[Source, str], bool]
) -> list[Source]:
    """The servers that make the strongest claim that any of them makes."""
    for claim in claims:
        if found := [each for each in sources if claim(each, name)]:
            return found
    return []


def _lists(source: Source, name: str) -> bool:
    if source.tool.serves == "prompts":
        return name in source.known(PROMPTS.method).names
    return any(name in source.known(k).names for k in (RESOURCES.method, TEMPLATES.method, _LINKS))


def _templates_starting(source: Source, uri: str) -> list[str]:
    names = source.known(TEMPLATES.method).names if source.tool.serves == "resources" else ()
    return [each for each in names if uri.startswith(_start(each))]


def _has_template(source: Source, uri: str) -> bool:
    templates = filter(None, map(offered.parsed, _templates_starting(source, uri)))
    return any(each.match(uri) is not None for each in templates)


def _has_template_start(source: Source, uri: str) -> bool:
    """Many servers let `{path}` stand for several segments, which the standard does not."""
    return bool(_templates_starting(source, uri))


def _has_scheme(source: Source, uri: str) -> bool:
    scheme = uri.partition(":")[0] + ":"
    names = (name for kind in KINDS["resources"] for name in source.known(kind.method).names)
    return any(each.startswith(scheme) for each in names)


def _start(template: str) -> str:
    return template.partition("{")[0]
