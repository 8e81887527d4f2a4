"""A person's decisions about one operation. Exit 0 means that the decision is on record."""

import sys
from typing import Annotated, Literal

import typer

from effectgate.cli.operation_text import manifest, outcome
from effectgate.cli.options import AsJson, OperationId, Reason
from effectgate.cli.remote import gateway
from effectgate.cli.terminal import say, show
from effectgate.key_value_args import read_value
from effectgate.wire import Operation

Comment = Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the journal.")]


def approve(
    operation_id: OperationId,
    digest: Annotated[
        str | None,
        typer.Option("--digest", metavar="DIGEST", help="Approve only if the manifest has it."),
    ] = None,
    expires_in: Annotated[
        str | None, typer.Option(metavar="DURATION", help="How long it lasts. By default, 1h.")
    ] = None,
    comment: Comment = None,
    withdraw: Annotated[bool, typer.Option("--withdraw", help="Take your approval back.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show an operation's manifest, and approve exactly that."""
    if withdraw:
        if (digest, expires_in, comment) != (None, None, None):
            raise typer.BadParameter("--withdraw takes no --digest, --expires-in or --comment")
        with gateway(as_json) as client:
            _recorded("Your approval is withdrawn.", client.withdraw(operation_id), as_json)
        return
    with gateway(as_json) as client:
        seen = client.operation(operation_id)
        if not as_json:
            say(manifest(seen))
            if digest is None and sys.stdin.isatty() and sys.stdout.isatty():
                typer.confirm("Approve it?", abort=True)
        digest = seen["manifest_digest"] if digest is None else digest
        operation = client.approve(operation_id, digest, expires_in=expires_in, comment=comment)
    _recorded("Approved.", operation, as_json)


def reject(operation_id: OperationId, comment: Comment = None, as_json: AsJson = False) -> None:
    """Refuse an operation that waits for approval."""
    with gateway(as_json) as client:
        digest = client.operation(operation_id)["manifest_digest"]
        _recorded("Rejected.", client.reject(operation_id, digest, comment=comment), as_json)


def cancel(operation_id: OperationId, reason: Reason = None, as_json: AsJson = False) -> None:
    """Stop an operation's further sends. Nothing is undone."""
    with gateway(as_json) as client:
        _recorded("It will send no more.", client.cancel(operation_id, reason=reason), as_json)


def resolve(
    operation_id: OperationId,
    finding: Annotated[
        Literal["applied", "not_applied", "close"],
        typer.Option(help="What became of the open step; `close` ends it unverified."),
    ],
    evidence: Annotated[str, typer.Option(metavar="TEXT", help="How you know.")],
    result: Annotated[
        str | None,
        typer.Option(metavar="JSON", help="The step's result, for later steps and probes."),
    ] = None,
    attempt: Annotated[
        str | None,
        typer.Option(
            metavar="ID", help="The last attempt that you saw. Refused if there is a later one."
        ),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Even if the request may still take effect.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Record what you found out about an operation in doubt."""
    with gateway(as_json) as client:
        value = None if result is None else read_value("--result", result, set())
        if result is not None and value == result:
            raise ValueError("--result is not JSON; text needs its double quotes")
        operation = client.resolve(
            operation_id, finding, evidence, result=value, attempt_id=attempt, force=force
        )
    _recorded("Your finding is recorded.", operation, as_json)


def revalidate(operation_id: OperationId, reason: Reason = None, as_json: AsJson = False) -> None:
    """Run an operation's probes again, even if it is verified."""
    with gateway(as_json) as client:
        _recorded("The probes run again.", client.revalidate(operation_id, reason=reason), as_json)


def accept(operation_id: OperationId, reason: Reason = None, as_json: AsJson = False) -> None:
    """Put your name to a handoff."""
    with gateway(as_json) as client:
        _recorded("The handoff is yours.", client.accept(operation_id, reason=reason), as_json)


def _recorded(what: str, operation: Operation, as_json: bool) -> None:
    show(operation, [what, *outcome(operation)], as_json)
