"""Whatever holds a call in a queue or keeps it looking comes to an end, or goes to a person."""

import asyncio
from dataclasses import replace
from unittest.mock import patch

import pytest

from effectgate_journal.commands.controls import SetHalt
from effectgate_journal.model.halts import GATEWAY, Halt
from tests.simulation import configs
from tests.simulation.outages import Weather
from tests.simulation.people import ROOT
from tests.simulation.run import simulate
from tests.simulation.scenes import Stage
from tests.simulation.scripts import BOT, always

BREAKER = {"failures": 1, "pause": "200ms"}
GLOBEX = ("bot", "globex")
NO_RETRIES = {"ratio": 0, "minimum": 0, "per": "1m"}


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


def test_wait_to_resend_goes_to_a_person_once_its_window_has_passed():
    async def script(stage):
        await stage.call("ship", "error before the commit", wait_s=0)
        await asyncio.sleep(5)

    (operation,) = play(script, retry_budget=NO_RETRIES)
    assert operation.handoff.reason.code == "outcome_unknown"


@pytest.mark.parametrize("tool", ["flag", "ship"], ids=["in doubt", "between steps"])
def test_wait_for_a_retry_that_never_comes_goes_to_a_person(tool):
    async def script(stage):
        faults = ["error before the commit"] * (tool == "flag")
        operation = await stage.call(tool, *faults, wait_s=0)
        await stage.until(operation, lambda _: stage.world.target.requests)
        stage.faults("throttled")
        await asyncio.sleep(10)
        assert not stage.world.store.operation(operation.id).handoff
        await asyncio.sleep(10)

    config = configs.opened("base").config
    briefer = {tool: replace(config.tools[tool], expires_after_ms=15_000)}
    with patch.dict(config.tools, briefer):
        (operation,) = play(script, retry_budget=NO_RETRIES)
    assert operation.handoff


async def still_looking(stage, tool):
    stage.outage("503", "reads", 5)
    operation = await stage.call(tool, "request lost", wait_s=0)
    operation = await stage.ended(operation)
    assert operation.keeps_looking
    stage.faults()
    return operation


def test_cancellation_outlasts_a_handoff_that_is_taken_back():
    async def script(stage):
        await stage.act(BOT, "cancel", await still_looking(stage, "order"))
        await asyncio.sleep(8)

    (operation,) = play(script)
    assert operation.state == "cancelled"


def test_handoff_whose_target_has_moved_no_longer_claims_to_keep_looking():
    async def script(stage):
        await still_looking(stage, "undo")
        await stage.roll_out("moved")
        await asyncio.sleep(20)

    (operation,) = play(script)
    assert (operation.handoff.reason.code, operation.keeps_looking) == ("target_changed", False)


def test_operator_can_resume_what_was_taken_back_too_late_to_resend():
    async def script(stage):
        operation = await still_looking(stage, "pay")
        await asyncio.sleep(10)
        assert not stage.world.target.effects
        await stage.act(ROOT, "resume", operation)
        await asyncio.sleep(5)

    with patch.multiple(configs, DEDUPLICATION_MS=60_000), configs.reopened():
        (operation,) = play(script)
    assert operation.succeeded


def test_breaker_that_spreads_from_one_tenant_starts_afresh():
    """Or the others would inherit its long pause, and learn when its trouble began."""

    async def script(stage):
        stage.outage("500", "one tenant's writes", 40)
        for name in "abcd":
            await stage.call("note", name=name, wait_s=30)
        await stage.call("note", "error before the commit", who=GLOBEX, name="a")
        await stage.call("note", who=GLOBEX, name="b", wait_s=0)
        await asyncio.sleep(6)

    assert play(script, breaker={"failures": 1, "pause": "5s"})[-1].succeeded


def test_halt_by_an_operator_with_the_gateways_name_does_not_stand_in_for_halt_after():
    async def script(stage):
        theirs = Halt("halt_theirs", "a test", GATEWAY, tenant="globex", service="bank")
        await stage.world.serving()[0].runtime.journal.submit(SetHalt(theirs))
        await stage.ended(await stage.call("undo", "wrong effect"))
        assert {each.tenant for each in stage.world.store.halts()} == {"globex", None}

    play(script, halt_after={"validation_failures": 1, "per": "10s"})
