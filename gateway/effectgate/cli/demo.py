"""`effectgate demo`."""

import typer


def demo() -> None:
    """Watch a real gateway guard a small payments service."""
    from effectgate.demo import run

    raise typer.Exit(run())
