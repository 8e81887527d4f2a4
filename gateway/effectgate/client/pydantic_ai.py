"""A gateway's tools for Pydantic AI. Needs `effectgate[pydantic-ai]`.

A call that awaits approval raises `ApprovalRequired`, if the run can end with deferred requests.
Its operation's id is saved in the metadata of the model's response, and so with the history.

Pydantic AI answers a denied call without running its tool. But it prepares every tool before it
sends that answer to the model. That is when a tool cancels the operation and corrects the answer.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic_ai import (
    ApprovalRequired,
    ModelRequest,
    ModelResponse,
    RunContext,
    Tool,
    ToolDefinition,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.exceptions import ToolFailed

from effectgate import wire
from effectgate.client.clients import AsyncClient
from effectgate.client.own_tools import own_tools
from effectgate.client.tool_calls import ToolCall, decline, decline_changed, perform, resume
from effectgate.client.tool_results import CALL_DIGEST, approval_requests

_PAUSED = "effectgate_paused_calls"
"""In a response's metadata: the tool and the operation of each call on which the run paused."""
_CORRECTED = "effectgate_operation_id"
"""In a tool result's metadata: the operation whose outcome replaced the application's denial."""


async def gateway_tools(
    client: AsyncClient, *, wait_s: float | None = None, pause: bool = True
) -> list[Tool[Any]]:
    """Return the tools that the client may use. Going on from a saved history repeats no effect.

    With `pause=False`, the model is told that a call awaits approval, and the run goes on.
    """
    return [_tool(client, each, wait_s, pause) for each in (*await client.tools(), *own_tools())]


def _tool(client: AsyncClient, tool: wire.Tool, wait_s: float | None, pause: bool) -> Tool[Any]:
    name = tool["name"]

    async def run(context: RunContext[Any], /, **arguments: Any) -> str:
        asked_before = approval_requests(_latest_results(context))
        call_id, asking = context.tool_call_id, _asking(context)
        call = ToolCall(name, arguments, _identity(context, call_id), wait_s, asked_before)
        paused = _paused(asking)
        if earlier := paused.get(call_id):
            call = replace(call, is_followed=earlier["is_followed"])
            answer = resume if earlier[CALL_DIGEST] == call.digest else decline_changed
            result = await client._run(answer(client, call, earlier["operation_id"]))
        else:
            result = await client._run(perform(client, call))
        if result.waiting and pause and asking and _can_pause(context):
            mark = {
                "tool": name,
                "operation_id": result.waiting["operation_id"],
                "is_followed": result.is_followed,
                CALL_DIGEST: call.digest,
            }
            marks = {**_paused(asking), call_id: mark}
            asking.metadata = {**(asking.metadata or {}), _PAUSED: marks}
            raise ApprovalRequired(result.waiting)
        if result.is_error:
            raise ToolFailed(result.text)  # ModelRetry would urge the model to call again
        return result.text

    class GatewayTool(Tool[Any]):
        async def prepare_tool_def(self, ctx: RunContext[Any]) -> ToolDefinition | None:
            await _carry_out_denials(client, name, wait_s, ctx)
            return await super().prepare_tool_def(ctx)

    return GatewayTool.from_schema(
        run, name, tool["description"], tool["input_schema"], takes_ctx=True
    )


async def _carry_out_denials(
    client: AsyncClient, tool: str, wait_s: float | None, context: RunContext[Any]
) -> None:
    """Cancel this tool's paused calls that were denied or dropped, and say what became of them."""
    answers: list[ToolReturnPart] = []
    for response in reversed(context.messages):
        if isinstance(response, ModelResponse):
            break
        answers += (part for part in response.parts if isinstance(part, ToolReturnPart))
    else:
        return
    for part in answers:
        mark = _paused(response).get(part.tool_call_id)
        is_denial = part.outcome in ("denied", "interrupted")
        is_corrected = isinstance(part.metadata, dict) and _CORRECTED in part.metadata
        if not (mark and mark["tool"] == tool and is_denial) or is_corrected:
            continue
        asked = next(each for each in response.tool_calls if each.tool_call_id == part.tool_call_id)
        call = ToolCall(tool, asked.args_as_dict(), _identity(context, part.tool_call_id), wait_s)
        call = replace(call, is_followed=mark["is_followed"])
        result = await client._run(decline(client, call, mark["operation_id"], str(part.content)))
        if not result.ok:  # A hook may have changed the arguments that the model wrote.
            result = replace(result, fields={**result.fields, CALL_DIGEST: mark[CALL_DIGEST]})
        part.content, part.metadata = result.text, {_CORRECTED: mark["operation_id"]}
        if result.fields["state"] not in ("cancelled", "denied"):
            part.outcome = "success" if result.ok else "failed"


def _can_pause(context: RunContext[Any]) -> bool:
    """Whether `DeferredToolRequests` is an output type. If not, a deferred call fails the run."""
    # The agent's `output_type` would miss one that was given for this run alone.
    run: Any = context._live_output_submitter
    return bool(run and run.ctx.deps.output_schema.allows_deferred_tools)


def _paused(response: ModelResponse | None) -> dict[str | None, Any]:
    metadata = response.metadata if response else None
    return dict((metadata or {}).get(_PAUSED, {}))


def _responses_with(context: RunContext[Any], call_id: str | None) -> list[ModelResponse]:
    return [
        message
        for message in context.messages
        if isinstance(message, ModelResponse)
        and any(call.tool_call_id == call_id for call in message.tool_calls)
    ]


def _asking(context: RunContext[Any]) -> ModelResponse | None:
    """Return the response that holds the call. There is none if another tool makes the call."""
    return next(reversed(_responses_with(context, context.tool_call_id)), None)


def _identity(context: RunContext[Any], call_id: str | None) -> list[str | int | None]:
    """Identify a tool call by the run that asked for it, which may be one in a saved history."""
    runs = [message.run_id for message in _responses_with(context, call_id)]
    run_id = runs[-1] if runs else None
    # Some models use one call id at every step.
    return [run_id or context.run_id, runs.count(run_id), call_id]


def _latest_results(context: RunContext[Any]) -> Iterator[object]:
    """Yield the results of tool calls since the user last spoke, newest first."""
    for message in reversed(context.messages):
        if isinstance(message, ModelRequest):
            results = [part.content for part in message.parts if isinstance(part, ToolReturnPart)]
            # A prompt that comes with results was written before the model had seen them.
            if not results and any(isinstance(part, UserPromptPart) for part in message.parts):
                return
            yield from results
