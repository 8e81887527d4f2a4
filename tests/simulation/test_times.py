"""Promises about time, on the virtual clock, where a busy machine cannot break them."""

import asyncio

from effectgate.engine.proposals import Proposal
from tests.simulation import configs
from tests.simulation.scripts import BOT, always, call, play, until


def test_another_replica_finishes_a_frozen_owners_operation_within_two_leases():
    async def script(world, people):
        operation = await call(world, people, "undo", 10, "reply late")
        await until(world, operation, lambda _: world.target.effects)
        owner = next(e for e in world.serving() if e.runtime.lease.replica == operation.owner)
        owner.process.freeze()
        owner.serving, frozen_ms = False, world.clock.now_ms
        done = await until(world, operation, lambda op: op.ending)
        assert done.settled_ms - frozen_ms <= 2 * configs.LEASE_MS
        owner.process.thaw()
        owner.serving = True
        await asyncio.sleep(1)
        assert world.store.operation(operation.id) == done

    (life,) = play(script)
    assert (life.end.state, len(life.requests)) == ("outcome_verified", 1)
    assert life.of("taken_over")


def test_clock_that_jumps_forward_costs_no_running_replica_its_lease():
    async def script(world, people):
        always(world)
        world.on_one_host = True
        await world.restart()
        running = {each: each.runtime.lease.replica for each in world.serving()}
        world.clock.jump(330_000)
        world.start_gateway()
        await asyncio.sleep(2)
        assert {each: each.runtime.lease.replica for each in running} == running

    play(script)


def test_silent_journal_refuses_a_call_within_two_seconds(monkeypatch):
    async def script(world, people):
        always(world)
        await asyncio.sleep(3)
        with monkeypatch.context() as patch:
            for each in world.serving():
                patch.setattr(each.link, "_travel", lambda: asyncio.sleep(5))
            await people.propose(BOT, Proposal("mail", {"name": "a", "amount": 1, "region": "eu"}))
        asked = world.calls[-1]
        assert asked.refusal == "journal_unavailable"
        assert world.clock.now_ms - asked.at_ms <= 2000
        await asyncio.sleep(10)

    assert play(script) == []
