"""Faults found here, scripted: a seed stops meeting its race when the engine's timing changes.

Each script takes the storm's place. The calm and every check follow as for any seed.
"""

import asyncio
from collections import defaultdict

import pytest

from effectgate.engine import acts
from effectgate.engine.admit import Proposal
from tests.simulation.people import ROOT
from tests.simulation.run import simulate

BOT, VAL = ("bot", "acme"), ("val", "acme")


def always(world, *faults):
    world.chance.rates = defaultdict(float, dict.fromkeys(faults, 1.0))


async def call(world, people, tool, amount, *faults):
    always(world)
    await asyncio.sleep(3)  # for any replica that failed to start
    always(world, *faults)
    proposal = Proposal(tool, {"name": "a", "amount": amount, "region": "eu"})
    return (await people.propose(BOT, proposal)).operation


async def until(world, operation, holds):
    async with asyncio.timeout(20):
        while not holds(operation := world.store.operation(operation.id)):
            await asyncio.sleep(0.001)
    return operation


def play(script):
    run = simulate(0, script)
    assert not run.violations, str(run)
    return list(run.story.lives.values())


def test_compensation_is_not_sent_once_the_original_is_found_not_applied():
    async def script(world, people):
        original = await call(world, people, "ship", 300, "request lost")
        await people.act(VAL, "approve", original)
        original = await until(world, original, lambda op: op.handoff)
        await people.act(BOT, "compensate", original)
        await people.act(ROOT, "resolve", original)

    original, undo = play(script)
    assert (original.end.state, undo.end.state, undo.requests) == ("failed", "cancelled", [])


def test_compensation_is_not_sent_once_the_request_in_flight_is_refused():
    async def script(world, people):
        original = await call(world, people, "ship", 10, "throttled")
        owner = next(e for e in world.serving() if e.core.lease.replica == original.owner)
        owner.process.freeze()
        owner.serving = False
        await people.act(BOT, "compensate", original)
        owner.process.thaw()
        owner.serving = True

    original, undo = play(script)
    assert (original.effects, undo.end.state, undo.requests) == ([], "cancelled", [])


@pytest.mark.parametrize("tool", ["flag", "ship"])
def test_finding_of_not_applied_is_refused_if_an_attempt_overtook_it(tool, monkeypatch):
    async def slowly(*arguments, real=acts.decide):
        await asyncio.sleep(1)
        return await real(*arguments)

    monkeypatch.setattr(acts, "decide", slowly)

    async def script(world, people):
        operation = await call(world, people, tool, 10, "error before the commit")
        operation = await until(world, operation, lambda op: op.state == "outcome_unknown")
        world.policy_down_until_s = world.clock.now_s + 0.4  # so that the resend comes second
        always(world, "error after the commit")
        await people.act(ROOT, "resolve", operation)
        assert world.calls[-1].refusal == "wrong_state"

    (life,) = play(script)
    assert life.effects


def test_approval_that_a_reload_made_needless_is_noticed_after_a_policy_outage():
    async def script(world, people):
        always(world)
        await asyncio.sleep(3)
        world.roll_out("stricter")
        operation = await call(world, people, "mail", 60)
        assert operation.state == "awaiting_approval"
        await asyncio.sleep(1)
        world.policy_down_until_s = world.clock.now_s + 1
        world.roll_out("base")

    (life,) = play(script)
    assert (len(life.effects), life.of("approval_given")) == (1, [])
