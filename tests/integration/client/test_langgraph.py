"""Real LangGraph graphs, with a scripted model, in front of a real gateway."""

import json

import pytest
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, Send, interrupt

from effectgate.client import Client
from effectgate.client.langgraph import gateway_tools
from tests.integration.client.world import AWKWARD
from tests.support.configs import FREE_LIMIT

DUPLICATE = "possible_duplicate"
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


def test_a_graph_without_a_checkpointer_does_not_pause_and_its_model_gets_errors(
    world, tools, thread
):
    script = calls(("a", "refund", world.refund(FREE_LIMIT + 1)), ("b", "refund", {}))
    waiting, refused = told(graph_of(tools, script, checkpoints=False).invoke(ASK, thread))
    assert (waiting["status"], waiting["state"]) == ("error", "awaiting_approval")
    assert (refused["status"], refused["refused"]) == ("error", "invalid_arguments")


@pytest.mark.anyio
async def test_any_argument_name_reaches_the_gateway_from_an_async_graph(world, tools, thread):
    arguments = world.change() | AWKWARD
    [answer] = told(await graph_of(tools, calls(("a", "free", arguments))).ainvoke(ASK, thread))
    assert world.gateway.agent.get(answer["id"])["manifest"]["arguments"] == arguments


def test_an_answer_by_id_reaches_only_the_call_that_asked(world, tools, thread):
    refund = world.refund(FREE_LIMIT + 1)
    graph = graph_of(tools, calls(("a", "refund", refund), ("b", "ask_a_person", {})))
    [approval] = graph.invoke(ASK, thread)["__interrupt__"]
    assert (approval.value["tool"], approval.value["arguments"]) == ("refund", refund)
    world.gateway.approver.approve(approval.value["operation_id"])
    [question] = graph.invoke(Command(resume={approval.id: True}), thread)["__interrupt__"]
    assert question.value == "May I?"
    state = graph.invoke(Command(resume={question.id: "You may."}), thread)
    assert told(state)[0]["verified"] and state["messages"][-2].content == "You may."
    assert len(world.effects(refund)) == 1


def test_a_no_to_another_question_or_call_cancels_nothing(world, tools, thread):
    refunds = [(id_, "refund", world.refund(FREE_LIMIT + 1)) for id_ in "bc"]
    graph = graph_of(tools, calls(("a", "ask_a_person", {}), *refunds))
    graph.invoke(ASK, thread)
    [first] = graph.invoke(Command(resume=False), thread)["__interrupt__"]
    assert first.value["tool_call_id"] == "b"
    assert graph.invoke(Command(resume=True), thread)["__interrupt__"][0].id == first.id
    [second] = graph.invoke(Command(resume=False), thread)["__interrupt__"]
    assert graph.invoke(Command(resume=True), thread)["__interrupt__"][0].id == second.id
    states = [world.gateway.agent.get(each.value["operation_id"]) for each in (first, second)]
    assert [each["state"] for each in states] == ["cancelled", "awaiting_approval"]


@pytest.mark.parametrize("is_subgraph", [False, True])
def test_calls_that_are_tasks_of_their_own_pause_together(world, tools, thread, is_subgraph):
    asking = calls(*((id_, "refund", world.refund(FREE_LIMIT + 1)) for id_ in "ab"))
    graph = StateGraph(MessagesState).add_node("tools", ToolNode(tools))
    graph.add_conditional_edges(START, lambda _: [Send("tools", [c]) for c in asking.tool_calls])
    if is_subgraph:
        graph = StateGraph(MessagesState).add_node("in", graph.compile()).add_edge(START, "in")
    graph = graph.compile(checkpointer=InMemorySaver())
    paused = graph.invoke({"messages": [asking]}, thread)["__interrupt__"]
    yes, no = sorted(paused, key=lambda each: each.value["tool_call_id"])
    world.gateway.approver.approve(yes.value["operation_id"])
    state = graph.invoke(Command(resume={yes.id: True, no.id: False}), thread)
    assert [each["state"] for each in told(state)] == ["outcome_verified", "cancelled"]


def test_a_rejected_call_is_proposed_again_only_once_the_user_has_spoken(world, tools, thread):
    refund = world.refund(FREE_LIMIT + 1)
    graph = graph_of(tools, calls(("a", "refund", refund)), "No.", calls(("b", "refund", refund)))
    [first] = graph.invoke(ASK, thread)["__interrupt__"]
    world.gateway.approver.reject(first.value["operation_id"])
    assert "__interrupt__" not in graph.invoke(Command(resume=True), thread)
    [second] = graph.invoke({"messages": [("user", "Ask again.")]}, thread)["__interrupt__"]
    assert second.value["operation_id"] != first.value["operation_id"]


def test_a_call_whose_arguments_were_edited_is_not_reported_as_made(world, tools, thread):
    refund = world.refund(FREE_LIMIT + 2)
    graph = graph_of(tools, calls(("a", "refund", refund)))
    state = graph.invoke(ASK, thread)
    world.gateway.approver.approve(state["__interrupt__"][0].value["operation_id"])
    edited = calls(("a", "refund", {**refund, "amount": FREE_LIMIT + 1}))
    edited.id = state["messages"][-1].id
    [answer] = told(graph.invoke(Command(resume=True, update={"messages": [edited]}), thread))
    assert not answer["ok"] and "nothing was sent with the new ones" in answer["summary"]
