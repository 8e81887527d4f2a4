"""Lets a tool of the OpenAI Agents SDK pause its run after it has started, and hear the answer.

The SDK asks a tool's `needs_approval` before its guardrails and hooks have run, which is too early
to propose a call. It also asks only once, and never tells the tool of a rejection. A tool that is
itself an agent has none of these limits, because its own interruptions become those of the run.

So each tool wraps a small agent whose "model" is the code below. That takes one step of the tool
call, and either ends with the result or calls an inner tool that always `needs_approval`. The inner
call has the name and arguments of the real one. The SDK saves the inner run with the outer one.
"""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, TypeAlias

from agents import Agent, FunctionTool, Model, ModelResponse, RunConfig, ToolApprovalItem, Usage
from agents.tool_context import ToolContext
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)

from effectgate import wire
from effectgate.client.tool_results import ToolResult

MOST_PAUSES = 200
"""For one call. Each pause makes the saved state longer."""

_GO_ON = "effectgate: go on"
_MARK = "#effectgate:"
_FOLLOWED = ":followed"


@dataclass(frozen=True, slots=True)
class Answer:
    """How the application answered a pause."""

    operation_id: str
    is_followed: bool
    rejection: str | None

    note: Any
    """The note that was saved when the call began."""


Step: TypeAlias = Callable[[Answer | None], Awaitable[ToolResult]]
Start: TypeAlias = Callable[[ToolContext[Any], str], tuple[Step, Any]]
"""Given a call and its arguments, it returns the call's step, and a note to save with the run."""


@dataclass(slots=True)
class _Invocation:
    step: Step
    context: ToolContext[Any]
    tool: str
    has_asked: bool = False


_invocation: ContextVar[_Invocation] = ContextVar("effectgate_invocation")


def pausing_tool(tool: wire.Tool, start: Start) -> FunctionTool:
    """Return a tool that pauses the run whenever the result of a step is `waiting`."""
    nested = _agent(tool["name"]).as_tool(
        tool["name"],
        tool["description"],
        run_config=RunConfig(tracing_disabled=True),
        max_turns=MOST_PAUSES + 2,
        failure_error_function=None,
    )

    async def invoke(context: ToolContext[Any], text: str) -> Any:
        step, note = start(context, text)
        if context.run_config is None or context.tool_call is None:  # as in a realtime session
            return (await step(None)).text
        token = _invocation.set(_Invocation(step, context, tool["name"]))
        try:
            return await nested.on_invoke_tool(context, json.dumps({"input": json.dumps(note)}))
        finally:
            _invocation.reset(token)

    # Strict mode would rewrite the schema, and make optional arguments required.
    return replace(
        nested,
        params_json_schema=tool["input_schema"],
        strict_json_schema=False,
        on_invoke_tool=invoke,
    )


def operation_of(item: ToolApprovalItem) -> str | None:
    return _operation_in(item.call_id or "")


def _operation_in(call_id: str) -> str | None:
    _, mark, rest = call_id.rpartition(_MARK)
    return rest.partition(":")[0] if mark else None


@lru_cache(maxsize=10_000)
def _agent(tool: str) -> Agent[Any]:
    """The SDK knows a paused agent by its identity or its name, so each tool name has only one."""

    async def go_on(context: ToolContext[Any], text: str) -> str:
        return _GO_ON

    schema = {"type": "object", "properties": {}}
    inner = FunctionTool(tool, "", schema, go_on, strict_json_schema=False, needs_approval=True)
    return Agent(name=f"effectgate {tool}", model=_Stepper(), tools=[inner])


class _Stepper(Model):
    async def get_response(self, *args: Any, **given: Any) -> ModelResponse:
        invocation, items = _invocation.get(), given["input"]
        answers = [each for each in items if each.get("type") == "function_call_output"]
        answer = None
        if answers and (operation_id := _operation_in(answers[-1]["call_id"])):
            said, note = answers[-1]["output"], json.loads(items[0]["content"])
            is_followed = answers[-1]["call_id"].endswith(_FOLLOWED)
            answer = Answer(operation_id, is_followed, None if said == _GO_ON else str(said), note)
        result = await invocation.step(answer)
        # After `always_approve`, the SDK answers by itself, so asking again would never pause.
        if not result.waiting or invocation.has_asked or len(answers) >= MOST_PAUSES:
            text = ResponseOutputText(type="output_text", text=result.text, annotations=[])
            message = ResponseOutputMessage(
                type="message", id="result", role="assistant", status="completed", content=[text]
            )
            return ModelResponse([message], Usage(), None)
        invocation.has_asked, outer = True, invocation.context
        about = f"{result.waiting['operation_id']}:{len(answers)}{_FOLLOWED * result.is_followed}"
        call = ResponseFunctionToolCall(
            type="function_call",
            call_id=f"{outer.tool_call_id}{_MARK}{about}",
            name=invocation.tool,
            arguments=outer.tool_arguments or "{}",
        )
        return ModelResponse([call], Usage(), None)

    def stream_response(self, *args: Any, **given: Any) -> AsyncIterator[Any]:
        raise NotImplementedError("the inner run is never streamed")
