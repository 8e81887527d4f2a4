"""Makes a draft for the MCP server that a command line starts, for `init --mcp`."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from effectgate.config.expressions.templates import literal
from effectgate.config.source.credentials import named_credentials
from effectgate.scaffold.destination import Destination
from effectgate.scaffold.draft import CannotGenerate, Draft, slug, unused
from effectgate.scaffold.listing import list_and_place, same_target
from effectgate.scaffold.mcp_tools import servers_draft
from effectgate.scaffold.server import Server
from effectgate_adapters.kinds.mcp.settings import McpSettings

_SERVER_NAME = re.compile(r"(?:^|/)(?:mcp[-_])?server[-_](\w+)|(\w+)[-_]mcp\b|\bmcp[-_](\w+)")


def mcp_draft(
    command: Sequence[str],
    passed: Sequence[str],
    destination: Destination,
    allowed: Sequence[str] = (),
) -> tuple[Draft, Path]:
    """The draft, and where it is safe to save it. Raises `CannotGenerate`.

    `passed` names the variables that the server needs, and `allowed` what it may ask of a client.
    """
    given = inherited(passed)
    server = Server(
        name=unused(_name(command), destination.names, "-"),
        written={
            "command": [literal(word) for word in command],
            "env": {variable: f"${{env.{variable}}}" for variable in given},
        },
        settings=McpSettings(command=tuple(command), env=given),
        secrets=frozenset(named_credentials(given)),
    ).allowing(allowed)
    if target := same_target(server, destination):
        raise CannotGenerate(f"{destination.path} already has this server, as `{target}`")
    place, listings = list_and_place([server], destination, server.name)
    if isinstance(listed := listings[server.name], str):
        raise CannotGenerate(f"the server {listed}")
    draft = servers_draft(server.name, [(server, listed)], place)
    if not draft.granted:
        raise CannotGenerate("; ".join(draft.left_out))
    notes = list(draft.notes)
    if place.command_start(server):
        notes.append(
            f"The server runs in {place.working_folder}. The gateway's files are kept apart from "
            "it, so that an agent cannot read or rewrite them."
        )
    return replace(draft, variables=tuple(passed), notes=tuple(notes)), place.config


def inherited(passed: Sequence[str]) -> dict[str, str]:
    """What a server gets of the gateway's environment. Raises `CannotGenerate`."""
    for variable in passed:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", variable):
            raise CannotGenerate("--env takes only the name of a variable, and never its value")
        if variable not in os.environ:
            raise CannotGenerate(f"--env {variable}: the variable is not set")
    # Without HOME, git has no author, and npx and uvx lose their settings.
    return {each: os.environ[each] for each in ("HOME", *passed) if each in os.environ}


def _name(command: Sequence[str]) -> str:
    for word in command:
        if found := _SERVER_NAME.search(Path(word).name):
            return slug(found[found.lastindex or 0], "server")
    return "server"
