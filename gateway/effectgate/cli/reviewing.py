"""`effectgate review`: reading what a task has learnt since one of its calls was proposed."""

from collections.abc import Iterator
from typing import Annotated

import typer

from effectgate import wire
from effectgate.cli.operation_text import outcome
from effectgate.cli.options import AsJson, OperationId
from effectgate.cli.remote import MISUSED, fail, gateway
from effectgate.cli.terminal import columns, json_lines, show


def review(
    operation_id: OperationId,
    revision: Annotated[
        int | None,
        typer.Option(metavar="N", min=0, help="Let it go on, having read this evidence revision."),
    ] = None,
    comment: Annotated[str | None, typer.Option(metavar="TEXT", help="For the journal.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show the evidence that a proposal predates; with --revision, let it go on all the same."""
    with gateway(as_json) as client:
        if revision is not None:
            reviewed = client.review(operation_id, revision, comment=comment)
            return show(reviewed, outcome(reviewed), as_json)
        operation = client.operation(operation_id)
        if operation["task_id"] is None:
            fail(f"{operation_id} belongs to no task", MISUSED)
        task = client.task(operation["task_id"])
    return show({"operation": operation, "task": task}, _evidence(operation, task), as_json)


def _evidence(operation: wire.Operation, task: wire.Task) -> Iterator[str]:
    manifest, revision = operation["manifest"], task["evidence_revision"]
    yield f"{operation['tool']} was proposed at evidence revision {manifest['evidence_revision']}:"
    yield from json_lines(manifest["arguments"])
    yield f"Task {task['id']} is at revision {revision}."
    yield from columns(
        (each["observed_at"], each["source"], _bearing(each), each["statement"])
        for each in task["observations"]
    )
    yield f"To let it go on: effectgate review {operation['id']} --revision {revision}"


def _bearing(observation: wire.Observation) -> str:
    words = [f"against {name}" for name in observation["contradicts"]]
    words += [f"for {name}" for name in observation["supports"]]
    return ", ".join(["material"] * observation["material"] + words)
