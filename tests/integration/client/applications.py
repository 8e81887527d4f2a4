"""The same small application in each framework, with a scripted model.

Each keeps a paused run in a file and nowhere else, and builds its client, tools and agent afresh
for every `start` and `resume`. A script lists the model's turns, and a turn lists its tool calls as
(tool, arguments). The model finds its place in the script from the conversation.
"""

import asyncio
import json
import pickle
from dataclasses import dataclass, field
from pathlib import Path

import agents
import pydantic_ai
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from effectgate.client import AsyncClient, Client, langgraph, openai_agents
from effectgate.client import pydantic_ai as pydantic_tools


@dataclass
class Application:
    """`start` and `resume` return the ids of the operations that the run now waits for."""

    settings: tuple
    folder: Path
    script: list
    streams: bool = False
    options: dict = field(default_factory=dict)

    def start(self):
        return self._run(None)

    def resume(self, *, rejecting=()):
        """Say yes to each waiting call, on the framework's side, except to these operations."""
        return self._run(rejecting)

    @property
    def told(self):
        """The tool results in the model's latest request, in the order of the script."""
        results = json.loads((self.folder / "told").read_text())
        return [json.loads(results[call_id]) for call_id in sorted(results)]

    @property
    def _saved(self):
        return self.folder / "saved"

    def _next_turn(self, results):
        """Take the results by call id, and return the next calls as (id, tool, arguments)."""
        (self.folder / "told").write_text(json.dumps(results))
        for turn, calls in enumerate(self.script):
            if f"call_{turn}_0" not in results:
                return [(f"call_{turn}_{n}", *each) for n, each in enumerate(calls)]
        return []


class LangGraph(Application):
    def _run(self, rejecting):
        saver, thread = InMemorySaver(), {"configurable": {"thread_id": str(self.folder)}}
        stores = saver.storage, saver.writes, saver.blobs
        given = {"messages": [("user", "Go on.")]}
        if rejecting is not None:
            *contents, waiting = pickle.loads(self._saved.read_bytes())
            for store, content in zip(stores, contents, strict=True):
                store.update(content)
            given = Command(resume=waiting[0] not in rejecting)
        with Client(*self.settings) as client:
            graph = StateGraph(MessagesState)
            graph.add_node("model", self._model)
            graph.add_node("tools", ToolNode(langgraph.gateway_tools(client, **self.options)))
            graph.add_edge(START, "model")
            graph.add_conditional_edges("model", tools_condition)
            graph.add_edge("tools", "model")
            compiled = graph.compile(checkpointer=saver)
            if self.streams:
                last = asyncio.run(_last_of(compiled.astream(given, thread)))
            else:
                last = compiled.invoke(given, thread)
        waiting = [each.value["operation_id"] for each in last.get("__interrupt__", ())]
        self._saved.write_bytes(pickle.dumps([*map(dict, stores), waiting]))
        return waiting

    def _model(self, state):
        results = (each for each in state["messages"] if isinstance(each, ToolMessage))
        turn = self._next_turn({each.tool_call_id: each.content for each in results})
        calls = [{"id": id_, "name": name, "args": args} for id_, name, args in turn]
        return {"messages": [AIMessage("", tool_calls=calls)]}


async def _last_of(stream):
    return [each async for each in stream][-1]


class OpenAIAgents(Application):
    def _run(self, rejecting):
        return asyncio.run(self._run_async(rejecting))

    async def _run_async(self, rejecting):
        async with AsyncClient(*self.settings) as client:
            tools = await openai_agents.gateway_tools(
                client, run_id=lambda tool: tool.context["run"], **self.options
            )
            model = ScriptedModel([{"responder": self._model}] * (len(self.script) + 1))
            agent = agents.Agent(name="support", model=model, tools=tools)
            given, options = "Go on.", {"context": {"run": str(self.folder)}}
            if rejecting is not None:
                given, options = (
                    await agents.RunState.from_string(agent, self._saved.read_text()),
                    {},
                )
                for each in given.get_interruptions():
                    is_rejected = openai_agents.waiting_operation(each) in rejecting
                    (given.reject if is_rejected else given.approve)(each)
            options["run_config"] = agents.RunConfig(tracing_disabled=True)
            if self.streams:
                result = agents.Runner.run_streamed(agent, given, **options)
                await _last_of(result.stream_events())
            else:
                result = await agents.Runner.run(agent, given, **options)
        self._saved.write_text(result.to_state().to_string())
        return [openai_agents.waiting_operation(each) for each in result.interruptions]

    def _model(self, request):
        results = (each for each in request.input if each.get("type") == "function_call_output")
        turn = self._next_turn({each["call_id"]: each["output"] for each in results})
        calls = [function_call(name, args, call_id=id_) for id_, name, args in turn]
        return calls or [assistant_message("Done.")]


class PydanticAI(Application):
    def _run(self, rejecting):
        return asyncio.run(self._run_async(rejecting))

    async def _run_async(self, rejecting):
        options = {"user_prompt": "Go on."}
        if rejecting is not None:
            history, waiting = json.loads(self._saved.read_text())
            answers = {call_id: each not in rejecting for call_id, each in waiting.items()}
            options = {
                "message_history": pydantic_ai.ModelMessagesTypeAdapter.validate_json(history),
                "deferred_tool_results": pydantic_ai.DeferredToolResults(approvals=answers),
            }
        async with AsyncClient(*self.settings) as client:
            agent = pydantic_ai.Agent(
                FunctionModel(self._model, stream_function=self._stream),
                tools=await pydantic_tools.gateway_tools(client, **self.options),
                output_type=[str, pydantic_ai.DeferredToolRequests],
            )
            if self.streams:
                async with agent.run_stream(**options) as result:
                    output = await result.get_output()
            else:
                result = await agent.run(**options)
                output = result.output
        waiting = {
            call.tool_call_id: output.metadata[call.tool_call_id]["operation_id"]
            for call in getattr(output, "approvals", ())
        }
        self._saved.write_text(json.dumps([result.all_messages_json().decode(), waiting]))
        return list(waiting.values())

    def _calls(self, messages):
        parts = (part for message in messages for part in message.parts)
        results = (each for each in parts if isinstance(each, pydantic_ai.ToolReturnPart))
        return self._next_turn({each.tool_call_id: each.content for each in results})

    async def _model(self, messages, info):
        turn = self._calls(messages)
        calls = [pydantic_ai.ToolCallPart(name, args, id_) for id_, name, args in turn]
        return pydantic_ai.ModelResponse(calls or [pydantic_ai.TextPart("Done.")])

    async def _stream(self, messages, info):
        yield {
            n: DeltaToolCall(name, json.dumps(args), tool_call_id=id_)
            for n, (id_, name, args) in enumerate(self._calls(messages))
        } or "Done."


APPLICATIONS = {each.__name__: each for each in (LangGraph, OpenAIAgents, PydanticAI)}
