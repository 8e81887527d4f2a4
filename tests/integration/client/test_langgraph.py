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
from tests.integration.client.world import AWKWARD
from tests.support.configs import FREE_LIMIT

DUPLICATE, REPEAT_OF = "possible_duplicate", "effectgate_repeat_of"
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


def asked(tools, *each):
    """What a model is told of these calls, in a run of their own."""
    script = calls(*((f"call_{n}", name, arguments) for n, (name, arguments) in enumerate(each)))
    return told(graph_of(tools, script, checkpoints=False).invoke(ASK))


def test_a_model_that_asks_twice_is_refused_and_can_repeat_on_purpose(world, tools):
    change = world.change()
    [first], [second] = asked(tools, ("set", change)), asked(tools, ("set", change))
    assert (second["status"], second["ok"], second["refused"]) == ("error", False, DUPLICATE)
    assert (second["earlier"]["id"], second["earlier"]["result"]) == (first["id"], first["result"])
    assert REPEAT_OF in second["summary"] and len(world.effects(change)) == 1

    on_purpose = {**change, REPEAT_OF: second[REPEAT_OF]}
    [repeat], [stale] = asked(tools, ("set", on_purpose)), asked(tools, ("set", on_purpose))
    assert (repeat["ok"], repeat["replayed"], len(world.effects(change))) == (True, False, 2)
    assert (stale["ok"], stale[REPEAT_OF]) == (False, repeat["id"])
    assert asked(tools, ("set", {**change, REPEAT_OF: stale[REPEAT_OF]}))[0]["ok"]
    assert len(world.effects(change)) == 3


def test_only_mutations_offer_the_argument_that_repeats(tools):
    offering = {each.name for each in tools if REPEAT_OF in each.args_schema["properties"]}
    assert {each.name for each in tools} - offering == {"get"}


def test_a_repeat_that_the_framework_runs_again_has_one_effect(world, tools, thread):
    change = world.change()
    [first] = asked(tools, ("set", change))
    script = calls(("a", "set", {**change, REPEAT_OF: first["id"]}), ("b", "ask_a_person", {}))
    graph = graph_of(tools, script)
    assert "__interrupt__" in graph.invoke(ASK, thread)
    [answer] = told(graph.invoke(Command(resume="yes"), thread))
    assert (answer["ok"], answer["replayed"], len(world.effects(change))) == (True, True, 2)


def test_a_model_that_was_told_to_wait_gets_that_outcome_once(world):
    change, held = world.change(), world.target.hold_request()
    with Client(*world.settings()) as client:
        hasty = gateway_tools(client, wait_s=0)
        [first], [unfinished] = asked(hasty, ("set", change)), asked(hasty, ("set", change))
        assert (first["ok"], unfinished["ok"], unfinished["id"]) == (False, False, first["id"])
        held.release()
        client.wait(first["id"])
        [outcome], [later] = asked(hasty, ("set", change)), asked(hasty, ("set", change))
    assert (outcome["ok"], outcome["id"], outcome["replayed"]) == (True, first["id"], True)
    assert (later["ok"], later["refused"], len(world.effects(change))) == (False, DUPLICATE, 1)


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
