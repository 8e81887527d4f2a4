"""Real LangGraph graphs, with a scripted model, in front of a real gateway."""

import json

import pytest
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt

from effectgate.client import Client
from effectgate.client.langgraph import gateway_tools
from tests.client.world import AWKWARD
from tests.support.configs import FREE_LIMIT

ASK = {"messages": [("user", "Go on.")]}


@pytest.fixture
def tools(world):
    with Client(*world.settings()) as client:
        yield gateway_tools(client)


@pytest.fixture
def thread(request):
    return {"configurable": {"thread_id": request.node.name}}


@tool
def ask_a_person() -> str:
    """Stop the graph until someone answers."""
    return interrupt("May I?")


def calls(*each):
    listed = [{"name": name, "args": args, "id": id_} for id_, name, args in each]
    return AIMessage("", tool_calls=listed)


def graph_of(tools, *script, checkpoints=True):
    model = GenericFakeChatModel(messages=iter([*script, "Done."]))
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([*tools, ask_a_person]))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    return graph.compile(checkpointer=InMemorySaver() if checkpoints else None)


def told(state):
    return [
        {"status": each.status, **json.loads(each.content)}
        for each in state["messages"]
        if isinstance(each, ToolMessage) and each.name != "ask_a_person"
    ]


def test_a_tool_node_run_again_after_an_interrupt_has_one_effect(world, tools, thread):
    change = world.change()
    graph = graph_of(tools, calls(("call_0", "append", change), ("call_1", "ask_a_person", {})))
    assert "__interrupt__" in graph.invoke(ASK, thread)
    assert len(world.effects(change)) == 1

    [answer] = told(graph.invoke(Command(resume="yes"), thread))
    assert answer["replayed"], "the node did run again"
    assert answer["ok"] and answer["verified"]
    assert len(world.effects(change)) == 1


@pytest.mark.parametrize("checkpoints", [True, False])
def test_a_call_id_used_again_is_another_call(world, tools, thread, checkpoints):
    change = world.change()
    script = [calls(("call_0", "append", change)) for _ in range(2)]
    graph_of(tools, *script, checkpoints=checkpoints).invoke(ASK, thread if checkpoints else None)
    assert len(world.effects(change)) == 2


def test_a_model_that_asks_twice_is_told_of_the_first_call(world, tools, thread):
    change = world.change()
    graph = graph_of(tools, calls(("a", "set", change)), calls(("b", "set", change)))
    first, second = told(graph.invoke(ASK, thread))
    assert (second["id"], second["ok"], second["replayed"]) == (first["id"], True, True)
    assert len(world.effects(change)) == 1


def test_what_is_not_a_success_is_an_error_to_the_model(world, tools, thread):
    script = calls(("a", "refund", world.refund(FREE_LIMIT + 1)), ("b", "refund", {}))
    waiting, refused = told(graph_of(tools, script).invoke(ASK, thread))
    assert (waiting["status"], waiting["state"]) == ("error", "awaiting_approval")
    assert (refused["status"], refused["refused"]) == ("error", "invalid_arguments")


@pytest.mark.anyio
async def test_any_argument_name_reaches_the_gateway_from_an_async_graph(world, tools, thread):
    arguments = world.change() | AWKWARD
    [answer] = told(await graph_of(tools, calls(("a", "free", arguments))).ainvoke(ASK, thread))
    assert world.gateway.agent.get(answer["id"])["manifest"]["arguments"] == arguments
