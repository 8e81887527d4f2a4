"""What a script needs. It takes the storm's place; the calm and every check follow as ever."""

import asyncio
from collections import defaultdict

from effectgate.engine.proposals import Proposal
from tests.simulation.outages import Weather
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


def play(script, seed=0, **settings):
    run = simulate(seed, script, Weather(settings=settings))
    assert not run.violations, str(run)
    return list(run.story.lives.values())
