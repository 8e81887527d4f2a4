"""Faults found here, scripted: a seed stops meeting its race when the engine's timing changes."""

import asyncio
from functools import partial
from math import inf

import pytest

from effectgate.engine import admit, driver, operator_actions
from effectgate.engine.next_action import Sleep
from effectgate.engine.proposals import Proposal
from effectgate.interface import controls
from effectgate.runtime.runtime import Runtime
from effectgate_journal.commands.dispatch import StartAttempt
from tests.simulation import configs
from tests.simulation.people import ROOT
from tests.simulation.scripts import BOT, VAL, always, call, play, until


def slow_down(monkeypatch, module):
    """Each decision that the module asks for takes a second."""

    async def slowly(*arguments, real=module.decide):
        await asyncio.sleep(1)
        return await real(*arguments)

    monkeypatch.setattr(module, "decide", slowly)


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
        owner = next(e for e in world.serving() if e.runtime.lease.replica == original.owner)
        owner.process.freeze()
        owner.serving = False
        assert not await people.act(BOT, "compensate", original)
        forced = partial(
            operator_actions.compensate, operation_id=original.id, reason=None, force=True
        )
        await people.ask(ROOT, "compensate", original, forced)
        owner.process.thaw()
        owner.serving = True

    original, undo = play(script)
    assert (original.effects, undo.end.state, undo.requests) == ([], "cancelled", [])


@pytest.mark.parametrize("tool", ["flag", "ship"])
@pytest.mark.parametrize("when", ["before it arrived", "while it was judged"])
def test_finding_of_not_applied_is_refused_if_an_attempt_overtook_it(tool, when, monkeypatch):
    slow_down(monkeypatch, operator_actions)

    async def script(world, people):
        operation = await call(world, people, tool, 10, "error before the commit")
        operation = await until(world, operation, lambda op: op.state == "outcome_unknown")
        world.policy_down_until_s = world.clock.now_s + 0.4  # so that the resend comes second
        always(world, "error after the commit")
        finding = {"finding": "not_applied", "evidence": "the ledger"}
        if when == "before it arrived":
            finding["attempt_id"] = operation.steps[0].attempts[-1].id
            await until(world, operation, lambda op: op.handoff)
        request = partial(operator_actions.resolve, operation_id=operation.id, **finding)
        await people.ask(ROOT, "resolve", operation, request)
        assert world.calls[-1].refusal == "wrong_state"

    (life,) = play(script)
    assert life.effects


@pytest.mark.parametrize("next_step", ["in doubt", "halted"])
def test_finding_of_applied_that_is_sent_twice_passes_over_no_step(next_step):
    async def script(world, people):
        operation = await call(world, people, "ship", 10, "error after the commit")
        operation = await until(world, operation, lambda op: op.handoff)
        await asyncio.sleep(configs.TIMEOUT_MS / 1000)
        always(world, "error before the commit")
        finding = {"finding": "applied", "evidence": "the ledger", "result": 1}
        if next_step == "halted":
            await people.ask(ROOT, "halt", {}, partial(controls.halt, reason="a test"))
        else:
            finding["attempt_id"] = operation.steps[0].attempts[-1].id
        request = partial(operator_actions.resolve, operation_id=operation.id, **finding)
        for refusal in (None, "wrong_state"):
            await people.ask(ROOT, "resolve", operation, request)
            assert world.calls[-1].refusal == refusal
            await asyncio.sleep(1)

    (life,) = play(script)
    assert [each.data["finding"] for each in life.of("resolved")].count("applied") == 1


def test_resume_does_not_lift_a_cancel_that_overtook_it(monkeypatch):
    slow_down(monkeypatch, operator_actions)

    async def script(world, people):
        operation = await call(world, people, "flag", 10, "error before the commit")
        operation = await until(world, operation, lambda op: op.handoff)
        always(world)
        resuming = asyncio.ensure_future(people.act(ROOT, "resume", operation))
        await asyncio.sleep(0.5)
        assert (await people.act(BOT, "cancel", operation)).stop
        await resuming

    (life,) = play(script)
    assert life.effects == []


