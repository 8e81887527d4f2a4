"""The commands that set a gateway up, and those that run one.

`init`, `check` and `lock` exit 1 if the configuration, or what it is made from, cannot be used.
"""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from effectgate.cli.options import DEFAULT_CONFIG, AsJson, ConfigFile, argument, flag, option
from effectgate.cli.remote import MISUSED, fail
from effectgate.cli.terminal import columns, say, show
from effectgate.plurals import counted

if TYPE_CHECKING:
    from effectgate.config import Config
    from effectgate.config.checks.guarantees import Guarantee
    from effectgate.scaffold.generating import Generated

tokens = typer.Typer(help="Make tokens for callers.", no_args_is_help=True)


def init(
    context: typer.Context,
    command: Annotated[
        list[str] | None, argument("Starts the MCP server.", "[-- COMMAND...]")
    ] = None,
    mcp: Annotated[bool, flag("--mcp", "Offer an MCP server's tools.")] = False,
    env: Annotated[list[str] | None, option("NAME", "A variable the MCP server needs.")] = None,
    openapi: Annotated[Path | None, option("FILE", "Offer an API's operations.")] = None,
    config: ConfigFile = DEFAULT_CONFIG,
    as_json: AsJson = False,
) -> None:
    """Write a first configuration: a small example, or one for an MCP server or an API."""
    if mcp and openapi:
        raise typer.BadParameter("give --mcp or --openapi, not both")
    if openapi and openapi.parts[:1] in (("http:",), ("https:",)):
        raise typer.BadParameter(
            "--openapi takes a file; download the document first: curl -o openapi.json URL"
        )
    if mcp != bool(command) or (env and not mcp):
        raise typer.BadParameter("for an MCP server, write: init --mcp [--env NAME] -- COMMAND...")

    from effectgate.scaffold.draft import CannotGenerate, starter
    from effectgate.scaffold.from_mcp import mcp_draft
    from effectgate.scaffold.from_openapi import openapi_draft
    from effectgate.scaffold.generating import generate, refuse_to_replace

    with _refusing(as_json, CannotGenerate):
        if command:
            source = context.get_parameter_source("config")
            is_chosen = source is not None and source.name != "DEFAULT"
            draft, config = mcp_draft(command, env or [], config, is_chosen)
        else:
            refuse_to_replace(config)
            draft = openapi_draft(openapi) if openapi else starter()
        made = generate(draft, config)
    show(asdict(made), _next_steps(made, config), as_json)


def check(
    config: ConfigFile = DEFAULT_CONFIG,
    secrets: Annotated[
        bool, typer.Option(help="Whether variables and credential files must be there.")
    ] = True,
    as_json: AsJson = False,
) -> None:
    """Check the configuration and its policy, and list each tool's guarantees."""
    import asyncio

    from effectgate.config import load_config
    from effectgate.config.checks.guarantees import guarantees
    from effectgate_policies import InvalidPolicy

    with _refusing(as_json, InvalidPolicy):
        loaded = load_config(config, need_secrets=secrets)
        slips = asyncio.run(_open_parts(loaded, with_targets=secrets))
    tools, warnings = guarantees(loaded), [*map(str, loaded.warnings), *slips]
    lines = [line for tool in tools for line in _guarantee_lines(tool)]
    lines += [f"warning: {each}" for each in warnings]
    lines.append(f"{config} is valid: {counted(len(tools), 'tool')}.")
    show({"ok": True, "warnings": warnings, "tools": list(map(asdict, tools))}, lines, as_json)


def lock(config: ConfigFile = DEFAULT_CONFIG, as_json: AsJson = False) -> None:
    """Pin the tools of the MCP servers in tools_from, as they are now, in effectgate.lock."""
    from effectgate.config import ConfigError, load_config
    from effectgate.config.source.lock_file import lock_path
    from effectgate.scaffold.locking import lock_tools

    with _refusing(as_json):
        changes = lock_tools(config)
    problems, warnings = [], []
    try:
        warnings = [str(each) for each in load_config(config, need_secrets=False).warnings]
    except ConfigError as error:
        problems = [str(each) for each in error.problems]
    lines = [
        f"{each.change:8} {each.target}: {each.tool}"
        + (f" ({', '.join(each.parts)})" if each.parts else "")
        for each in changes
    ]
    lines += [f"warning: {each}" for each in warnings]
    advice = "Agents read what it holds, so review it." if changes else "Nothing has changed."
    lines.append(f"{lock_path(config)} is up to date. {advice}")
    data = {"ok": not problems, "changes": list(map(asdict, changes)), "problems": problems}
    show({**data, "warnings": warnings}, lines, as_json)
    if problems:
        if not as_json:
            say(["With it, the configuration does not load:", *problems], err=True)
        raise typer.Exit(1)


@tokens.command()
def new(as_json: AsJson = False) -> None:
    """Print a random token for a caller, and the hash to list under `principals`."""
    from effectgate.identity.tokens import new_token

    made = dict(zip(("token", "token_sha256"), new_token(), strict=True))
    show(made, columns((f"{name}:", value) for name, value in made.items()), as_json)


