"""`effectgate serve`."""

import typer

from effectgate.cli.options import DEFAULT_CONFIG, ConfigFile


def serve(config: ConfigFile = DEFAULT_CONFIG) -> None:
    """Run the gateway."""
    from effectgate import serving

    raise typer.Exit(serving.serve(config))
