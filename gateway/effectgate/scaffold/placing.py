"""Chooses a place for `init` to write to, which no MCP server of its own can read or rewrite.

The lock and the journal lie beside the configuration, and the keys in the user's state folder.
Two places are tried, in order:

1. The configuration is where it was asked for, and the server runs in its folder.
2. The server runs in the current folder. The configuration is where `--config` says or, without
   that option, in a folder of its own under the user's configuration folder.

A server from a client's settings has a working folder of its own, and runs there in either case.
"""

import glob
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from effectgate.config.checks.served_folders import holder, run_in, served_paths
from effectgate.scaffold.destination import Destination
from effectgate.scaffold.draft import slug
from effectgate.scaffold.saving import private_folder
from effectgate.scaffold.server import Server
from effectgate_adapters import Json


@dataclass(frozen=True, slots=True)
class Place:
    config: Path
    working_folder: Path
    """For a server that has none of its own."""
    destination: Destination

    def folder_of(self, server: Server) -> Path:
        return server.folder or self.working_folder

    def command_start(self, server: Server) -> Sequence[str]:
        """The words that must precede the server's command in the configuration."""
        folder = self.folder_of(server)
        return [] if self.config.parent.resolve() == folder.resolve() else run_in(folder, [])

    def fault(self, server: Server, tools: Iterable[Json] = ()) -> str | None:
        """What the server could reach from here, and how to avoid it. Raises `CannotGenerate`."""
        if not (command := server.settings.command):
            return None
        served = served_paths(command, self.folder_of(server), server.settings.env, tools)
        keys, who = private_folder(), f"the server `{server.name}`"
        inside = (each for each in served if each.is_relative_to(keys.resolve()))
        if folder := holder(served, keys) or min(inside, default=None):
            return (
                f"{who} works in {folder}, so an agent could reach the gateway's keys in "
                f"{keys}. Run init in a narrower folder and give the server only that, or set "
                "XDG_STATE_HOME and --config to places outside it"
            )
        for file in self.destination.files(self.config):
            if folder := holder(served, file):
                apart = folder.with_name(f"{folder.name}-gateway") / self.config.name
                cure = (
                    "Give the server a narrower folder, or move the gateway's files outside it"
                    if self.destination.existing
                    else f"Give --config a file outside it, such as --config {apart}"
                )
                return f"{who} works in {folder}, so an agent could read or rewrite {file}. {cure}"
        return None


def places(destination: Destination, name: str) -> list[Place]:
    config = elsewhere = destination.path
    if not destination.is_chosen:
        elsewhere = _configurations() / f"{name}-{_this_folder()}" / config.name
    return [
        Place(config, config.absolute().parent, destination),
        Place(elsewhere, Path.cwd(), destination),
    ]


def placed_from_here(config: Path) -> Path:
    """`config` or, if it is missing, the one that `init` put elsewhere when run in this folder."""
    found = placed_elsewhere(config)
    return found[0] if len(found) == 1 and not config.exists() else config


def placed_elsewhere(config: Path) -> list[Path]:
    """The files of this name that `init` put elsewhere when it was run in this folder."""
    try:
        return sorted(_configurations().glob(f"*-{_this_folder()}/{glob.escape(config.name)}"))
    except OSError:  # A service's account may have no home that it can read.
        return []


def _configurations() -> Path:
    home = Path(os.environ.get("XDG_CONFIG_HOME", ""))
    home = home if home.is_absolute() else Path(os.environ.get("HOME") or Path.cwd(), ".config")
    return home / "effectgate"


def _this_folder() -> str:
    here = Path.cwd()
    return f"{slug(here.name, 'root')}-{sha256(os.fsencode(here)).hexdigest()[:8]}"
