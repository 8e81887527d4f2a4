"""Makes one draft for all the servers in an MCP client's settings, for `init --from`.

A server that cannot be taken over is left out, with the reason, and the others go ahead. The
client's file is only read.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from effectgate.config.checks.served_folders import served_paths
from effectgate.config.source.lock_file import Definitions
from effectgate.scaffold.asking import Listed
from effectgate.scaffold.client_entries import IS_THE_GATEWAY, own_variables, read_entry
from effectgate.scaffold.client_file import read_client_file
from effectgate.scaffold.client_values import Unusable, Values
from effectgate.scaffold.destination import Destination
from effectgate.scaffold.draft import CannotGenerate, Draft, selected, slug, unused
from effectgate.scaffold.from_mcp import inherited
from effectgate.scaffold.listing import list_and_place, same_target
from effectgate.scaffold.mcp_tools import servers_draft
from effectgate.scaffold.server import Server

_NAME = "effectgate"
_MOST_SERVERS = 200
_GATEWAY_TOOLS = {"effectgate_status", "effectgate_repeat"}


def client_draft(
    path: Path,
    passed: Sequence[str],
    destination: Destination,
    include: Sequence[str] = (),
    exclude: Sequence[str] = (),
    allowed: Sequence[str] = (),
) -> tuple[Draft, Path]:
    """The draft, and where it is safe to save it. Raises `CannotGenerate`, `ConfigError`.

    Every program gets the variables that `passed` names. The patterns select servers by name.
    Every server may ask a client for what `allowed` names.
    """
    file, given = read_client_file(path), inherited(passed)
    taken = destination.variables
    servers: dict[str, Server] = {}
    values: dict[str, Values] = {}
    left_out: dict[str, str] = {}
    chosen = selected(list(file.entries), include, exclude, "server")
    if len(chosen) > _MOST_SERVERS:
        raise CannotGenerate(f"there are over {_MOST_SERVERS} servers; choose some with --include")
    for title in chosen:
        name = unused(slug(title, "server"), {*destination.names, *values}, "-")
        own = Values(file, name, taken, own_variables(file.entries[title]))
        try:
            if title in file.disabled:
                raise Unusable("it is disabled")
            server = read_entry(name, file.entries[title], own, given).allowing(allowed)
            if target := same_target(server, destination) or _namesake(title, destination):
                raise Unusable(f"the configuration already has it, as `{target}`")
        except Unusable as error:
            left_out[title] = str(error)
        else:
            servers[title], values[name] = server, own
    place, listings = list_and_place(list(servers.values()), destination, _NAME)
    started: list[tuple[Server, Listed]] = []
    for title, server in servers.items():
        if isinstance(listing := listings[server.name], str):
            left_out[title] = f"it {listing}"
        elif listing.tools.keys() >= _GATEWAY_TOOLS:
            left_out[title] = IS_THE_GATEWAY
        elif place.command_start(server) and (odd := _dropped_by_a_shell(server)):
            left_out[title] = f"a shell would start it in its folder, and would drop `{odd[0]}`"
        else:
            started.append((server, listing))
    draft = servers_draft(_NAME, started, place)
    reasons = (
        *(f"the server `{key[:80]}`: {why}" for key, why in left_out.items()),
        *draft.left_out,
    )
    if not draft.granted:
        raise CannotGenerate("\n".join((f"{path} has no server that can be used", *reasons)))
    titles = [title for title, server in servers.items() if server.name in draft.services]
    notes = [f"In {path}, remove the servers that the gateway now runs: {', '.join(titles)}."]
    if any(server.settings.command and server.folder == file.workspace for server, _ in started):
        notes.append(f"Servers run in {file.workspace}, and relative paths start there.")
    notes += [
        f"The command of `{server.name}` names no folder. If the client told it where to work, "
        "add that folder to its `command`: a client's roots are passed on only with --allow roots."
        for server, listing in started
        if server.name in draft.services
        and not server.settings.roots
        and _names_no_folder(server, listing.tools)
    ]
    if place.config != destination.path:
        notes.append(
            "The gateway's files are kept apart from the folders that the servers work in."
        )
    draft = replace(
        _with_variables(draft, [values[name] for name in draft.services], passed, destination),
        left_out=reasons,
        notes=(*notes, *file.notes, *draft.notes),
        client_section=file.section,
    )
    return draft, place.config


def _names_no_folder(server: Server, listing: Definitions) -> bool:
    """Whether only its tools show that it works on files."""
    if not (server.settings.command and server.folder):
        return False
    given = server.settings.command, server.folder, server.settings.env
    return served_paths(*given, listing.values()) != served_paths(*given)


def _dropped_by_a_shell(server: Server) -> list[str]:
    return [name for name in server.settings.env if not (name.isascii() and name.isidentifier())]


def _namesake(title: str, destination: Destination) -> str | None:
    """The owner may have edited a server since it was added. A copy would escape its grants."""
    target = destination.existing and destination.existing.targets.get(slug(title, "server"))
    return target.name if target and target.adapter == "mcp" else None


def _with_variables(
    draft: Draft, used: list[Values], passed: Sequence[str], destination: Destination
) -> Draft:
    saved = {name: text for each in used for name, text in each.saved.items()}
    # What the existing file masks must stay masked.
    private = {name for each in used for name in each.private} | destination.variables | {*passed}
    return replace(
        draft,
        saved=saved,
        variables=tuple(sorted({*passed, *(name for each in used for name in each.needed)})),
        not_secret=tuple(sorted({name for each in used for name in each.public} - private)),
        forwarded={name: text for each in used for name, text in each.forwarded.items()},
    )
