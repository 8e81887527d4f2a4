"""A gateway's tools for the OpenAI Agents SDK. Needs `effectgate[openai-agents]`.

A call that awaits approval becomes one of the run's `interruptions`: see `openai_pausing`.
"""

import json
import threading
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeAlias

from agents import Tool, ToolApprovalItem
from agents.tool_context import ToolContext

from effectgate import wire
from effectgate.client.clients import AsyncClient
from effectgate.client.openai_pausing import Answer, Step, operation_of, pausing_tool
from effectgate.client.own_tools import own_tools
from effectgate.client.tool_calls import ToolCall, decline, perform, resume
from effectgate.client.tool_results import ToolResult, approval_requests, of_refusal

RunId: TypeAlias = Callable[[ToolContext[Any]], str]

_MOST_RUNS = 10_000
_MOST_FOR_A_RUN = 100


async def gateway_tools(
    client: AsyncClient, *, run_id: RunId, wait_s: float | None = None, pause: bool = True
) -> list[Tool]:
    """Return the tools that the client may use.

    The SDK gives a run no id that outlasts its process, so `run_id` finds yours in the context.
    It must be the same when a run is resumed, and differ between runs.

    With `pause=False`, the model is told that a call awaits approval, and the run goes on.
    """
    listed = (*await client.tools(), *own_tools())
    return [_tool(client, each, run_id, wait_s, pause) for each in listed]


def waiting_operation(interruption: ToolApprovalItem) -> str | None:
    """Return the id of the operation that awaits approval, or None if another tool interrupted."""
    return operation_of(interruption)


class _ApprovalRequests:
    """Each run's `approval_requests`, since the SDK does not show a tool the run's earlier results.

    They are also saved with each paused call, for the process that resumes it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_run: dict[str, dict[str, str]] = {}

    def of(self, run_id: str) -> list[tuple[str, str]]:
        return list(self._by_run.get(run_id, {}).items())

    def add(self, run_id: str, newest_first: Iterable[Any]) -> None:
        if not (added := dict(newest_first)):
            return
        with self._lock:
            merged = added | self._by_run.pop(run_id, {})
            self._by_run[run_id] = dict(list(merged.items())[:_MOST_FOR_A_RUN])
            if len(self._by_run) > _MOST_RUNS:
                del self._by_run[next(iter(self._by_run))]


_requests = _ApprovalRequests()


def _tool(
    client: AsyncClient, tool: wire.Tool, run_id: RunId, wait_s: float | None, pause: bool
) -> Tool:
    def start(context: ToolContext[Any], text: str) -> tuple[Step, Any]:
        run = run_id(context)

        async def step(answer: Answer | None) -> ToolResult:
            if (arguments := _object_in(text)) is None:
                return of_refusal("invalid_arguments", "the arguments must be a JSON object")
            identity = [run, context.tool_call_id]
            asked_before, is_followed = _requests.of(run), bool(answer and answer.is_followed)
            call = ToolCall(tool["name"], arguments, identity, wait_s, asked_before, is_followed)
            if answer is None:
                plan = perform(client, call)
            elif answer.rejection is None:
                plan = resume(client, call, answer.operation_id)
            else:
                plan = decline(client, call, answer.operation_id, answer.rejection)
            result = await client._run(plan)
            _requests.add(run, answer.note if answer else ())
            if not result.ok:
                _requests.add(run, approval_requests([result.text]))
            return result if pause else replace(result, waiting=None)

        return step, _requests.of(run)

    return pausing_tool(tool, start)


def _object_in(text: str) -> dict[str, Any] | None:
    try:
        arguments = json.loads(text or "{}")
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None
