"""Whatever holds a call in a queue or keeps it looking comes to an end, or goes to a person."""

import asyncio

import pytest

from tests.simulation.outages import Weather
from tests.simulation.run import simulate
from tests.simulation.scenes import Stage
from tests.simulation.scripts import always

BREAKER = {"failures": 1, "pause": "200ms"}


def play(script, **settings):
    """Each operation as the script left it, before the calm."""
    found = []

    async def staged(world, people):
        always(world)
        while len(world.serving()) < world.size:
            await asyncio.sleep(0.1)
        await script(Stage(world, people))
        found.extend(sorted(world.store.operations(), key=lambda each: each.number))

    run = simulate(0, staged, Weather(settings=settings, replicas=1))
    assert not run.violations, str(run)
    return found


async def open_the_breaker(stage):
    await stage.ended(await stage.call("mail", "error before the commit", name="z", wait_s=0))
    stage.faults()


def fail_reads(stage, picks):
    """With a 503, while the target is otherwise well."""
    target, read = stage.world.target, stage.world.target.read

    def failing(http, *more):
        outages = target.outages
        if picks(dict(http.query)["reference"]):
            target.outages = []
            stage.outage("503", "reads", 1)
        try:
            return read(http, *more)
        finally:
            target.outages = outages

    target.read = failing


def test_breaker_of_a_service_with_no_room_to_queue_still_closes():
    async def script(stage):
        await open_the_breaker(stage)
        assert await stage.call("mail", name="a") is None
        await asyncio.sleep(1)
        for name in "bc":
            await stage.call("mail", name=name)
            await asyncio.sleep(0.5)

    _, *later = play(script, breaker=BREAKER, max_queued=0)
    assert [each.succeeded for each in later] == [True, True]


@pytest.mark.parametrize("last", ["flag", "undo"], ids=["as safe", "riskier"])
def test_calls_whose_pre_reads_always_fail_do_not_take_every_trial(last):
    async def script(stage):
        bad = set()
        fail_reads(stage, lambda id: id in bad or not is_known)
        is_known = False
        for name in "ab":
            bad.add((await stage.call("flag", name=name, wait_s=0)).id)
        await asyncio.sleep(1)
        is_known = True
        await stage.call(last, name="c", wait_s=0)
        await asyncio.sleep(30 if last == "flag" else 400)
        bad.clear()

    *_, good = play(script, breaker={"failures": 1, "pause": "5s"})
    assert good.succeeded


def test_read_that_fails_until_the_call_is_made_does_not_hold_it_for_good():
    async def script(stage):
        await stage.call("undo", "connection refused", name="a", wait_s=0.01)
        stage.faults()
        fail_reads(stage, lambda id: not stage.world.target.effects_of(id, "main"))
        await asyncio.sleep(290)
        assert not stage.world.target.effects
        await asyncio.sleep(20)

    (operation,) = play(script, breaker={"failures": 1, "pause": "5s"})
    assert operation.succeeded


def test_reads_that_a_trial_makes_use_up_no_deadline():
    async def script(stage):
        stage.outage("hangs", "reads", 10)
        await stage.call("undo", "connection refused", wait_s=0.01)
        stage.faults()
        await asyncio.sleep(12)

    (operation,) = play(script, breaker=BREAKER)
    assert operation.succeeded