def demo() -> None:
    """Watch a real gateway guard a small payments service."""
    from effectgate.demo import run

    raise typer.Exit(run())


def serve(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Run the gateway."""
    from effectgate.serving import process

    raise typer.Exit(process.serve(config))


def mcp(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Serve MCP on stdio. Relay to EFFECTGATE_URL if that is set, or else run a gateway."""
    # Standard output belongs to the protocol, so everything else goes to standard error.
    import asyncio

    from effectgate.client.connection import Connection
    from effectgate.mcp.pipes import Pipes

    # Set but empty is a mistake in the client's settings, and must not start a second gateway.
    is_remote = "EFFECTGATE_URL" in os.environ
    try:
        connection = Connection(None if is_remote else "http://localhost", None, None)
        connection.client_options()
    except ValueError as error:
        fail(error, MISUSED)
    if is_remote:
        from effectgate.mcp.relay import relay

        asyncio.run(relay(connection, Pipes()))
    else:
        from effectgate.serving.mcp_child import serve_embedded

        raise typer.Exit(serve_embedded(config, connection, Pipes()))


async def _open_parts(config: "Config", *, with_targets: bool) -> list[str]:
    """As `serve` would, but nothing is connected to. Gives the warnings about the policy."""
    from effectgate.config import ConfigError, Problem
    from effectgate.config.checks.policy_arguments import unknown_arguments
    from effectgate_adapters import InvalidTarget
    from effectgate_policies import open_policy

    for target in config.targets.values() if with_targets else ():
        limit = config.input_limits.reply_bytes
        try:
            adapter = target.kind.open(target.settings, folder=config.folder, max_reply_bytes=limit)
        except InvalidTarget as error:
            cause = f"targets.{target.name}: {error}"
            raise ConfigError([Problem(config.path, target.line, cause)]) from None
        await adapter.close()
    warnings: list[str] = []
    for source in (config.policy, config.shadow):
        if source is not None and (with_targets or source.server is None):
            policy = await open_policy(source, config.grants)
            await policy.close()
            warnings += unknown_arguments(policy.arguments_read, config.tools.values())
    return warnings


def _guarantee_lines(tool: "Guarantee") -> Iterator[str]:
    kind = "hinted read" if tool.hinted_read else tool.kind
    yield f"{tool.tool} ({kind}, service {tool.service})"
    if tool.kind == "read":
        return
    for step in tool.steps:
        which = f"{step.name}: " if len(tool.steps) > 1 else ""
        yield f"  lost reply    {which}{step.after_lost_reply}"
        if step.retry_when:
            proof = f"taken as proof of no effect, and retried, when {step.retry_when}"
            yield f"  error         {which}{proof}"
        for condition in step.rejected_when:
            yield f"  error         {which}taken as proof of no effect when {condition}"
        label = "other error" if step.rejected_when or step.retry_when else "error"
        yield f"  {label:14}{which}{step.after_error}"
    yield f"  same call     {tool.same_call_again}"
    yield f"  verification  {tool.verification}"
    limits = {"outage": tool.in_an_outage, "pace": tool.pace, "halt": tool.halt_after}
    yield from (f"  {label:14}{words}" for label, words in limits.items() if words)


def _next_steps(made: "Generated", config: Path) -> Iterator[str]:
    import shlex

    where = "" if config == DEFAULT_CONFIG else f" --config {shlex.quote(str(config))}"
    yield f"Wrote {' and '.join(made.files)}, with {counted(len(made.tools), 'tool')}."
    yield from made.notes
    yield from (f"Left out {each}" for each in made.left_out)
    yield f"{made.to_review} choices are marked REVIEW. See their effect: effectgate check{where}"
    if made.variables:
        yield f"The gateway needs these variables: {', '.join(made.variables)}"
    yield from ("", "Keep these tokens. The file has only their hashes.")
    yield from (f"  {subject:9} {token}" for subject, token in made.tokens.items())
    yield from ("", "For an MCP client that starts the gateway itself:")
    yield from json.dumps(made.client, indent=2).split("\n")
    yield from (
        "",
        f"To keep credentials from the agent, run the gateway apart: effectgate serve{where}",
    )
    yield f"Then add EFFECTGATE_URL={made.url} to that `env`, or point the client at {made.url}/mcp"
    yield "with the header `Authorization: Bearer` and the agent's token."


@contextmanager
def _refusing(as_json: bool, *expected: type[Exception]) -> Iterator[None]:
    from effectgate.config import ConfigError

    try:
        yield
    except ConfigError as error:
        problems = [str(each) for each in error.problems]
    except OSError as error:
        problems = [f"{error.filename or 'cannot write'}: {error.strerror}"]
    except expected as error:
        problems = str(error).split("\n")
    else:
        return
    show({"ok": False, "problems": problems}, problems, as_json, err=True)
    raise typer.Exit(1)
