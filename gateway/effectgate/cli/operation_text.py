"""Operations as lines of text."""

import json
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any

from effectgate.actions import next_commands
from effectgate.cli.terminal import Line, Styled, columns, indented, json_lines
from effectgate.printable import shortened
from effectgate.views.timeline import sentence
from effectgate.wire import Event, Handoff, Observation, Operation, Page, Seat, Task

# Green is for what has been checked. Any other state is yellow.
_COLOURS = {"outcome_verified": "green", "answered": "green"} | dict.fromkeys(
    ("validation_failed", "failed", "denied", "cancelled"), "red"
)
_MOST_RESOURCES = 9
_SHORTENED = "This value is shortened. To see it whole, add --json."
_STILL_LOOKING = "The gateway is still looking for evidence of whether the request took effect."
_NOTHING_TO_DO = "Nothing is needed from you yet. If it gives up, it hands off to an operator."


def outcome(operation: Operation) -> Iterator[Line]:
    yield _heading(operation)
    yield operation["summary"]
    yield from _result(operation)
    yield from _next(next_commands(operation))


def explanation(operation: Operation, events: Iterable[Event]) -> Iterator[Line]:
    yield _heading(operation)
    yield operation["summary"]
    yield ""
    yield from columns(_particulars(operation))
    yield from ("", Styled("What happened (UTC)"))
    yield from timeline(events)
    yield from _result(operation, _short_lines)
    if operation["handoff"]:
        yield from ("", Styled("Handed off"))
        yield from indented(columns(_handoff(operation["handoff"])))
    itself = f"effectgate explain {operation['id']}"
    others = [each for each in next_commands(operation) if each != itself]
    if operation["terminal"]:
        yield from (*_next(others), "", "It has ended, and needs nothing more.")
    elif others:
        yield from _next(others)
    elif operation["state"] == "outcome_unknown":
        yield from _next([_STILL_LOOKING, _NOTHING_TO_DO])
    else:
        yield from _next(["The gateway is still working on it.", _NOTHING_TO_DO])


def timeline(events: Iterable[Event]) -> Iterator[str]:
    day = None
    for text, same in groupby(events, sentence):
        at, *later = (each["at"] for each in same)
        if at[:10] != day:
            day = at[:10]
            yield f"  {day}"
        yield f"  {at[11:23]}  {text}" + (f" ({len(later) + 1} times)" if later else "")


def manifest(operation: Operation) -> Iterator[Line]:
    yield Styled(f"{operation['id']}, proposed by {operation['subject']}, has this manifest:")
    yield from json_lines(operation["manifest"])
    yield f"Its digest is {operation['manifest_digest']}"
    yield from _links(operation)
    for each in operation["reasons"]:
        if each["code"] in ("easier_grant_not_met", "custom_approval"):
            yield f"Why it needs approval: {each['message']}."
    yield ""


def evidence(operation: Operation, task: Task) -> Iterator[str]:
    manifest, revision = operation["manifest"], task["evidence_revision"]
    yield f"{operation['tool']} was proposed at evidence revision {manifest['evidence_revision']}:"
    yield from json_lines(manifest["arguments"])
    yield f"Task {task['id']} is at revision {revision}."
    yield from columns(
        (each["observed_at"], each["source"], _bearing(each), each["statement"])
        for each in task["observations"]
    )
    yield f"To let it continue: effectgate review {operation['id']} --revision {revision}"


def _bearing(observation: Observation) -> str:
    words = [f"against {name}" for name in observation["contradicts"]]
    words += [f"for {name}" for name in observation["supports"]]
    return ", ".join(["material"] * observation["material"] + words)


def listing(page: Page[Operation]) -> Iterator[Line]:
    if not page["items"]:
        yield "No operations."
        return
    rows = [(*in_brief(each), f"{each['created_at'][:19]}Z", _note(each)) for each in page["items"]]
    heading, *lines = columns([("ID", "STATE", "TOOL", "PROPOSER", "CREATED", "NOTE"), *rows])
    yield Styled(heading)
    yield from lines
    if page["next_cursor"]:
        yield "There are older ones: raise --limit, or narrow the list."


def in_brief(operation: Seat) -> tuple[str, ...]:
    proposer = f"{operation['tenant']}/{operation['subject']}"
    return operation["id"], operation["state"], operation["tool"], proposer


def _heading(operation: Operation) -> Styled:
    state = operation["state"]
    return Styled(f"{operation['id']}  {state}", _COLOURS.get(state, "yellow"))


def _result(operation: Operation, lines: Callable[[Any], list[str]] = json_lines) -> Iterator[Line]:
    if operation["result"] is not None:
        trusted = operation["verified"] or operation["kind"] == "read"
        title = "Result" if trusted else "Reported result, not verified"
        if not trusted and operation["state"] == "outcome_verified":
            title = "Result, as verified before the undoing"
        yield from ("", Styled(title))
        yield from lines(operation["result"])
    elif operation["attempts"] and (reply := operation["attempts"][-1]["reply"]) is not None:
        yield from ("", Styled("The target's last reply"))
        yield from lines(reply)


def _short_lines(value: Any) -> list[str]:
    return indented([short, _SHORTENED]) if (short := shortened(value)) else json_lines(value)


def _next(steps: list[str]) -> Iterator[Line]:
    if steps:
        yield from ("", Styled("Next"))
        yield from indented(steps)


def _particulars(operation: Operation) -> Iterator[tuple[str, str]]:
    planned = operation["manifest"]
    yield "tool", f"{operation['tool']}, of service {operation['service']}"
    short = shortened(planned["arguments"])
    yield "arguments", short or json.dumps(planned["arguments"], ensure_ascii=False)
    yield from [("", _SHORTENED)] if short else []
    yield "proposer", f"{operation['subject']}, of tenant {operation['tenant']}"
    if planned["resource"] is not None:
        yield "resource", planned["resource"]
    yield from (("", each) for each in planned.get("other_resources", ())[:_MOST_RESOURCES])
    if (more := len(planned.get("other_resources", ())) - _MOST_RESOURCES) > 0:
        yield "", f"and {more} more"
    if operation["task_id"]:
        yield "task", operation["task_id"]
    if operation["holds"]:
        yield "holds", " and ".join(f"its {each}" for each in operation["holds"])
    yield from (("note", each) for each in _links(operation))


def _links(operation: Operation) -> Iterator[str]:
    if operation["repeat_of"]:
        yield f"It repeats {operation['repeat_of']}, which may have had the same effect."
    if operation["compensates"]:
        yield f"It is meant to undo {operation['compensates']}."


def _handoff(handoff: Handoff) -> Iterator[tuple[str, str]]:
    yield "why", handoff["reason"]["message"]
    yield "last confirmed", handoff["last_confirmed"]
    yield from (("open effect", each) for each in handoff["open_effects"])
    yield "held", ", ".join(handoff["held"]) or "nothing"
    yield "missing", handoff["missing"]
    if handoff["keeps_looking"]:
        yield "still looking", "yes; accepting the handoff stops the gateway from looking"
    yield "accepted by", handoff["accepted_by"] or "nobody yet"


def _note(operation: Operation) -> str:
    if handoff := operation["handoff"]:
        if handoff["keeps_looking"]:
            return "handed off, still looking"
        return f"accepted by {handoff['accepted_by']}" if handoff["accepted_by"] else "handed off"
    return ", ".join(dict.fromkeys(reason["code"] for reason in operation["reasons"]))
