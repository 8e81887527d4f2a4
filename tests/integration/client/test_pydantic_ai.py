"""Real Pydantic AI runs, with a scripted model, in front of a real gateway."""

import json

import pytest
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    ModelMessagesTypeAdapter,
    ModelResponse,
    TextPart,
    ToolApproved,
    ToolCallPart,
    ToolReturnPart,
)
from pydantic_ai.messages import repair_messages
from pydantic_ai.models.function import FunctionModel

from effectgate.client import AsyncClient
from effectgate.client.pydantic_ai import gateway_tools
from tests.integration.client.world import AWKWARD
from tests.support.configs import APPROVED_LIMIT, FREE_LIMIT

pytestmark = pytest.mark.anyio


async def run(world, *calls, history=None):
    """Every message of a run in which the model makes these calls, one at each step."""
    script = iter([*calls, TextPart("Done.")])
    async with AsyncClient(*world.settings()) as client:
        model = FunctionModel(lambda *_: ModelResponse([next(script)]))
        agent = Agent(model, tools=await gateway_tools(client))
        result = await agent.run(None if history else "Go on.", message_history=history)
    return ModelMessagesTypeAdapter.validate_json(result.all_messages_json())


def told(messages):
    return [
        {"outcome": part.outcome, **json.loads(part.content)}
        for message in messages
        for part in message.parts
        if isinstance(part, ToolReturnPart)
    ]


async def test_going_on_from_a_history_saved_before_the_tool_returned_has_one_effect(world):
    change = world.change()
    messages = await run(world, ToolCallPart("append", change, "call_0"))
    [first], [again] = told(messages), told(await run(world, history=messages[:2]))
    assert (again["id"], again["ok"], again["replayed"]) == (first["id"], True, True)
    assert len(world.effects(change)) == 1


async def test_a_call_id_used_again_in_a_run_or_in_another_is_another_call(world):
    change = world.change()
    call = ToolCallPart("append", change, "call_0")
    await run(world, call, call)
    await run(world, call)
    assert len(world.effects(change)) == 3


async def test_a_denial_is_a_failed_tool_and_any_argument_name_gets_through(world):
    arguments = world.change() | AWKWARD
    too_much = ToolCallPart("refund", world.refund(APPROVED_LIMIT + 1))
    denied, done = told(await run(world, too_much, ToolCallPart("free", arguments)))
    assert (denied["outcome"], denied["state"]) == ("failed", "denied")
    assert world.gateway.agent.get(done["id"])["manifest"]["arguments"] == arguments


async def test_a_run_that_cannot_end_with_deferred_requests_does_not_pause(world):
    [waiting] = told(await run(world, ToolCallPart("refund", world.refund(FREE_LIMIT + 1))))
    assert (waiting["outcome"], waiting["state"]) == ("failed", "awaiting_approval")


@pytest.fixture
async def paused(world):
    """An agent, and its run that has paused on a refund. Only that run has the output type."""
    script = iter([ToolCallPart("refund", world.refund(FREE_LIMIT + 1), "a"), TextPart("Done.")])
    async with AsyncClient(*world.settings()) as client:
        model = FunctionModel(lambda *_: ModelResponse([next(script)]))
        agent = Agent(model, tools=await gateway_tools(client))
        yield agent, await agent.run("Go on.", output_type=[str, DeferredToolRequests])


async def test_an_approval_with_other_arguments_cancels_the_call(world, paused):
    agent, first = paused
    smaller = first.output.metadata["a"]["arguments"] | {"amount": 1}
    answers = first.output.build_results(approvals={"a": ToolApproved(override_args=smaller)})
    result = await agent.run(message_history=first.all_messages(), deferred_tool_results=answers)
    [answer] = told(result.all_messages())
    assert (answer["ok"], answer["state"], world.effects(smaller)) == (False, "cancelled", [])


async def test_a_denial_of_a_call_that_ran_is_a_success_in_the_history(world, paused):
    agent, first = paused
    operation_id = first.output.metadata["a"]["operation_id"]
    world.gateway.approver.approve(operation_id)
    world.gateway.agent.wait_for_state(operation_id, "outcome_verified")
    answers = first.output.build_results(approvals={"a": False})
    result = await agent.run(message_history=first.all_messages(), deferred_tool_results=answers)
    [answer] = told(result.new_messages())
    assert (answer["outcome"], answer["verified"]) == ("success", True)


async def test_a_waiting_call_that_is_dropped_from_the_conversation_is_cancelled(world, paused):
    agent, first = paused
    await agent.run("Never mind.", message_history=repair_messages(first.all_messages()))
    operation_id = first.output.metadata["a"]["operation_id"]
    assert world.gateway.agent.get(operation_id)["state"] == "cancelled"
