"""A gateway's tools for LangGraph's `ToolNode`. Needs `effectgate[langgraph]`.

A call that awaits approval interrupts the graph, if that has a checkpointer. On a resume LangGraph
runs the whole node again, and each call gets its own operation back. A key does that only for a
mutation that the call itself began. So the interrupt also notes what became of the node's other
calls: those that wait too, and those that the gateway took for duplicates.

The interrupt is the one that `interrupt()` raises, with an id of the tool call's own. `interrupt()`
itself hands out a node's answers in the order of asking. A node's tool calls run at the same time,
so one call would get the answer that was meant for another, or for one of the application's tools.
"""

import asyncio
import hashlib
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakValueDictionary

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
from effectgate.client.tool_calls import ToolCall, decline, decline_changed, perform, resume
from effectgate.client.tool_results import CALL_DIGEST, ToolResult, approval_requests

_PAUSED = "paused_calls"
"""In an interrupt's value: by call id, a note on each call that a resume must not propose again."""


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
        earlier, notes = last.value[_PAUSED] if last else {}, node.siblings.notes
        for call_id, each in earlier.items():
            notes.setdefault(call_id, each)
        is_no = bool(last and last.id == node.interrupt_id and node.take_answer() is False)
        note = earlier.get(node.call_id)
        result = _take_step(client, call, note, is_no)
        if note := _note_on(call, result) or note:
            notes[node.call_id] = note
        if result.waiting and pause and node.checkpointer:
            # The other calls go on adding to `notes`, and the node ends only after they have.
            value = {**result.waiting, "tool_call_id": node.call_id, _PAUSED: notes}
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
        place, running, ended = node.resumed_from(), node.siblings.running, asyncio.Event()
        running.add(ended)
        try:
            try:
                saved = await node.checkpointer.aget_tuple(place) if place else None
                return await asyncio.to_thread(answer, arguments, node, saved)
            finally:
                running.remove(ended)
                ended.set()
        except GraphInterrupt:
            while running:  # an asynchronous node would end at its first interrupt
                await next(iter(running)).wait()
            raise

    return _Tool(
        name=tool["name"],
        description=tool["description"],
        args_schema=tool["input_schema"],
        func=run,
        coroutine=run_async,
        handle_tool_error=True,
    )


def _take_step(client: Client, call: ToolCall, note: Any, is_no: bool) -> ToolResult:
    """Make a call, or go on with it if an earlier run of the node left a note on it."""
    is_changed = note and note[CALL_DIGEST] != call.digest
    if not note or (is_changed and "duplicate" in note):
        return client._run(perform(client, call))
    if "duplicate" in note:
        return ToolResult(False, note["duplicate"])
    call, operation_id = replace(call, is_followed=note["is_followed"]), note["operation_id"]
    if is_changed:
        return replace(client._run(decline_changed(client, call, operation_id)), is_followed=False)
    return client._run((decline if is_no else resume)(client, call, operation_id))


def _note_on(call: ToolCall, result: ToolResult) -> dict[str, Any] | None:
    if result.waiting or result.is_followed:
        followed = {"operation_id": result.fields["id"], "is_followed": result.is_followed}
        return {CALL_DIGEST: call.digest, **followed}
    if result.fields.get("refused") == "possible_duplicate":
        return {CALL_DIGEST: call.digest, "duplicate": dict(result.fields)}
    return None


@dataclass
class _Siblings:
    """What the tool calls in one run of a node share."""

    notes: dict[str, dict[str, Any]] = field(default_factory=dict)
    running: set[asyncio.Event] = field(default_factory=set)


_siblings_by_task: WeakValueDictionary[str, _Siblings] = WeakValueDictionary()
_siblings_lock = threading.Lock()


class _Node:
    """The run of a tool node, as one of its tool calls sees it."""

    def __init__(self, runtime: ToolRuntime) -> None:
        self.runtime = runtime
        self.call_id = str(runtime.tool_call_id)
        self._settings = runtime.config.get("configurable", {})
        self._execution = runtime.execution_info
        self.checkpointer: Any = self._execution and self._settings.get(CONFIG_KEY_CHECKPOINTER)
        self.siblings = _Siblings()
        if self._execution and self.checkpointer:
            with _siblings_lock:
                self.siblings = _siblings_by_task.setdefault(self._execution.task_id, self.siblings)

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
