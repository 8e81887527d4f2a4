"""The options that many commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from effectgate.durations import parse_duration_ms

DEFAULT_CONFIG = Path("effectgate.yaml")


def option(metavar: str, help: str, **settings: Any) -> Any:
    """An option that takes a value, and is named after its parameter."""
    return typer.Option(metavar=metavar, help=help, **settings)


ConfigFile = Annotated[Path, typer.Option("--config", metavar="FILE", help="The configuration.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
OperationId = Annotated[str, typer.Argument(metavar="ID", help="The operation.")]


def milliseconds(text: str) -> int:
    try:
        return parse_duration_ms(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def _seconds(text: str) -> float:
    return milliseconds(text) / 1000


WaitSeconds = Annotated[
    float | None,
    typer.Option(
        "--wait",
        metavar="DURATION",
        parser=_seconds,
        help="Wait this long, even for a person. Default: 25s, or until a person is needed.",
    ),
]
