"""Performs a model's tool call for the framework integrations, and builds the tool result.

Each tool call has a key of its own, so the gateway refuses a model's second, identical call as a
possible duplicate. What the model is then told depends on the earlier call:

- If it is unfinished, or the model was told to wait for it, the model gets its outcome.
- Otherwise the model gets `ok: false`, and can repeat the call on purpose with one more argument.
"""

import hashlib
import json
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from effectgate.client.errors import OperationError, Refused
from effectgate.client.exchange import Plan
from effectgate.client.routes import Routes
from effectgate.wire import Operation, Problem, Tool

REPEAT_OF = "effectgate_repeat_of"

_REPEAT_OF_SCHEMA = {
    "type": "string",
    "description": "Leave this out, unless a possible_duplicate result tells you what to put here.",
}
_MOST_AWAITED = 10_000
_LONGEST_CHAIN = 20
_NOTHING_APPLIED = ("failed", "denied", "cancelled")
_SHOWN_FIELDS = ("id", "state", "verified", "replayed", "summary", "reasons", "result")


@dataclass(frozen=True, slots=True)
class ToolResult:
    ok: bool
    fields: Mapping[str, Any]

    @property
    def text(self) -> str:
        return json.dumps({"ok": self.ok, **self.fields}, ensure_ascii=False)


class _Awaited:
    """The operations that models in this process were told to wait for."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._answered_under: dict[str, str | None] = {}
        """The key of the tool call that got the outcome, which a framework may run again."""

    def is_owed(self, operation_id: str, key: str) -> bool:
        return self._answered_under.get(operation_id, "") in (None, key)

    def note(self, operation: Operation, key: str, was_followed: bool) -> None:
        with self._lock:
            known = self._answered_under
            if not operation["terminal"]:
                known[operation["id"]] = None
            elif was_followed or operation["id"] in known:
                known[operation["id"]] = key
            if len(known) > _MOST_AWAITED:
                del known[next(iter(known))]


_awaited = _Awaited()


def input_schema(tool: Tool) -> dict[str, Any]:
    """Return the tool's input schema. A mutation's gains the optional argument that repeats it."""
    schema = tool["input_schema"]
    if tool["kind"] == "read":
        return schema
    return {**schema, "properties": {**schema.get("properties", {}), REPEAT_OF: _REPEAT_OF_SCHEMA}}


def perform(
    client: Routes,
    tool: str,
    arguments: Mapping[str, Any],
    identity: Sequence[str | int | None],
    wait_s: float | None,
) -> Plan[ToolResult]:
    """Make the call. `identity` must stay the same if the framework runs this tool call again.

    `NoAnswer` is raised to end the run. A resumed run sends the same key, and a model would not.
    """
    key = hashlib.sha256(json.dumps([tool, *identity]).encode()).hexdigest()
    own = {name: value for name, value in arguments.items() if name != REPEAT_OF}
    call = partial(Routes.call, client, tool, own, key=key, wait_s=wait_s)
    ok, followed = True, False
    try:
        try:
            # Never with `repeat_of` at first: an id that was used before would bring back the
            # repeat that was made then, as if it had been made now.
            operation = yield from call()
        except Refused as refusal:
            if refusal.code != "possible_duplicate":
                raise
            earlier = yield from Routes.operation(client, refusal.problem["operation_id"])
            latest = yield from _latest_repeat(client, earlier)
            if arguments.get(REPEAT_OF) == latest:
                operation = yield from call(repeat_of=latest)
            elif not earlier["terminal"] or _awaited.is_owed(earlier["id"], key):
                followed = True
                operation = yield from Routes.wait(client, earlier["id"], wait_s=wait_s)
            else:
                return ToolResult(False, _duplicate(refusal.problem, earlier, latest))
    except Refused as refusal:
        return ToolResult(False, {"refused": refusal.code, "summary": refusal.problem["detail"]})
    except OperationError as error:
        ok, operation = False, error.operation
    _awaited.note(operation, key, followed)
    fields = _fields(operation)
    if followed:
        notice = "This is the outcome of an earlier call; no new one was made."
        fields |= {"replayed": True, "summary": f"{notice} {fields['summary']}"}
    return ToolResult(ok, fields)


def _latest_repeat(client: Routes, operation: Operation) -> Plan[str]:
    """Return the last of a chain of repeats, which is the only one that can be repeated."""
    for _ in range(_LONGEST_CHAIN):
        if operation["repeated_by"] is None:
            break
        repeat = yield from Routes.operation(client, operation["repeated_by"])
        if repeat["state"] in _NOTHING_APPLIED:
            break
        operation = repeat
    return operation["id"]


def _duplicate(problem: Problem, earlier: Operation, to_repeat: str) -> dict[str, Any]:
    changed = " A later call may have changed the same resource, so its effect may no longer hold."
    return {
        "refused": problem["code"],
        "summary": (
            f"This call was not sent, because it is the same as {earlier['id']}. Only if it is "
            f"meant to happen again, make it again with the extra argument {REPEAT_OF} set to "
            f"{to_repeat}.{changed if problem.get('resource_changed') else ''}"
        ),
        REPEAT_OF: to_repeat,
        "earlier": _fields(earlier),
    }


def _fields(operation: Operation) -> dict[str, Any]:
    return {name: value for name, value in operation.items() if name in _SHOWN_FIELDS}
