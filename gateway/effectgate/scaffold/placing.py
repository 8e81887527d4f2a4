"""Chooses a place for `init --mcp` to write to, which the server cannot read or rewrite.

The lock and the journal lie beside the configuration, and the keys in the user's state folder.
Two places are tried, in order:

1. The configuration is where it was asked for, and the server runs in its folder.
2. The server runs in the current folder. The configuration is where `--config` says or, without
   that option, in a folder of its own under the user's configuration folder.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from effectgate.config.checks.served_folders import holder, run_in, served_paths
from effectgate.config.source.lock_file import lock_path
from effectgate.runtime.state_folder import state_folder
from effectgate.scaffold.draft import JOURNAL_FILE, CannotGenerate, slug
from effectgate_adapters import Json
from effectgate_journal.errors import CannotOpen


@dataclass(frozen=True, slots=True)
class Place:
    config: Path
    working_folder: Path
    """The server's."""

    def command(self, given: Sequence[str]) -> list[str]:
        """The server's command, as the configuration must give it."""
        is_beside = self.config.parent.resolve() == self.working_folder.resolve()
        return list(given) if is_beside else run_in(self.working_folder, given)

    def fault(
        self, command: Sequence[str], env: Mapping[str, str], tools: Iterable[Json] = ()
    ) -> str | None:
        """What the server could reach from here, and how to avoid it. Raises `CannotGenerate`."""
        served = served_paths(command, self.working_folder, env, tools)
        try:
            keys = state_folder()
        except CannotOpen as error:
            raise CannotGenerate(str(error)) from None
        inside = (each for each in served if each.is_relative_to(keys.resolve()))
        if folder := holder(served, keys) or min(inside, default=None):
            return (
                f"the server works in {folder}, so an agent could reach the gateway's keys in "
                f"{keys}. Run init in a narrower folder and give the server only that, or set "
                "XDG_STATE_HOME and --config to places outside it"
            )
        for file in (self.config, lock_path(self.config), self.config.with_name(JOURNAL_FILE)):
            if folder := holder(served, file):
                return (
                    f"the server works in {folder}, so an agent could read or rewrite {file}. "
                    "Give --config a file outside it, such as "
                    f"--config {folder.with_name(f'{folder.name}-gateway') / self.config.name}"
                )
        return None


def places(config: Path, is_chosen: bool, name: str) -> list[Place]:
    """`is_chosen` says that the user gave `config`, which then stays where it is."""
    here, elsewhere = Path.cwd(), config
    if not is_chosen:
        home = Path(os.environ.get("XDG_CONFIG_HOME", ""))
        home = home if home.is_absolute() else Path(os.environ.get("HOME") or here, ".config")
        digest = sha256(os.fsencode(here)).hexdigest()[:8]
        folder = f"{name}-{slug(here.name, 'root')}-{digest}"
        elsewhere = home / "effectgate" / folder / config.name
    return [Place(config, config.absolute().parent), Place(elsewhere, here)]
