"""Sorts what one MCP server offers into what `init` takes and what it leaves out, and says so."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from effectgate.config.compile.imports import why_unusable
from effectgate.config.source.credentials import masked
from effectgate.config.source.lock_file import Definitions, PinnedServer
from effectgate.config.source.packs import Pack
from effectgate.runtime.server_pins import pin_of
from effectgate.scaffold.asking import Listed, find_conditions, keys_text
from effectgate.scaffold.imports import Names
from effectgate.scaffold.locking import holding_secrets, read_names, unasked
from effectgate.scaffold.placing import Place
from effectgate.scaffold.server import Server
from effectgate_adapters import ToolsUnavailable, adapter_kind


@dataclass(frozen=True, slots=True)
class Offer:
    server: Server
    listed: Listed
    pinned: Definitions
    pin: PinnedServer
    plain: list[str]
    """The tools that no pack covers."""
    left_out: list[str]
    pack: tuple[str, Pack] | None = None
    packed: list[str] = field(default_factory=list)
    notes: tuple[str, ...] = ()

    @property
    def tools(self) -> list[str]:
        return [*self.packed, *self.plain]

    @property
    def reads(self) -> list[str]:
        return read_names(self.server.name, self.pin.capabilities)

    @property
    def is_empty(self) -> bool:
        return not (self.tools or self.reads)

    def contents(self, names: Names) -> Iterator[str]:
        """Sentences on what agents get besides the tools that every client sees."""
        name = self.server.name
        if kinds := [each for each in ("resources", "prompts") if each in self.pin.capabilities]:
            yield (
                f"Agents can read the {' and '.join(kinds)} of `{name}`, which are granted as "
                f"{' and '.join(self.reads)}."
            )
        if self.pin.instructions:
            yield f"Agents get the instructions of `{name}` as the lock holds them, so review them."
        groups: dict[str, list[str]] = {}
        for tool in self.plain:
            if needs := self.pin.needs.get(tool):
                groups.setdefault(" and ".join(sorted(needs)), []).append(names.of(tool))
        for capabilities, tools in sorted(groups.items()):
            yield f"Only clients with {capabilities} see: {', '.join(tools)}"
        if self.server.settings.roots:
            yield (
                f"`{name}` may work in any folder that a client names as a root. Keep the "
                "gateway's files out of those folders."
            )


def offer_of(server: Server, listed: Listed) -> Offer:
    secrets = server.secrets | listed.secrets
    pin, fault = pin_of(listed.description, secrets)
    unsafe = holding_secrets(listed.tools, secrets)
    pinned = {tool: each for tool, each in listed.tools.items() if tool not in unsafe}
    left_out = [*([f"the instructions of `{server.name}`: {fault}"] if fault else [])]
    left_out += unsafe.values()
    plain = []
    for tool, definition in pinned.items():
        if fault := why_unusable(tool, definition):
            left_out.append(f"{tool[:80]}: {fault}")
        elif tool in read_names(server.name, pin.capabilities):
            left_out.append(f"{tool}: the gateway uses its name for resources or prompts")
        elif not server.offers(tool):
            left_out.append(f"{tool}: the client's settings switch it off")
        else:
            plain.append(tool)
    return Offer(server, listed, pinned, pin, plain, left_out)


def with_conditions(offer: Offer, place: Place) -> Offer:
    """Asks a server with no pack again, to find the tools that only some clients get."""
    if offer.pack:
        return offer
    server, secrets = offer.server, offer.server.secrets | offer.listed.secrets
    folder = place.folder_of(server)
    try:
        found = find_conditions(adapter_kind("mcp"), server.settings, folder, offer.listed)
    except ToolsUnavailable as error:
        why = unasked(server.name, masked(str(error), secrets))
        return replace(offer, left_out=[*offer.left_out, why])
    wanted = {tool: keys for tool, keys in found.missing.items() if server.offers(tool)}
    left_out = list(offer.left_out)
    for why, keys in replace(found, missing=wanted).advice():
        by_hand = (
            f"set {keys_text(keys)} under `targets.{server.name}.mcp` and run `effectgate lock`"
        )
        options = " ".join(f"--allow {key}" for key in keys)
        if not all(keys.values()):
            cure = f"To change that, {by_hand}"
        elif offer.is_empty:
            cure = f"Give init {options}"
        else:
            cure = f"To allow that, {by_hand}, or start over with `init {options}`"
        left_out.append(f"{masked(why, secrets)}. {cure}")
    needs = {tool: each for tool, each in found.needs.items() if tool in offer.pinned}
    return replace(offer, pin=replace(offer.pin, needs=needs), left_out=left_out)