def test_failed_probe_is_not_forgotten_when_its_commit_fails():
    async def script(world, people):
        operation = await call(world, people, "order", 10)
        await until(world, operation, lambda op: op.probes)
        (effect,), readings = world.target.effects, len(world.target.readings)
        effect.shows_ms, world.store.down_until_s = inf, inf
        async with asyncio.timeout(20):
            while len(world.target.readings) == readings:
                await asyncio.sleep(0.001)
        effect.shows_ms, world.store.down_until_s = 0, world.clock.now_s + 0.15

    (life,) = play(script)
    rounds = [each.data["results"][0] for each in life.of("probed")]
    assert [each["verdict"] for each in rounds[:3]] == ["pass", "fail", "pass"]
    assert life.end.at_ms - rounds[2]["at_ms"] >= configs.HOLD_FOR_MS


def test_pause_before_a_rest_does_not_lose_the_time_to_ask_again(monkeypatch):
    async def script(world, people):
        def pausing(*arguments, real=driver.next_action):
            move = real(*arguments)
            if isinstance(move, Sleep) and arguments[0].wait:
                world.clock.now_s += 0.25
                monkeypatch.setattr(driver, "next_action", real)
            return move

        monkeypatch.setattr(driver, "next_action", pausing)
        operation = await call(world, people, "ship", 10)
        world.policy_down_until_s = inf
        await until(world, operation, lambda op: op.wait)
        world.policy_down_until_s = world.clock.now_s + 0.1

    (life,) = play(script)
    assert life.end.state == "outcome_verified"


def test_decision_that_grew_old_while_its_attempt_was_committed_is_taken_again(monkeypatch):
    async def slowly(runtime, operation, command, real=Runtime.record):
        if isinstance(command, StartAttempt) and operation.open_index == 1:
            monkeypatch.setattr(Runtime, "record", real)
            await asyncio.sleep(6)
        return await real(runtime, operation, command)

    async def script(world, people):
        assert not world.shared, "a lease would run out first"
        monkeypatch.setattr(Runtime, "record", slowly)
        await until(world, await call(world, people, "ship", 10), lambda op: op.ending)

    (life,) = play(script, seed=5)
    outcomes = [each.data["outcome"] for each in life.of("attempt_finished")]
    assert outcomes == ["applied", "not_sent", "applied"]


def test_call_still_being_judged_when_its_gateway_stops_commits_no_attempt(monkeypatch):
    slow_down(monkeypatch, admit)

    async def script(world, people):
        always(world)
        await asyncio.sleep(3)
        proposal = Proposal("mail", {"name": "a", "amount": 10, "region": "eu"})
        proposing = asyncio.ensure_future(people.propose(BOT, proposal))
        await asyncio.sleep(0.1)
        gateway = next(each for each in world.serving() if each.runtime.load.admitting)
        gateway.stop(grace_s=0.1, exit_s=3)
        await proposing
        assert world.calls[-1].refusal == "journal_unavailable"

    assert play(script) == []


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


def test_call_decided_before_a_reload_and_committed_after_it_is_decided_again(monkeypatch):
    async def script(world, people):
        async def roll_out(variant):
            world.roll_out(variant)
            while any(each.variant != variant for each in world.serving()):
                await asyncio.sleep(0.01)

        async def commit(runtime, command, *more, real=Runtime.commit, **named):
            monkeypatch.setattr(Runtime, "commit", real)
            await roll_out("base")
            return await real(runtime, command, *more, **named)

        await call(world, people, "peek", 10)
        await roll_out("stricter")
        monkeypatch.setattr(Runtime, "commit", commit)
        await call(world, people, "mail", 60)

    _, mail = play(script)
    assert mail.events[0].state == "awaiting_approval"
    assert (len(mail.effects), mail.of("approval_given")) == (1, [])
