"""The `effectgate` command: every subcommand, in the order and groups that --help shows.

A command imports what it needs when it runs, so that --help and its neighbours start at once.
"""

from typing import Annotated

import typer

from effectgate.cli import (
    calling,
    controls,
    deciding,
    demo,
    drill,
    journal,
    looking,
    mcp,
    policy,
    report,
    reviewing,
    serve,
    starting,
    tokens,
)

STARTING, CALLING, OPERATING = "Starting", "Calling", "Operating"
POLICY, JOURNAL, PROVING = "Policy", "Journal", "Proving"

app = typer.Typer(
    help="A gateway that performs an AI agent's tool calls: authorised now, sent once, verified.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"effectgate {version('effectgate')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


app.command(rich_help_panel=STARTING)(demo.demo)
app.command(rich_help_panel=STARTING)(starting.init)
app.command(rich_help_panel=STARTING)(starting.check)
app.command(rich_help_panel=STARTING)(serve.serve)
app.command(rich_help_panel=STARTING)(mcp.mcp)
app.command(rich_help_panel=STARTING)(starting.lock)
app.add_typer(tokens.app, name="token", rich_help_panel=STARTING)

app.command(rich_help_panel=CALLING)(calling.call)

app.command(rich_help_panel=OPERATING)(looking.ops)
app.command(rich_help_panel=OPERATING)(looking.explain)
app.command(rich_help_panel=OPERATING)(looking.status)
app.command(rich_help_panel=OPERATING)(report.report)
app.command(rich_help_panel=OPERATING)(deciding.approve)
app.command(rich_help_panel=OPERATING)(deciding.reject)
app.command(rich_help_panel=OPERATING)(reviewing.review)
app.command(rich_help_panel=OPERATING)(calling.resume)
app.command(rich_help_panel=OPERATING)(deciding.cancel)
app.command(rich_help_panel=OPERATING)(deciding.resolve)
app.command(rich_help_panel=OPERATING)(deciding.revalidate)
app.command(rich_help_panel=OPERATING)(calling.compensate)
app.command(rich_help_panel=OPERATING)(deciding.accept)
app.command(rich_help_panel=OPERATING)(controls.halt)
app.command(rich_help_panel=OPERATING)(controls.unhalt)
app.add_typer(controls.limits, name="limits", rich_help_panel=OPERATING)

app.add_typer(policy.app, name="policy", rich_help_panel=POLICY)
app.add_typer(journal.app, name="journal", rich_help_panel=JOURNAL)

app.add_typer(drill.app, name="drill", rich_help_panel=PROVING)
app.command(rich_help_panel=PROVING)(drill.lab)


def main() -> None:
    app(prog_name="effectgate")
