"""Finds the configuration that `init` put outside the current folder."""

import shlex
from pathlib import Path

import typer

from effectgate.cli.terminal import say


def is_chosen(context: typer.Context) -> bool:
    """Whether `--config` was given."""
    source = context.get_parameter_source("config")
    return source is not None and source.name != "DEFAULT"


def found_config(context: typer.Context, config: Path, *, starts_servers: bool = False) -> Path:
    """The file to use. Raises `ConfigError` if there are several that could be meant.

    `init` goes elsewhere when an agent can write to this folder. A file that has appeared here
    since may be the agent's, so the programs that it names are started only if it is asked for.
    """
    from effectgate.config import ConfigError, Problem
    from effectgate.scaffold.placing import placed_elsewhere

    if is_chosen(context) or not (placed := placed_elsewhere(config)):
        return config
    is_here = config.exists()
    options = " or ".join(f"--config {shlex.quote(str(each))}" for each in placed)
    if is_here and not starts_servers:
        say(
            [f"Using {config}. For what `init` wrote outside this folder, give {options}"], err=True
        )
        return config
    if is_here or len(placed) > 1:
        own = f", or --config {config} for the file here" if is_here else ""
        cause = f"this folder has several configurations; give {options}{own}"
        raise ConfigError([Problem(config, 1, cause)])
    say([f"Using {placed[0]}, which `init` wrote for this folder."], err=True)
    return placed[0]
