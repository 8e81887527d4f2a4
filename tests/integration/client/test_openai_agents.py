"""Real OpenAI Agents SDK runs, with a scripted model, in front of a real gateway."""

import asyncio
import json

import agents
import pytest
from agents import Agent, RunConfig, Runner, ToolCallOutputItem
from agents.testing import ScriptedModel, assistant_message, function_call

from effectgate.client import AsyncClient
from effectgate.client.openai_agents import gateway_tools, waiting_operation
from tests.support.configs import APPROVED_LIMIT, FREE_LIMIT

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


@pytest.fixture
async def refunding(world, request):
    """An agent whose model asks for a refund that needs approval, and that refund's arguments."""
    refund = world.refund(FREE_LIMIT + 1)
    script = [[function_call("refund", refund, call_id="a")], [assistant_message("Done.")]]
    async with AsyncClient(*world.settings()) as client:
        tools = await gateway_tools(client, run_id=lambda _: request.node.name)
        refunds = [each for each in tools if each.name == "refund"]
        yield Agent(name="support", model=ScriptedModel(script), tools=refunds), refund


def is_proposed(world, arguments):
    latest = world.gateway.agent.read("/v1/operations", limit=5)["items"]
    return any(each["manifest"]["arguments"] == arguments for each in latest)


async def test_a_tools_guardrail_stops_a_call_before_anyone_is_asked(world, refunding):
    agent, refund = refunding
    refusal = agents.ToolGuardrailFunctionOutput.reject_content("No refunds.")
    agent.tools[0].tool_input_guardrails = [agents.ToolInputGuardrail(lambda _: refusal)]
    result = await Runner.run(agent, "Go on.")
    assert result.final_output == "Done." and not is_proposed(world, refund)


async def test_a_call_waits_for_the_runs_input_guardrail_and_its_hooks(world, refunding):
    (agent, refund), started = refunding, asyncio.Event()

    class Hooks(agents.RunHooks):
        async def on_tool_start(self, *_):
            started.set()

    async def trips(*_):
        await started.wait()
        async with AsyncClient(*world.settings()) as client:
            await client.call("set", world.change())  # which gives the tool time to overtake
        return agents.GuardrailFunctionOutput(None, tripwire_triggered=True)

    agent.input_guardrails = [agents.InputGuardrail(trips)]
    with pytest.raises(agents.InputGuardrailTripwireTriggered):
        await Runner.run(agent, "Go on.", hooks=Hooks())
    assert not is_proposed(world, refund)


async def test_always_approve_approves_nothing_at_the_gateway(world, refunding):
    agent, refund = refunding
    paused = await Runner.run(agent, "Go on.")
    [interruption], state = paused.interruptions, paused.to_state()
    assert (interruption.name, json.loads(interruption.arguments)) == ("refund", refund)
    state.approve(interruption, always_approve=True)
    result = await Runner.run(agent, state)
    [output] = [each.output for each in result.new_items if isinstance(each, ToolCallOutputItem)]
    told = json.loads(output)
    assert (told["id"], told["state"]) == (waiting_operation(interruption), "awaiting_approval")
    assert result.context_wrapper.usage.requests == 2 and not world.effects(refund)


async def test_the_applications_own_approval_comes_before_the_gateways(world, refunding):
    agent, refund = refunding
    agent.tools[0].needs_approval = True
    result = await Runner.run(agent, "Go on.")
    assert waiting_operation(result.interruptions[0]) is None and not is_proposed(world, refund)
    for is_the_gateways in False, True:
        [interruption], state = result.interruptions, result.to_state()
        if is_the_gateways:
            world.gateway.approver.approve(waiting_operation(interruption))
        state.approve(interruption)
        result = await Runner.run(agent, state)
    assert result.final_output == "Done." and len(world.effects(refund)) == 1
