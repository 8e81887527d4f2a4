"""Real Pydantic AI runs, with a scripted model, in front of a real gateway."""

import json

import pytest
from pydantic_ai import (
    Agent,
    ModelMessagesTypeAdapter,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
)
from pydantic_ai.models.function import FunctionModel

from effectgate.client import AsyncClient
from effectgate.client.pydantic_ai import gateway_tools
from tests.integration.client.world import AWKWARD
from tests.support.configs import APPROVED_LIMIT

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


async def test_a_model_that_asks_twice_is_refused_and_can_repeat_on_purpose(world):
    change = world.change()
    _, second = told(await run(world, ToolCallPart("set", change), ToolCallPart("set", change)))
    assert (second["outcome"], second["refused"]) == ("failed", "possible_duplicate")
    assert len(world.effects(change)) == 1

    on_purpose = change | {"effectgate_repeat_of": second["effectgate_repeat_of"]}
    [repeat] = told(await run(world, ToolCallPart("set", on_purpose)))
    assert (repeat["ok"], len(world.effects(change))) == (True, 2)
