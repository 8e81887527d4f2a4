"""The commands that run a gateway: `demo`, `serve` and `mcp`."""

import os

import typer

from effectgate.cli.options import DEFAULT_CONFIG, ConfigFile
from effectgate.cli.remote import MISUSED, fail


def demo() -> None:
    """Watch a real gateway guard a small payments service."""
    from effectgate.demo import run

    raise typer.Exit(run())


def serve(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Run the gateway."""
    from effectgate import serving

    raise typer.Exit(serving.serve(config))


def mcp(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Speak MCP on stdio as EFFECTGATE_TOKEN: to EFFECTGATE_URL, or to a gateway run here."""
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
