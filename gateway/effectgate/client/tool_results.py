"""What a model is told about its tool call, and what an application is told about a pause."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

from effectgate.client.own_tools import REPEAT, STATUS
from effectgate.wire import Operation, Problem

CALL_DIGEST = "call_digest"
"""In the result of a call that needed approval and has not succeeded. It identifies the call."""

# The gateway invites a caller to retry what it has cancelled itself, but that was not the model.
_MAY_RETRY = ", so it is safe to propose it again with a new idempotency key."
_LEAVE_IT = ". Do not make this call again unless the user asks for it."
_SHOWN_FIELDS = ("id", "state", "verified", "replayed", "summary", "reasons", "result")


@dataclass(frozen=True, slots=True)
class ToolResult:
    ok: bool
    fields: Mapping[str, Any]

    waiting: dict[str, Any] | None = None
    """If the call awaits approval, this describes it to the application."""

    is_report: bool = False
    """It reports on an earlier call, so it is no error of this one, whatever `ok` is."""

    is_followed: bool = False
    """Its operation is that of an earlier, identical call, so this call's key does not name it."""

    @property
    def text(self) -> str:
        return json.dumps({"ok": self.ok, **self.fields}, ensure_ascii=False)

    @property
    def is_error(self) -> bool:
        return not (self.ok or self.is_report)

    def after(self, notice: str, **fields: Any) -> Self:
        """Return this result with a sentence before its summary, and with these fields."""
        summary = f"{notice} {self.fields['summary']}"
        return replace(self, fields={**self.fields, **fields, "summary": summary})


def of_operation(operation: Operation, ok: bool, call_digest: str | None = None) -> ToolResult:
    fields, waiting = _fields(operation), None
    if not operation["terminal"]:
        fields["summary"] += f" To follow it, call {STATUS} with operation_id {operation['id']}."
    elif any(reason["code"] == "cancelled" for reason in operation["reasons"]):
        fields["summary"] = fields["summary"].replace(_MAY_RETRY, _LEAVE_IT)
    if call_digest:
        fields[CALL_DIGEST] = call_digest
    if operation["state"] == "awaiting_approval":
        waiting = {
            "operation_id": operation["id"],
            "tool": operation["tool"],
            "arguments": operation["manifest"]["arguments"],
            "summary": operation["summary"],
        }
    return ToolResult(ok, fields, waiting)


def of_refusal(code: str, summary: str) -> ToolResult:
    return ToolResult(False, {"refused": code, "summary": summary})


def of_duplicate(problem: Problem, earlier: Operation, to_repeat: str) -> ToolResult:
    changed = " A later call may have changed the same resource, so its effect may no longer hold."
    summary = (
        f"This call was not sent, because it is the same as {earlier['id']}. Only if it is meant "
        f"to happen again, call {REPEAT} with operation_id {to_repeat}."
        f"{changed if problem.get('resource_changed') else ''}"
    )
    fields = {"refused": problem["code"], "summary": summary, "operation_id": to_repeat}
    return ToolResult(False, {**fields, "earlier": _fields(earlier)})


def approval_requests(results: Iterable[object]) -> Iterator[tuple[str, str]]:
    """Find the calls that needed approval and did not succeed, among results that a model has had.

    Yields each one's operation id and call digest. The results may be those of any tool.
    """
    for text in results:
        if not (isinstance(text, str) and text.startswith('{"ok": false') and CALL_DIGEST in text):
            continue
        try:
            fields = json.loads(text)
        except (ValueError, RecursionError):
            continue
        operation_id, digest = fields.get("id"), fields.get(CALL_DIGEST)
        if isinstance(operation_id, str) and isinstance(digest, str):
            yield operation_id, digest


def _fields(operation: Operation) -> dict[str, Any]:
    return {name: value for name, value in operation.items() if name in _SHOWN_FIELDS}
