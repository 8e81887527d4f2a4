"""The options that many commands share."""

from pathlib import Path
from typing import Annotated

import typer

DEFAULT_CONFIG = Path("effectgate.yaml")

ConfigFile = Annotated[Path, typer.Option("--config", metavar="FILE", help="The configuration.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
