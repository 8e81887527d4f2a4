"""The commands of the operator actions.

Most are made from the table in `effectgate.actions`. Those that first read the operation, to show
it or to learn its digest, are written out. One that can be taken in bulk accepts filters in place
of its id.
"""

import sys
from collections.abc import Callable
from functools import partial
from inspect import Parameter, Signature
from typing import Annotated, Any, Literal

import typer

from effectgate.actions import ACTIONS, Action, Field
from effectgate.cli import bulk, filters
from effectgate.cli.operation_text import evidence, manifest, outcome
from effectgate.cli.options import AsJson, OperationId, WaitSeconds, argument, flag, option
from effectgate.cli.remote import MISUSED, fail, gateway, progress
from effectgate.cli.terminal import say, show
from effectgate.key_value_args import read_value

Comment = Annotated[str | None, option("TEXT", "A comment, which is kept in the journal.")]
_IdOrNone = Annotated[str | None, argument("The operation. Or give filters, to act on many.", "ID")]

_METAVARS = {"name": "ID", "json": "JSON", "lifetime": "DURATION", "count": "N"}
_keyword = partial(Parameter, kind=Parameter.KEYWORD_ONLY)


def approve(
    operation_id: OperationId,
    digest: Annotated[str | None, option("DIGEST", "Approve only this digest.", "--digest")] = None,
    expires_in: Annotated[str | None, option("DURATION", "How long it lasts. Default: 1h.")] = None,
    comment: Comment = None,
    withdraw: Annotated[bool, flag("--withdraw", "Take your approval back.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show an operation's manifest, and approve exactly that."""
    if withdraw:
        if (digest, expires_in, comment) != (None, None, None):
            raise typer.BadParameter("--withdraw takes no --digest, --expires-in or --comment")
        return _perform("withdraw", operation_id, as_json)
    with gateway(as_json) as client:
        seen = client.operation(operation_id)
    if not as_json:
        say(manifest(seen))
        if digest is None and sys.stdin.isatty() and sys.stdout.isatty():
            typer.confirm("Approve it?", abort=True)
    digest = seen["manifest_digest"] if digest is None else digest
    fields = {"manifest_digest": digest, "expires_in": expires_in, "comment": comment}
    return _perform("approve", operation_id, as_json, None, **fields)


def reject(operation_id: OperationId, comment: Comment = None, as_json: AsJson = False) -> None:
    """Reject an operation that is waiting for approval."""
    with gateway(as_json) as client:
        digest = client.operation(operation_id)["manifest_digest"]
    _perform("reject", operation_id, as_json, manifest_digest=digest, comment=comment)


def review(
    operation_id: OperationId,
    revision: Annotated[
        int | None, option("N", "Let it continue, having read this evidence revision.", min=0)
    ] = None,
    comment: Comment = None,
    as_json: AsJson = False,
) -> None:
    """Show what a call's task has learnt since the call. With --revision, let it continue."""
    if revision is not None:
        return _perform(
            "review", operation_id, as_json, evidence_revision=revision, comment=comment
        )
    with gateway(as_json) as client:
        operation = client.operation(operation_id)
        if operation["task_id"] is None:
            fail(f"{operation_id} belongs to no task", MISUSED)
        task = client.task(operation["task_id"])
    return show({"operation": operation, "task": task}, evidence(operation, task), as_json)


def commands() -> dict[str, Callable[..., None]]:
    """By name. Withdrawing is an option of `approve`."""
    made = {name: _command(action) for name, action in ACTIONS.items() if name != "withdraw"}
    return made | {"approve": approve, "reject": reject, "review": review}


def _command(action: Action) -> Callable[..., None]:
    """A function with the signature and docstring from which Typer makes the action's command."""

    def command(**given: Any) -> None:
        if action.applies_to:
            return _perform_on_one_or_many(action, given)
        return _perform(action.name, **given)

    which, picking = _keyword("operation_id", annotation=OperationId), []
    if action.applies_to:
        which = which.replace(annotation=_IdOrNone, default=None)
        picking = [*filters.PARAMETERS, *bulk.PARAMETERS]
    waiting = [] if action.done else [_keyword("wait_s", annotation=WaitSeconds, default=None)]
    signature = Signature(
        [
            which,
            *map(_parameter, action.fields),
            *waiting,
            *picking,
            _keyword("as_json", annotation=AsJson, default=False),
        ]
    )
    vars(command)["__signature__"], command.__doc__ = signature, action.help
    return command


def _perform_on_one_or_many(action: Action, given: dict[str, Any]) -> None:
    wanted = filters.take_filters(given)
    options = {each.name: given.pop(each.name) for each in bulk.PARAMETERS}
    if given["operation_id"] is not None:
        if wanted or any(options.values()):
            raise typer.BadParameter("filters, --dry-run, --yes and --limit do not go with an ID")
        return _perform(action.name, **given)
    if not wanted:
        raise typer.BadParameter("give an ID, or a filter such as --service NAME or --unresolved")
    for_one = {each.name: each.option for each in action.fields if not each.in_bulk}
    for name, written in (for_one | {"wait_s": "--wait"}).items():
        if given.get(name) is not None:
            raise typer.BadParameter(f"{written} goes only with an ID")
    fields = {each.name: given[each.name] for each in action.fields if each.in_bulk}
    return bulk.run(action, wanted, fields, given["as_json"], **options)


def _parameter(field: Field) -> Parameter:
    kind: Any = {"flag": bool, "count": int}.get(str(field.kind), str)
    metavar = None if kind is bool else _METAVARS.get(str(field.kind), "TEXT")
    if isinstance(field.kind, tuple):
        kind, metavar = Literal[field.kind], None
    annotation = Annotated[kind, typer.Option(field.option, metavar=metavar, help=field.help)]
    default = Parameter.empty if field.required else False if kind is bool else None
    return _keyword(field.name, annotation=annotation, default=default)


def _perform(
    name: str, operation_id: str, as_json: bool, wait_s: float | None = None, **fields: Any
) -> None:
    action = ACTIONS[name]
    with gateway(as_json) as client, progress() as shown:
        for each in action.fields:
            if each.kind == "json" and (text := fields[each.name]) is not None:
                fields[each.name] = read_value(each.option, text, set())
                if fields[each.name] == text:
                    raise ValueError(f"{each.option} is not JSON; text needs its double quotes")
        operation = client.perform(name, operation_id, fields, wait_s=wait_s, on_progress=shown)
    show(operation, [*filter(None, [action.done]), *outcome(operation)], as_json)
