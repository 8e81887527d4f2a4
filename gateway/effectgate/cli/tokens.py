"""`effectgate token`."""

import typer

from effectgate.cli.options import AsJson
from effectgate.cli.terminal import columns, show

app = typer.Typer(help="Make tokens for callers.", no_args_is_help=True)


@app.command()
def new(as_json: AsJson = False) -> None:
    """Print a random token for a caller, and the hash to list under `principals`."""
    from effectgate.identity.tokens import new_token

    made = dict(zip(("token", "token_sha256"), new_token(), strict=True))
    show(made, columns((f"{name}:", value) for name, value in made.items()), as_json)
