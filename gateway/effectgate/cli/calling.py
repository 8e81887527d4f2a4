"""The commands that start an operation or set one going, and exit 0 only if it then succeeds."""

from typing import Annotated

import typer

from effectgate.cli.operation_text import outcome
from effectgate.cli.options import AsJson, OperationId, Reason, WaitSeconds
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
        str | None, typer.Option(metavar="ID", help="Have that operation's effect a second time.")
    ] = None,
    task: Annotated[str | None, typer.Option(metavar="ID", help="The task it is part of.")] = None,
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


def resume(
    operation_id: OperationId,
    reason: Reason = None,
    wait_s: WaitSeconds = None,
    as_json: AsJson = False,
) -> None:
    """Take an operation up again, and wait for its outcome."""
    with gateway(as_json) as client, progress() as shown:
        operation = client.resume(operation_id, reason=reason, wait_s=wait_s, on_progress=shown)
    show(operation, outcome(operation), as_json)


def compensate(
    operation_id: OperationId,
    reason: Reason = None,
    force: Annotated[
        bool,
        typer.Option("--force", help="Even if its request may still land, or later work is lost."),
    ] = False,
    wait_s: WaitSeconds = None,
    as_json: AsJson = False,
) -> None:
    """Propose the call that undoes an operation, and wait for its outcome."""
    with gateway(as_json) as client, progress() as shown:
        operation = client.compensate(
            operation_id, reason=reason, force=force, wait_s=wait_s, on_progress=shown
        )
    show(operation, outcome(operation), as_json)
