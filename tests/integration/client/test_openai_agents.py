"""Real OpenAI Agents SDK runs, with a scripted model, in front of a real gateway."""

import json

import pytest
from agents import Agent, RunConfig, Runner, ToolCallOutputItem
from agents.testing import ScriptedModel, assistant_message, function_call

from effectgate.client import AsyncClient
from effectgate.client.openai_agents import gateway_tools
from tests.support.configs import APPROVED_LIMIT

pytestmark = pytest.mark.anyio


async def run(world, run_id, *calls):
    """What the model is told of each call."""
    model = ScriptedModel([calls, [assistant_message("Done.")]])
    async with AsyncClient(*world.settings()) as client:
        tools = await gateway_tools(client, run_id=lambda context: context.context)
        agent = Agent(name="support", model=model, tools=tools)
        config = RunConfig(tracing_disabled=True)
        result = await Runner.run(agent, "Go on.", context=run_id, run_config=config)
    outputs = [each for each in result.new_items if isinstance(each, ToolCallOutputItem)]
    return [json.loads(each.output) for each in outputs]


async def test_the_key_comes_from_the_run_and_the_call(world):
    change = world.change()
    call = function_call("append", change, call_id="call_0")
    [first], [again] = await run(world, "run-1", call), await run(world, "run-1", call)
    assert (again["id"], again["ok"], again["replayed"]) == (first["id"], True, True)
    assert len(world.effects(change)) == 1

    await run(world, "run-2", call)
    assert len(world.effects(change)) == 2


async def test_the_model_is_told_what_is_not_a_success(world):
    denied, *garbled = await run(
        world,
        "run-3",
        function_call("refund", world.refund(APPROVED_LIMIT + 1), call_id="a"),
        function_call("refund", '{"charge": ', call_id="b"),
        function_call("refund", "[]", call_id="c"),
    )
    assert (denied["ok"], denied["state"]) == (False, "denied")
    assert [each["refused"] for each in garbled] == ["invalid_arguments"] * 2


async def test_a_model_that_asks_twice_is_refused_and_can_repeat_on_purpose(world):
    change = world.change()
    call = function_call("set", change, call_id="a")
    await run(world, "run-4", call)
    [second] = await run(world, "run-5", call)
    assert (second["ok"], second["refused"]) == (False, "possible_duplicate")
    assert len(world.effects(change)) == 1

    on_purpose = change | {"effectgate_repeat_of": second["effectgate_repeat_of"]}
    [repeat] = await run(world, "run-5", function_call("set", on_purpose, call_id="b"))
    assert (repeat["ok"], len(world.effects(change))) == (True, 2)
