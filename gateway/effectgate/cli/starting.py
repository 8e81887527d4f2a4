"""The commands that set a gateway up, and those that run one.

`check` exits 1 if the configuration, or what it is made from, cannot be used.
"""

import os
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from effectgate.cli.finding import found_config
from effectgate.cli.guarantee_text import guarantee_lines
from effectgate.cli.options import DEFAULT_CONFIG, AsJson, ConfigFile
from effectgate.cli.refusing import refusing
from effectgate.cli.remote import MISUSED, fail
from effectgate.cli.terminal import columns, show
from effectgate.plurals import counted

if TYPE_CHECKING:
    from effectgate.config import Config

tokens = typer.Typer(help="Make tokens for callers.", no_args_is_help=True)


def check(
    context: typer.Context,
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
    from effectgate.config.checks.idle_grants import fewest_approvals
    from effectgate_policies import InvalidPolicy

    with refusing(as_json, InvalidPolicy):
        config = found_config(context, config)
        loaded = load_config(config, need_secrets=secrets)
        slips = asyncio.run(_open_parts(loaded, with_targets=secrets))
    tools, warnings = guarantees(loaded), [*map(str, loaded.warnings), *slips]
    lines = [line for tool in tools for line in guarantee_lines(tool)]
    approvals = fewest_approvals(loaded.grants, loaded.tools)
    if ungranted := [name for name in loaded.tools if name not in approvals]:
        lines.append(f"No grant names: {', '.join(ungranted)}")
    if approved := [name for name in loaded.tools if approvals.get(name)]:
        lines.append(f"Every grant asks for approval of: {', '.join(approved)}")
    lines += [f"warning: {each}" for each in warnings]
    lines.append(f"{config} is valid: {counted(len(tools), 'tool')}.")
    show({"ok": True, "warnings": warnings, "tools": list(map(asdict, tools))}, lines, as_json)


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
    """Serve MCP on stdio. Relay to EFFECTGATE_URL if that is set, or else to a local gateway."""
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
        from effectgate.serving.mcp_child import relay_to_shared_gateway

        raise typer.Exit(asyncio.run(relay_to_shared_gateway(config, connection, Pipes())))


async def _open_parts(config: "Config", *, with_targets: bool) -> list[str]:
    """As `serve` would, but nothing is connected to. Gives the warnings about the policy."""
    from effectgate.config import ConfigError, Problem
    from effectgate.config.checks.policy_arguments import unknown_arguments
    from effectgate.config.checks.policy_pre_reads import require_known_pre_reads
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
    for source, grants in (config.policy, config.grants), (config.shadow, config.shadow_grants):
        if source is not None and (with_targets or source.server is None):
            policy = await open_policy(source, grants)
            await policy.close()
            require_known_pre_reads(policy.pre_reads_used, config.tools)
            warnings += unknown_arguments(policy.arguments_read, config.tools.values())
    return warnings
