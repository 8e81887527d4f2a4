"""The commands for scopes: `scopes list`, `scopes show`, `scopes clear` and `token task`."""

import json
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from effectgate.cli.options import AsJson, argument, duration, option
from effectgate.cli.remote import gateway
from effectgate.cli.terminal import columns, indented, show
from effectgate.durations import format_duration
from effectgate.wire import Scope

app = typer.Typer(help="See and clear what is remembered about callers.", no_args_is_help=True)

Subject = Annotated[str | None, option("NAME", "The scope of this subject.")]
TaskId = Annotated[str | None, option("ID", "The scope of this task.")]
Tenant = Annotated[str | None, option("NAME", 'The tenant, if yours is "*".')]


@app.command("list")
def list_scopes(tenant: Tenant = None, as_json: AsJson = False) -> None:
    """List the scopes of subjects and of open tasks."""
    with gateway(as_json) as client:
        page = client.scopes(tenant=tenant, limit=sys.maxsize)
    rows = [
        (each["tenant"], each["kind"], each["id"], _labels(each), str(len(each["trusted"])))
        for each in page["items"]
    ]
    table = columns([("TENANT", "KIND", "ID", "LABELS", "TRUSTED"), *rows])
    show(page, table if rows else ["Nothing is remembered about any caller."], as_json)


@app.command("show")
def show_scope(
    subject: Subject = None, task: TaskId = None, tenant: Tenant = None, as_json: AsJson = False
) -> None:
    """Show one scope's labels, and the values that tools have vouched for."""
    _require_one(subject, task)
    with gateway(as_json) as client:
        scope = client.scope(subject=subject, task_id=task, tenant=tenant)
    show(scope, _lines(scope), as_json)


@app.command()
def clear(
    subject: Subject = None,
    task: TaskId = None,
    tenant: Tenant = None,
    reason: Annotated[str | None, option("TEXT", "Why, for the journal.")] = None,
    as_json: AsJson = False,
) -> None:
    """Forget a scope's labels and trusted values. First give its agent a new conversation."""
    _require_one(subject, task)
    with gateway(as_json) as client:
        scope = client.clear_scope(subject=subject, task_id=task, tenant=tenant, reason=reason)
    lines = [f"Cleared the scope of {scope['kind']} {scope['id']}."]
    if scope["labels"]:
        lines.append(f"Calls that are in flight keep these labels on it: {_labels(scope)}")
    show(scope, lines, as_json)


def task_token(
    task_id: Annotated[str, argument("The task.", "ID")],
    subject: Annotated[str, option("NAME", "The agent that the token stands for.")],
    lasts_ms: Annotated[float | None, duration("--for", "Its lifetime. Default: 24h.")] = None,
    as_json: AsJson = False,
) -> None:
    """Print a token for an agent whose every call belongs to this task."""
    expires_in = None if lasts_ms is None else format_duration(int(lasts_ms))
    with gateway(as_json) as client:
        made = client.task_token(task_id, subject, expires_in=expires_in)
    show(made, [made["token"]], as_json)


def _require_one(subject: str | None, task: str | None) -> None:
    if (subject is None) == (task is None):
        raise typer.BadParameter("give either --subject NAME or --task ID")


def _labels(scope: Scope) -> str:
    ends = scope["labels_expire_at"]
    named = (f"{each} (until {ends[each]})" if ends[each] else each for each in scope["labels"])
    return ", ".join(named) or "none"


def _lines(scope: Scope) -> Iterator[str]:
    yield f"The scope of {scope['kind']} {scope['id']} in {scope['tenant']}"
    yield f"Labels: {_labels(scope)}"
    yield f"Trusted values: {len(scope['trusted'])}"
    yield from indented(json.dumps(each, ensure_ascii=False) for each in scope["trusted"])
    if scope["kind"] == "task":
        yield "If an operator opened the task, its objective and input are trusted too."
    if scope["full"]:
        yield "It is full, so further values were not trusted."
