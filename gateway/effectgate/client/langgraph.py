"""A gateway's tools for LangGraph's `ToolNode`. Needs `effectgate[langgraph]`.

A call that awaits approval interrupts the graph, if that has a checkpointer. On a resume LangGraph
runs the whole node again, and each call gets its own operation back.

The interrupt is the one that `interrupt()` raises, with an id of the tool call's own. `interrupt()`
itself hands out a node's answers in the order of asking. A node's tool calls run at the same time,
so one call would get the answer that was meant for another, or for one of the application's tools.
"""

import asyncio
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool, ToolException
from langgraph._internal._constants import (
    CONFIG_KEY_CHECKPOINTER,
    CONFIG_KEY_RESUME_MAP,
    CONFIG_KEY_RESUMING,
    CONFIG_KEY_SCRATCHPAD,
    INTERRUPT,
    NS_SEP,
)
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Interrupt

from effectgate import wire
from effectgate.client.clients import Client
from effectgate.client.own_tools import own_tools
from effectgate.client.tool_calls import ToolCall, decline, perform, resume
from effectgate.client.tool_results import approval_requests

_PAUSED = "paused_calls"
"""In an interrupt's value: the operation of each tool call on which the node has paused so far."""


def gateway_tools(
    client: Client, *, wait_s: float | None = None, pause: bool = True
) -> list[BaseTool]:
    """Return the tools that the client may use. Running a tool node again repeats no effect.

    With `pause=False`, the model is told that a call awaits approval, and the graph goes on.
    """
    return [_tool(client, each, wait_s, pause) for each in (*client.tools(), *own_tools())]


class _Tool(StructuredTool):
    def _to_args_and_kwargs(
        self, tool_input: Any, tool_call_id: str | None
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        # As keywords, arguments named `config` or `run_manager` would be taken for LangChain's.
        arguments = dict(tool_input)
        if "effectgate_runtime" not in arguments:
            raise TypeError(f"{self.name} must be run by a ToolNode, which identifies the call")
        return (arguments, arguments.pop("effectgate_runtime")), {}


def _tool(client: Client, tool: wire.Tool, wait_s: float | None, pause: bool) -> BaseTool:
    def answer(arguments: dict[str, Any], node: _Node, saved: CheckpointTuple | None) -> str:
        runtime = node.runtime
        asked_before = approval_requests(_latest_results(runtime.state))
        call = ToolCall(tool["name"], arguments, _identity(runtime), wait_s, asked_before)
        last = node.last_pause(saved)
        paused: dict[str, str] = last.value[_PAUSED] if last else {}
        if (operation_id := paused.get(node.call_id)) is None:
            plan = perform(client, call)
        elif last and last.id == node.interrupt_id and node.take_answer() is False:
            plan = decline(client, call, operation_id)
        else:
            plan = resume(client, call, operation_id)
        result = client._run(plan)
        if result.waiting and pause and node.checkpointer:
            paused = {**paused, node.call_id: result.waiting["operation_id"]}
            value = {**result.waiting, "tool_call_id": node.call_id, _PAUSED: paused}
            raise GraphInterrupt((Interrupt(value, node.interrupt_id),))
        if result.is_error:
            raise ToolException(result.text)
        return result.text

    def run(arguments: dict[str, Any], effectgate_runtime: ToolRuntime) -> str:
        node = _Node(effectgate_runtime)
        place = node.resumed_from()
        return answer(arguments, node, node.checkpointer.get_tuple(place) if place else None)

    async def run_async(arguments: dict[str, Any], effectgate_runtime: ToolRuntime) -> str:
        node = _Node(effectgate_runtime)
        place = node.resumed_from()
        saved = await node.checkpointer.aget_tuple(place) if place else None
        return await asyncio.to_thread(answer, arguments, node, saved)

    return _Tool(
        name=tool["name"],
        description=tool["description"],
        args_schema=tool["input_schema"],
        func=run,
        coroutine=run_async,
        handle_tool_error=True,
    )


class _Node:
    """The run of a tool node, as one of its tool calls sees it."""

    def __init__(self, runtime: ToolRuntime) -> None:
        self.runtime = runtime
        self.call_id = str(runtime.tool_call_id)
        self._settings = runtime.config.get("configurable", {})
        self._execution = runtime.execution_info
        self.checkpointer: Any = self._execution and self._settings.get(CONFIG_KEY_CHECKPOINTER)

    @property
    def interrupt_id(self) -> str:
        """It has the form that LangGraph expects of the keys in `Command(resume={id: answer})`."""
        namespace = self._execution and self._execution.checkpoint_ns
        return hashlib.sha256(f"{namespace} {self.call_id}".encode()).hexdigest()[:32]

    def resumed_from(self) -> RunnableConfig | None:
        """Return the address of the checkpoint at which the node paused, if this is a resume."""
        execution = self._execution
        if not (execution and self.checkpointer and self._settings.get(CONFIG_KEY_RESUMING)):
            return None
        address = {
            "thread_id": self._settings["thread_id"],
            "checkpoint_ns": execution.checkpoint_ns.rpartition(NS_SEP)[0],
            "checkpoint_id": execution.checkpoint_id,
        }
        return {"configurable": address}

    def last_pause(self, saved: CheckpointTuple | None) -> Interrupt | None:
        """Return the interrupt that the application was last shown, if it was for an approval."""
        for task_id, channel, written in (saved and saved.pending_writes) or ():
            if channel == INTERRUPT and self._execution and task_id == self._execution.task_id:
                for each in written:
                    if isinstance(each.value, dict) and _PAUSED in each.value:
                        return Interrupt(each.value, each.id)
        return None

    def take_answer(self) -> Any:
        """Return the value of `Command(resume=...)`, so that no later `interrupt()` gets it."""
        if by_id := self._settings.get(CONFIG_KEY_RESUME_MAP):
            return by_id.get(self.interrupt_id)
        return self._settings[CONFIG_KEY_SCRATCHPAD].get_null_resume(True)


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


def _latest_results(state: Any) -> Iterator[object]:
    """Yield the results of tool calls since the user last spoke, newest first."""
    for message in reversed(_messages(state)):
        if isinstance(message, HumanMessage):
            return
        if isinstance(message, ToolMessage):
            yield message.content


def _messages(state: Any) -> Any:
    """Return the messages from any of the three shapes of state that a `ToolNode` takes."""
    if isinstance(state, Mapping):
        return state.get("messages", ())
    return state if isinstance(state, list) else getattr(state, "messages", ())
