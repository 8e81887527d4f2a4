"""Performs a model's tool call for the framework integrations.

Each tool call has a key of its own, so a call that the framework runs again is a replay, and the
gateway refuses a model's second, identical call as a possible duplicate. What the model is then
told depends on the earlier call:

- If it is unfinished, or the model was told to wait for it, the model gets its outcome.
- If a person rejected it, the model is told so again, and nobody is asked a second time.
- Otherwise the model gets `ok: false`, and can repeat the call on purpose with another tool.

If the result of `perform` is `waiting`, the integration pauses the run and saves the operation's id
and `is_followed` with the run's state. When the run continues, it calls `resume`, or `decline` if
the application has said no. Neither can approve anything: they only report what the gateway has
done.
"""

import hashlib
import json
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from effectgate.client import tool_results
from effectgate.client.errors import OperationError, Refused
from effectgate.client.exchange import Plan
from effectgate.client.own_tools import REPEAT, STATUS, fault_in
from effectgate.client.routes import Routes
from effectgate.client.tool_results import ToolResult
from effectgate.wire import Operation

_MOST_AWAITED = 10_000
_LONGEST_CHAIN = 20
_LONGEST_REASON = 1000
_NOTHING_APPLIED = ("failed", "denied", "cancelled")
_EARLIER = "This is the outcome of an earlier call; no new one was made."


@dataclass(frozen=True, slots=True)
class ToolCall:
    tool: str
    arguments: Mapping[str, Any]

    identity: Sequence[str | int | None]
    """It must stay the same if the framework runs this tool call again."""

    wait_s: float | None

    asked_before: Iterable[tuple[str, str]] = ()
    """The `approval_requests` that the model has heard of since its user spoke, newest first."""

    is_followed: bool = False
    """On a resume: the `is_followed` of the result on which it paused."""

    @property
    def key(self) -> str:
        return hashlib.sha256(json.dumps([self.tool, *self.identity]).encode()).hexdigest()

    @property
    def digest(self) -> str:
        """The same for every call with this tool and these arguments."""
        text = json.dumps([self.tool, self.arguments], sort_keys=True, default=str)
        return hashlib.sha256(text.encode()).hexdigest()[:16]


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


def perform(client: Routes, call: ToolCall) -> Plan[ToolResult]:
    """Make the call.

    `NoAnswer` is raised to end the run. A resumed run sends the same key, and a model would not.
    """
    if fault := fault_in(call.tool, call.arguments):
        return tool_results.of_refusal("invalid_arguments", fault)
    try:
        if call.tool == STATUS:
            return (yield from _status(client, call))
        if rejected := (yield from _rejected_before(client, call)):
            result = tool_results.of_operation(rejected, False, call.digest)
            return result.after(_EARLIER, replayed=True)
        return (yield from _propose(client, call))
    except Refused as refusal:
        return tool_results.of_refusal(refusal.code, refusal.problem["detail"])


def resume(client: Routes, call: ToolCall, operation_id: str) -> Plan[ToolResult]:
    """Find out what became of the operation on which this call paused.

    Here even `Refused` ends the run, since a model would take it to mean that nothing happened.
    """
    return _outcome(call, Routes.wait(client, operation_id, wait_s=call.wait_s), call.is_followed)


def decline(
    client: Routes, call: ToolCall, operation_id: str, message: str | None = None
) -> Plan[ToolResult]:
    """Cancel the operation on which this call paused, or report its outcome if that is too late."""
    operation = yield from Routes.operation(client, operation_id)
    is_unsent = all(each["outcome"] in ("not_sent", "rejected") for each in operation["attempts"])
    # One that is approved and under way is left to finish, rather than stopped between its steps.
    if not operation["terminal"] and (is_unsent or operation["state"] == "awaiting_approval"):
        reason = f"the application declined it{f': {message}' if message else ''}"
        try:
            yield from Routes.cancel(client, operation_id, reason=reason[:_LONGEST_REASON])
        except Refused as refusal:
            if refusal.code != "wrong_state":  # which means that it has just ended
                raise
    result = yield from resume(client, call, operation_id)
    if result.fields["state"] in _NOTHING_APPLIED:
        return result
    return result.after("The application tried to stop this call, but it had already been sent.")


def decline_changed(client: Routes, call: ToolCall, operation_id: str) -> Plan[ToolResult]:
    """Decline a paused call, because the application resumed it with other arguments."""
    result = yield from decline(client, call, operation_id, "it changed the arguments")
    notice = (
        "The application changed this call's arguments, and nothing was sent with the new ones. "
        "What follows is about the call with the original arguments."
    )
    return replace(result.after(notice), ok=False)


def _outcome(call: ToolCall, plan: Plan[Operation], followed: bool = False) -> Plan[ToolResult]:
    try:
        ok, operation = True, (yield from plan)
    except OperationError as error:
        ok, operation = False, error.operation
    _awaited.note(operation, call.key, followed)
    is_marked = call.tool != STATUS and not ok and operation["approvals_required"]
    result = tool_results.of_operation(operation, ok, call.digest if is_marked else None)
    return replace(result.after(_EARLIER, replayed=True), is_followed=True) if followed else result


def _status(client: Routes, call: ToolCall) -> Plan[ToolResult]:
    operation_id, wait_s = call.arguments["operation_id"], call.arguments.get("wait_seconds", 0)
    result = yield from _outcome(call, Routes.wait(client, operation_id, wait_s=wait_s))
    return replace(result, waiting=None, is_report=True)


def _propose(client: Routes, call: ToolCall) -> Plan[ToolResult]:
    if call.tool == REPEAT:
        operation_id = call.arguments["operation_id"]
        plan = Routes.repeat(client, operation_id, key=call.key, wait_s=call.wait_s)
    else:
        plan = Routes.call(client, call.tool, call.arguments, key=call.key, wait_s=call.wait_s)
    try:
        return (yield from _outcome(call, plan))
    except Refused as refusal:
        if refusal.code != "possible_duplicate":
            raise
        problem = refusal.problem
    earlier = yield from Routes.operation(client, problem["operation_id"])
    if not earlier["terminal"] or _awaited.is_owed(earlier["id"], call.key):
        plan = Routes.wait(client, earlier["id"], wait_s=call.wait_s)
        return (yield from _outcome(call, plan, followed=True))
    latest = yield from _latest_repeat(client, earlier)
    return tool_results.of_duplicate(problem, earlier, latest)


def _rejected_before(client: Routes, call: ToolCall) -> Plan[Operation | None]:
    """Return the operation of an earlier, identical call, if a person has said no to it."""
    if not (asked := dict(call.asked_before)):
        return None
    digest, named = call.digest, call.arguments["operation_id"] if call.tool == REPEAT else None
    for operation_id in asked:
        if asked[operation_id] != digest and operation_id != named:
            continue
        try:
            operation = yield from Routes.operation(client, operation_id)
        except ValueError:
            continue  # another tool's result, which only looks like one of these
        except Refused as refusal:
            if refusal.code != "not_found":
                raise
            continue
        codes = {reason["code"] for reason in operation["reasons"]}
        return None if codes.isdisjoint({"rejected", "cancelled"}) else operation
    return None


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
