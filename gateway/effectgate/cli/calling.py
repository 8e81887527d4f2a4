"""`effectgate call`, which exits 0 only if the operation succeeds."""

from typing import Annotated

import typer

from effectgate.cli.operation_text import outcome
from effectgate.cli.options import AsJson, WaitSeconds, option
from effectgate.cli.remote import gateway, progress
from effectgate.cli.terminal import show
from effectgate.key_value_args import read_pairs


def call(
    tool: Annotated[str, typer.Argument(metavar="TOOL", help="The tool to call.")],
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME=VALUE]...", help="Typed by the tool's schema."),
    ] = None,
    key: Annotated[
        str | None, typer.Option("--key", metavar="KEY", help="An idempotency key.")
    ] = None,
    repeat_of: Annotated[
        str | None, option("ID", "Have that operation's effect a second time.")
    ] = None,
    task: Annotated[str | None, option("ID", "The task it is part of.")] = None,
    wait_s: WaitSeconds = None,
    as_json: AsJson = False,
) -> None:
    """Propose a tool call, and wait for its outcome."""
    with gateway(as_json) as client, progress() as on_progress:
        # A tool that is not listed is still proposed, so that the gateway says why it is not.
        schemas = {each["name"]: each["input_schema"] for each in client.tools()}
        operation = client.call(
            tool,
            read_pairs(arguments or [], schemas.get(tool)),
            # With no key, running the command again picks up a call that has not been answered.
            key=False if key is None else key,
            repeat_of=repeat_of,
            task_id=task,
            wait_s=wait_s,
            on_progress=on_progress,
        )
    show(operation, outcome(operation), as_json)
