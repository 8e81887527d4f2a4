"""The `effectgate` command: every subcommand, in the order and groups that --help shows.

A command imports what it needs when it runs, so that --help and its neighbours start at once.
"""

from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from effectgate.cli import (
    actions,
    calling,
    controls,
    drill,
    init,
    journal,
    lock,
    looking,
    packs,
    policy,
    scopes,
    starting,
)


class _Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _hide_types_of_flags(self, ctx)
        return super().parse_args(ctx, args)


def _hide_types_of_flags(command: Any, context: Any) -> None:
    """Typer's help prints `<bool>` beside a flag, as if the flag took a value."""
    for parameter in command.get_params(context):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for each in getattr(command, "commands", {}).values():
        _hide_types_of_flags(each, context)


app = typer.Typer(
    cls=_Commands,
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


_VERSION = typer.Option(
    "--version", callback=_print_version, is_eager=True, help="Print the version."
)


@app.callback()
def _options(version: Annotated[bool, _VERSION] = False) -> None:
    pass


def _add(
    panel: str, *commands: Callable[..., None], **named: Callable[..., None] | typer.Typer
) -> None:
    for name, command in ({each.__name__: each for each in commands} | named).items():
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name, rich_help_panel=panel)
        else:
            app.command(name, rich_help_panel=panel)(command)


_add("Starting", starting.demo, init.init, starting.check, starting.serve, starting.mcp)
_add("Starting", packs.packs, lock.lock, token=starting.tokens)
starting.tokens.command("task")(scopes.task_token)
_add("Calling", calling.call)
_add("Operating", looking.ops, looking.explain, looking.status, looking.report)
_add("Operating", **actions.commands())
_add("Operating", controls.halt, controls.unhalt, limits=controls.limits, scopes=scopes.app)
_add("Policy", policy=policy.app)
_add("Journal", journal=journal.app)
_add("Proving", drill.lab, drill=drill.app)


def main() -> None:
    app(prog_name="effectgate")
