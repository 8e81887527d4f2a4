"""A gateway's tools for LangGraph's `ToolNode`. Needs `effectgate[langgraph]`."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langgraph.prebuilt import ToolRuntime

from effectgate import wire
from effectgate.client.clients import Client
from effectgate.client.tool_calls import input_schema, perform


def gateway_tools(client: Client, *, wait_s: float | None = None) -> list[BaseTool]:
    """Return the tools that the client may use. Running a tool node again repeats no effect."""
    return [_tool(client, each, wait_s) for each in client.tools()]


class _Tool(StructuredTool):
    def _to_args_and_kwargs(
        self, tool_input: Any, tool_call_id: str | None
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        # As keywords, arguments named `config` or `run_manager` would be taken for LangChain's.
        arguments = dict(tool_input)
        if "effectgate_runtime" not in arguments:
            raise TypeError(f"{self.name} must be run by a ToolNode, which identifies the call")
        return (arguments, arguments.pop("effectgate_runtime")), {}


def _tool(client: Client, tool: wire.Tool, wait_s: float | None) -> BaseTool:
    def run(arguments: dict[str, Any], effectgate_runtime: ToolRuntime) -> str:
        identity = _identity(effectgate_runtime)
        result = client._run(perform(client, tool["name"], arguments, identity, wait_s))
        if not result.ok:
            raise ToolException(result.text)
        return result.text

    return _Tool(
        name=tool["name"],
        description=tool["description"],
        args_schema=input_schema(tool),
        func=run,
        handle_tool_error=True,
    )


def _identity(runtime: ToolRuntime) -> list[str | None]:
    """Identify a tool call. It includes the message, since some models reuse call ids."""
    execution = runtime.execution_info
    # Without a checkpointer there is no thread, and only this task can be run again.
    thread = execution and (execution.thread_id or execution.task_id)
    asking = [
        message.id
        for message in _messages(runtime.state)
        if isinstance(message, AIMessage)
        and any(call["id"] == runtime.tool_call_id for call in message.tool_calls)
    ]
    return [str(thread), *asking[-1:], runtime.tool_call_id]


def _messages(state: Any) -> Any:
    """Return the messages from any of the three shapes of state that a `ToolNode` takes."""
    if isinstance(state, Mapping):
        return state.get("messages", ())
    return state if isinstance(state, list) else getattr(state, "messages", ())
