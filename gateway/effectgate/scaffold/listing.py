"""Starts MCP servers to learn their tools, and finds a place that is safe from all of them."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeAlias

from effectgate.config.checks.served_folders import run_in
from effectgate.config.source.credentials import masked
from effectgate.config.source.lock_file import lock_path
from effectgate.scaffold.asking import Listed, ask_server
from effectgate.scaffold.destination import Destination, refuse_to_replace
from effectgate.scaffold.draft import CannotGenerate
from effectgate.scaffold.placing import Place, places
from effectgate.scaffold.server import Server
from effectgate_adapters import ToolsUnavailable, adapter_kind
from effectgate_adapters.kinds.mcp.settings import McpSettings

Listing: TypeAlias = Listed | str
"""What a server offers, or why it did not say."""

AT_ONCE = 4


def list_and_place(
    servers: Sequence[Server], destination: Destination, name: str
) -> tuple[Place, dict[str, Listing]]:
    """The first safe place, judged by the commands and then by the tools that the servers list.

    Raises `CannotGenerate`.
    """
    listed: dict[tuple[str, Path], Listing] = {}
    fault = None
    for place in places(destination, name):
        if fault := next(filter(None, map(place.fault, servers)), None):
            continue
        if destination.existing is None:
            refuse_to_replace(place.config, lock_path(place.config))
        keys = [(server.name, place.folder_of(server)) for server in servers]
        new = {key: server for key, server in zip(keys, servers, strict=True) if key not in listed}
        with ThreadPoolExecutor(AT_ONCE) as pool:
            found = pool.map(_listing, new.values(), [folder for _, folder in new])
            listed.update(zip(new, found, strict=True))
        listings = {key[0]: listed[key] for key in keys}
        if not (fault := next(_faults(place, servers, listings), None)):
            return place, listings
    raise CannotGenerate(fault)


def same_target(server: Server, destination: Destination) -> str | None:
    """The target under which an existing configuration already has this server."""
    if (config := destination.existing) is None:
        return None
    new = server.settings
    commands = [tuple(run_in(server.folder or Path.cwd(), new.command))]
    if server.folder is None or server.folder.resolve() == config.folder.resolve():
        commands.append(new.command)
    for name, target in config.targets.items():
        if isinstance(old := target.settings, McpSettings):
            is_same = old.url == new.url if new.url else old.command in commands
            if is_same and (old.env, old.headers) == (new.env, new.headers):
                return name
    return None


def _faults(place: Place, servers: Sequence[Server], listings: dict[str, Listing]) -> Iterator[str]:
    for server in servers:
        listed = listings[server.name]
        if not isinstance(listed, str) and (fault := place.fault(server, listed.tools.values())):
            yield fault


def _listing(server: Server, folder: Path) -> Listing:
    if server.folder is None:
        folder.mkdir(parents=True, exist_ok=True)
    try:
        return ask_server(adapter_kind("mcp"), server.settings, folder)
    except ToolsUnavailable as error:
        cause = f"did not list its tools: {masked(str(error), server.secrets)}"
    if server.settings.url:
        return cause
    own = ", its own `env`" if server.folder else ""
    return f"{cause}. It runs in {folder} and sees only PATH, HOME{own} and what --env names"
