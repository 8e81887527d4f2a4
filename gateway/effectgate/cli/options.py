"""The options that many commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from effectgate.durations import parse_duration_ms

DEFAULT_CONFIG = Path("effectgate.yaml")


def option(metavar: str, help: str, *names: str, **settings: Any) -> Any:
    """An option that takes a value. By default it is named after its parameter."""
    return typer.Option(*names, metavar=metavar, help=help, **settings)


def flag(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


def argument(help: str, metavar: str | None = None) -> Any:
    return typer.Argument(metavar=metavar, help=help)


def duration(name: str, help: str, unit_ms: int | None = None) -> Any:
    """An option that is given as a duration, and is read in milliseconds or another unit."""

    def parse(text: str) -> float:
        try:
            duration_ms = parse_duration_ms(text)
        except ValueError as error:
            raise typer.BadParameter(str(error)) from None
        return duration_ms / unit_ms if unit_ms else duration_ms

    return option("DURATION", help, name, parser=parse)


_WAIT = "Wait this long, even for a person. Default: 25s, or until a person is needed."

ConfigFile = Annotated[Path, option("FILE", "The configuration.", "--config")]
AsJson = Annotated[bool, flag("--json", "Print JSON.")]
OperationId = Annotated[str, argument("The operation.", "ID")]
WaitSeconds = Annotated[float | None, duration("--wait", _WAIT, unit_ms=1000)]
