"""Repeats and compensations of unsettled operations, and what a restore does to them."""

import asyncio
from dataclasses import replace
from functools import partial

import pytest
from msgspec import structs

from effectgate.engine import operator_actions
from effectgate.engine.proposals import Proposal
from effectgate.runtime.runtime import Runtime
from effectgate_journal.commands.command import Command
from effectgate_journal.commands.progress import RecordLookup, RecordProbes
from effectgate_journal.commands.restoring import ReleaseQuarantine, impose
from effectgate_journal.model.operation import Actor
from tests.simulation import configs
from tests.simulation.people import ROOT
from tests.simulation.scripts import BOT, VAL, always, call, play, until


class Restore(Command):
    """As from a backup that was made just now."""

    def run(self, ledger):
        impose(ledger, "it was restored", from_ms=ledger.now_ms, knows_every_key=True)


async def submit(world, command):
    await world.serving()[0].runtime.journal.submit(command)


async def release(world):
    await submit(world, ReleaseQuarantine(Actor(*ROOT), "the ledger", 60_000))


async def in_doubt(world, people, tool):
    operation = await call(world, people, tool, 10, "error before the commit")
    return await until(world, operation, lambda op: op.handoff)


async def approved_repeat(people, original):
    repeat = (await people.act(BOT, "repeat", original)).operation
    await people.act(VAL, "approve", repeat)
    return repeat


def test_compensation_waits_for_the_last_request_of_an_original_that_was_closed():
    async def script(world, people):
        original = await call(world, people, "order", 10, "error after the commit", "read fails")
        await until(world, original, lambda op: op.state == "outcome_unknown")
        assert (await people.act(ROOT, "close", original)).ending
        always(world)
        while not await people.act(BOT, "compensate", original):
            await asyncio.sleep(0.05)

    original, undo = play(script)
    (attempt,) = original.of("attempt_started")
    assert undo.requests[0].at_ms >= attempt.data["attempt"]["deadline_ms"]


@pytest.mark.parametrize("action", ["repeat", "resume"])
def test_original_stays_taken_over_while_the_repeat_of_its_repeat_is_unsettled(action):
    async def script(world, people):
        first = await in_doubt(world, people, "flag" if action == "resume" else "ship")
        second = await until(world, await approved_repeat(people, first), lambda op: op.handoff)
        await people.act(BOT, "repeat", second)
        assert (await people.act(ROOT, "resolve", second)).state == "failed"
        if action == "resume":
            assert (await people.act(ROOT, "resume", first)).stop
        else:
            await people.act(BOT, "compensate", first)
            assert world.calls[-1].refusal == "wrong_state"

    assert len(play(script, breaker="none")) == 3


def test_unsettled_call_is_still_recognised_after_its_repeat_has_grown_old():
    async def script(world, people):
        original = await in_doubt(world, people, "mail")
        always(world)
        repeat = await until(world, await approved_repeat(people, original), lambda op: op.ending)
        await people.act(BOT, "view", repeat)
        assert (await call(world, people, "mail", 10)).id == original.id

    assert [len(each.effects) for each in play(script)] == [0, 1]


@pytest.mark.parametrize("successor", ["in doubt", "closed"])
def test_original_is_not_resent_if_a_restore_may_have_forgotten_its_successor(successor):
    async def script(world, people):
        original = await in_doubt(world, people, "flag")
        always(world)
        repeat = (await people.act(BOT, "repeat", original)).operation
        await submit(world, Restore())
        await asyncio.sleep(1)
        if successor == "closed":
            await people.act(ROOT, "close", repeat)
        await release(world)
        await until(world, original, lambda op: op.handoff or op.ending)

    original, _ = play(script)
    assert original.effects == []


def test_resend_after_a_restore_counts_the_target_s_memory_from_the_forgotten_send():
    async def script(world, people):
        await until(world, await call(world, people, "peek", 10), lambda op: op.ending)
        await submit(world, Restore())
        await release(world)
        await asyncio.sleep((configs.DEDUPLICATION_MS - 1.7 * configs.TIMEOUT_MS) / 1000)
        always(world, "request lost")
        proposal = Proposal("ship", {"name": "a", "amount": 10, "region": "eu"}, "key")
        operation = (await people.propose(BOT, proposal)).operation
        await until(world, operation, lambda op: op.handoff)

    _, life = play(script)
    assert len(life.requests) == 1


def before_recording(monkeypatch, kind, meddle):
    """Someone acts between the target's answer and its commit, once."""

    async def commit_with_retry(runtime, operation, command, real=Runtime.commit_with_retry):
        if isinstance(command, kind):
            monkeypatch.setattr(Runtime, "commit_with_retry", real)
            await meddle()
            await real(runtime, operation, command)  # as if its acknowledgement were lost
        await real(runtime, operation, command)

    monkeypatch.setattr(Runtime, "commit_with_retry", commit_with_retry)


def test_failed_probe_is_kept_when_a_revalidation_overtakes_it(monkeypatch):
    async def script(world, people):
        operation = await call(world, people, "order", 10, "wrong effect")
        meddle = partial(people.act, ROOT, "revalidate", operation)
        before_recording(monkeypatch, RecordProbes, meddle)
        await until(world, operation, lambda op: op.handoff)
        rounds.extend(each for each in world.target.readings if each.purpose == "probe")

    rounds = []
    (life,) = play(script)
    assert life.of("revalidating")
    assert len(life.of("probed")) == len(rounds)


def test_lookup_that_finds_the_effect_outweighs_a_finding_that_overtook_it(monkeypatch):
    async def script(world, people):
        async def meddle():
            await asyncio.sleep(configs.TIMEOUT_MS / 1000)
            finding = {"finding": "not_applied", "evidence": "a stale report"}
            request = partial(operator_actions.resolve, operation_id=operation.id, **finding)
            world.outside.create_task(people.ask(ROOT, "resolve", operation, request))
            await until(world, operation, lambda op: op.finding)

        before_recording(monkeypatch, RecordLookup, meddle)
        operation = await call(world, people, "ship", 10)
        await until(world, operation, lambda op: op.open_index == 1)
        always(world, "reply lost")
        await until(world, operation, lambda op: op.ending or op.handoff)
        await people.act(ROOT, "resume", operation)

    (life,) = play(script)
    assert (len(life.effects), life.end.state) == (2, "outcome_verified")


def test_handoff_after_a_restore_names_every_step_that_a_finding_must_cover():
    async def script(world, people):
        operation = await call(world, people, "ship", 300)
        await submit(world, Restore())
        await asyncio.sleep(configs.DEDUPLICATION_MS / 1000)
        await release(world)
        await until(world, operation, lambda op: op.handoff)

    (life,) = play(script)
    assert "must also be true of post" in life.of("handed_off")[0].data["reason"]["message"]


def test_lookup_for_a_finding_counts_though_it_is_just_like_the_last_one(monkeypatch):
    async def commit_with_retry(runtime, operation, command, real=Runtime.commit_with_retry):
        if isinstance(command, RecordLookup) and command.looked_up.checks_finding:
            # One that began just before the finding was filed, in the same millisecond.
            earlier = structs.replace(command.looked_up, checks_finding=False)
            await real(runtime, operation, replace(command, looked_up=earlier))
        await real(runtime, operation, command)

    async def script(world, people):
        operation = await in_doubt(world, people, "undo")
        monkeypatch.setattr(Runtime, "commit_with_retry", commit_with_retry)
        await people.act(ROOT, "resolve", operation)
        await until(world, operation, lambda op: op.ending)

    (life,) = play(script)
    assert life.end.state == "failed"
