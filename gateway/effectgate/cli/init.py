"""The `init` command. It exits 1 if what the configuration is made from cannot be used."""

import shlex
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from effectgate.cli import finding
from effectgate.cli.options import DEFAULT_CONFIG, AsJson, ConfigFile, argument, flag, option
from effectgate.cli.refusing import refusing
from effectgate.cli.terminal import columns, indented, show
from effectgate.plurals import counted

if TYPE_CHECKING:
    from effectgate.scaffold.generating import Generated
    from effectgate.scaffold.summary import Summary

_MOST_NAMES = 10
_SELECTED = "servers of --from, operations of --openapi or tools of --pack"


def init(
    context: typer.Context,
    command: Annotated[
        list[str] | None, argument("Starts the MCP server.", "[-- COMMAND...]")
    ] = None,
    client: Annotated[
        Path | None, option("FILE", "Offer the servers in an MCP client's settings.", "--from")
    ] = None,
    mcp: Annotated[bool, flag("--mcp", "Offer what an MCP server has.")] = False,
    env: Annotated[list[str] | None, option("NAME", "A variable the MCP server needs.")] = None,
    allow: Annotated[
        list[str] | None, option("WHAT", "Let MCP servers ask clients for sampling or roots.")
    ] = None,
    openapi: Annotated[Path | None, option("FILE", "Offer an API's operations.")] = None,
    pack: Annotated[str | None, option("NAME", "Offer a pack's tools. It needs --url.")] = None,
    url: Annotated[str | None, option("URL", "The root of the pack's server.", "--url")] = None,
    include: Annotated[list[str] | None, option("PATTERN", f"Only these {_SELECTED}.")] = None,
    exclude: Annotated[list[str] | None, option("PATTERN", "Leave these out.")] = None,
    add: Annotated[bool, flag("--add", "Add to an existing configuration.")] = False,
    config: ConfigFile = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Write a configuration: a small example, or one for MCP servers, an API or a pack."""
    sources = {"--from": client, "--mcp": mcp, "--openapi": openapi, "--pack": pack}
    given = [name for name, value in sources.items() if value]
    if len(given) > 1:
        raise typer.BadParameter(f"give {given[0]} or {given[1]}, not both; then use --add")
    if openapi and openapi.parts[:1] in (("http:",), ("https:",)):
        raise typer.BadParameter(
            "--openapi takes a file; download the document first: curl -o openapi.json URL"
        )
    if mcp != bool(command) or (env and not (mcp or client)):
        raise typer.BadParameter("for an MCP server, write: init --mcp [--env NAME] -- COMMAND...")
    allowed = allow or []
    if not {*allowed} <= {"sampling", "roots"}:
        raise typer.BadParameter(
            "--allow takes sampling or roots, and may be repeated; elicitation is on by default"
        )
    if allowed and not (mcp or client):
        raise typer.BadParameter("--allow is for MCP servers, so it needs --mcp or --from")
    if bool(pack) != bool(url):
        raise typer.BadParameter("for a pack, write: init --pack NAME --url URL")
    if (include or exclude) and given in ([], ["--mcp"]):
        raise typer.BadParameter(f"--include and --exclude choose among the {_SELECTED}")
    if add and not given:
        raise typer.BadParameter(f"--add needs one of {', '.join(sources)}")

    from effectgate.config.source.lock_file import lock_path
    from effectgate.scaffold import adding, from_client, from_mcp, from_openapi, from_pack
    from effectgate.scaffold.destination import Destination, refuse_to_replace
    from effectgate.scaffold.draft import CannotGenerate, starter
    from effectgate.scaffold.generating import generate
    from effectgate.scaffold.placing import placed_from_here

    is_chosen = finding.is_chosen(context)
    patterns = include or (), exclude or ()
    with refusing(as_json, CannotGenerate):
        if add:
            config = config if is_chosen else placed_from_here(config)
        elif not (command or client):
            refuse_to_replace(config, *[lock_path(config)] * bool(pack))
        to = Destination.within(config) if add else Destination(config, is_chosen)
        if command:
            draft, config = from_mcp.mcp_draft(command, env or (), to, allowed)
        elif client:
            draft, config = from_client.client_draft(client, env or (), to, *patterns, allowed)
        elif openapi:
            draft = from_openapi.openapi_draft(openapi, *patterns, to.names)
        else:
            draft = from_pack.pack_draft(pack, url, to, *patterns) if pack and url else starter()
        made = adding.add(draft, to, to.existing) if to.existing else generate(draft, config)
    show(asdict(made), _report(made, config, was_added=add), as_json)


def _report(made: "Generated", config: Path, *, was_added: bool) -> Iterator[str]:
    where = "" if config == DEFAULT_CONFIG else f" --config {shlex.quote(str(config))}"
    files, tools = " and ".join(made.files[:2]), counted(len(made.tools), "tool")
    yield f"Added {tools}, in {files}." if was_added else f"Wrote {files}, with {tools}."
    yield from made.notes
    yield from (f"Left out {each}" for each in made.left_out)
    if held := made.needs_approval:
        more = f", and {len(held) - _MOST_NAMES} more" if len(held) > _MOST_NAMES else ""
        yield f"Calls of these tools wait for approval: {', '.join(held[:_MOST_NAMES])}{more}"
    yield f"{made.to_review} choices are marked REVIEW. See their effect: effectgate check{where}"
    if made.variables:
        yield f"The gateway needs these variables: {', '.join(made.variables)}"
    if was_added:
        restart = " Restart it if it lacks a variable." if made.variables else ""
        yield f"A running gateway reloads the file. Clients must list its tools again.{restart}"
    else:
        yield from _connecting(made, where)
    yield from ("", *_table(made.summary))


def _connecting(made: "Generated", where: str) -> Iterator[str]:
    yield from ("", "Keep these tokens. The file has only their hashes.")
    yield from (f"  {subject:9} {token}" for subject, token in made.tokens.items())
    yield from ("", "For an MCP client that starts the gateway itself:")
    yield from made.client_text.split("\n")
    yield from (
        "",
        f"To keep credentials from the agent, run the gateway apart: effectgate serve{where}",
    )
    yield f"Then add EFFECTGATE_URL={made.url} to that `env`, or point the client at {made.url}/mcp"
    yield "with the header `Authorization: Bearer` and the agent's token."


def _table(summary: "Summary") -> Iterator[str]:
    mutations, reads = counted(summary.mutations, "mutation"), counted(summary.reads, "read")
    yield f"The gateway has {reads} and {mutations}. Of the mutations:"
    rows = [
        ("verified", summary.verified, "a probe reads the effect back"),
        (
            "recoverable",
            summary.recoverable,
            "a lost reply leads to a lookup or a resend",
        ),
        ("neither", summary.neither, "the answer is believed, and a lost reply needs an operator"),
    ]
    width = len(str(summary.mutations))
    yield from indented(columns((word, f"{number:{width}}", gloss) for word, number, gloss in rows))
