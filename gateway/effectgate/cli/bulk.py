"""Takes an operator action by filter: it shows the operations, asks, acts and reports."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from inspect import Parameter
from typing import Annotated, Any

import typer

from effectgate.actions import Action
from effectgate.cli.operation_text import in_brief
from effectgate.cli.remote import MISUSED, REFUSED, UNSETTLED, fail, gateway
from effectgate.cli.terminal import Line, Styled, columns, indented, say, show
from effectgate.plurals import counted
from effectgate.wire import BulkResult, BulkResults, Preview, Previewed

PANEL = "With filters"


def _option(name: str, kind: Any, default: Any, help: str, **settings: Any) -> Parameter:
    option = typer.Option(
        f"--{name.replace('_', '-')}", help=help, rich_help_panel=PANEL, **settings
    )
    annotation = Annotated[kind, option]
    return Parameter(name, Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


PARAMETERS = [
    _option("dry_run", bool, False, "Show the operations, and change nothing."),
    _option("yes", bool, False, "Act without asking."),
    _option("limit", int | None, None, "Only the newest N. Default: 10000.", metavar="N", min=1),
]

_LONGEST_RESOURCE = 60
_SKIPPED = {
    "not_applicable": "{action} does not apply in their state",
    "unrecoverable": "they have no lookup and may not be resent. Resolve them instead",
    "accepted": "someone else has accepted them. To pick those, add --accepted-by NAME",
    "stopped": "they were cancelled or rejected. To reverse that, name their reason, as in "
    "--reason-code cancelled",
}


def run(
    action: Action,
    filters: dict[str, Any],
    fields: dict[str, Any],
    as_json: bool,
    *,
    dry_run: bool,
    yes: bool,
    limit: int | None,
) -> None:
    """With `--json` it prints one object, `{preview, results}`, whether or not it acts."""
    choices = {each.name: fields[each.name] for each in action.choices}
    with gateway(as_json) as client:
        bounds: dict[str, Any] = {"limit": limit} if limit else {}
        preview = client.preview_bulk(action.name, **bounds, **choices, **filters)
    note = fields.get("reason")
    if "reason_code" not in filters and any(note in e["reason_codes"] for e in preview["items"]):
        fail(f"--reason is a note for the journal. To filter, write --reason-code {note}", MISUSED)
    has_work = bool(preview["items"]) and not dry_run
    asks = has_work and not yes and sys.stdin.isatty() and sys.stderr.isatty()
    if asks or not as_json:
        say(_previewed(action, preview), err=as_json)
    verb = " ".join([action.name.capitalize(), *(f"as {each}" for each in choices.values())])
    question = f"{verb} {counted(len(preview['items']), 'operation')}?"
    if not (has_work and (yes or (asks and typer.confirm(question, err=True)))):
        show({"preview": preview, "results": None}, [], as_json)
        if asks:
            fail("nothing was changed", REFUSED)
        if has_work:
            fail("nothing was changed, because there is no terminal to ask at. Add --yes", MISUSED)
        return
    results = _act(action, preview, fields, as_json)
    show({"preview": preview, "results": results}, _ending(action, preview, results), as_json)
    if results["counts"].keys() != {"done"}:
        raise typer.Exit(UNSETTLED if "unknown" in results["counts"] else REFUSED)


def _act(action: Action, preview: Preview, fields: dict[str, Any], as_json: bool) -> BulkResults:
    def report(results: list[BulkResult]) -> None:
        say(_results(results))

    try:
        with gateway(as_json) as client:
            on_progress = None if as_json else report
            say([] if as_json else [""])
            return client.perform_bulk(
                action.name, preview["items"], fields, on_progress=on_progress
            )
    except KeyboardInterrupt:
        fail("interrupted, and some may have been done. Add --dry-run to see the rest", UNSETTLED)


def _previewed(action: Action, preview: Preview) -> Iterator[Line]:
    """The totals come last, where they are still on the screen after a long list."""
    if items := preview["items"]:
        titles = ("ID", "STATE", "TOOL", "PROPOSER", "RESOURCE", "CREATED", "NOTE")
        heading, *lines = columns([titles, *map(_row, items)])
        yield Styled(heading)
        yield from (*lines, "")
        yield Styled(f"{action.name} applies to {counted(len(items), 'operation')}:")
        kinds = Counter((each["service"], each["state"], _note(each)) for each in items)
        yield from indented(columns((str(count), *kind) for kind, count in kinds.most_common()))
    else:
        yield f"There are no operations to {action.name}."
    for cause, count in preview["skipped"].items():
        if count:
            why = _SKIPPED.get(cause, cause).format(action=action.name)
            yield f"Skipped {count} more, because {why}."
    yield from _left_over(preview)


def _row(item: Previewed) -> tuple[str, ...]:
    resource = item["resource"] or "-"
    if len(resource) > _LONGEST_RESOURCE:
        resource = f"{resource[:_LONGEST_RESOURCE]}..."
    return *in_brief(item), resource, f"{item['created_at'][:19]}Z", _note(item)


def _note(item: Previewed) -> str:
    handoff = f"accepted by {item['accepted_by']}" if item["accepted_by"] else "handed off"
    return ", ".join([*item["reason_codes"], *[handoff] * item["handed_off"]])


def _results(results: Iterable[BulkResult]) -> Iterator[str]:
    for each in results:
        code = each["code"] if each["result"] != "changed" else None
        said = ": ".join(filter(None, (each["state"], code, each["detail"])))
        yield f"{each['id']}  {each['result']:9}  {said}"


def _ending(action: Action, preview: Preview, results: BulkResults) -> Iterator[Line]:
    counts = results["counts"]
    yield from _results(each for each in results["items"] if each["result"] == "not_tried")
    totals = ", ".join(f"{count} {result.replace('_', ' ')}" for result, count in counts.items())
    yield from ("", Styled(f"Of {counted(len(results['items']), 'operation')}: {totals}."))
    if counts.keys() != {"done"}:
        yield "To see what is left, run the command again with --dry-run."
    if "done" in counts and not action.done:
        yield "This did not wait for outcomes. Follow them with: effectgate ops --unresolved"
    yield from _left_over(preview)


def _left_over(preview: Preview) -> Iterator[Line]:
    if preview["next_cursor"]:
        yield Styled("Older ones may match too, and are left alone. Raise --limit.", "yellow")
