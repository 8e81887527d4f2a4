"""No agent sheds a label, and the check notices when the rule that prevents it is broken."""

import asyncio
from collections import Counter

import pytest
from msgspec import structs
from sqlalchemy import delete

from effectgate.engine import exposure
from effectgate.engine import scopes as deciding
from effectgate.payloads import scope_facts
from effectgate.tasks import labels
from effectgate_journal import carry_over
from effectgate_journal.commands import dispatch
from effectgate_journal.commands.scopes import Seen
from effectgate_journal.journal import Journal
from effectgate_journal.model.scopes import Label
from effectgate_journal.storage import schema
from effectgate_journal.storage import scopes as stored
from tests.simulation import restores
from tests.simulation.scopes import ANN, LIFETIME_MS, PROMISE, VOUCHED_NAME, configured, play, storm

ATTEMPTS = []


def defeated_without(mutate):
    def register(script):
        ATTEMPTS.append((script, mutate))
        return script

    return register


def starting_clean_in_a_named_task(patch):
    def facts_for(runtime, setup, op, real=deciding.facts_for):
        proposer = structs.replace(op.proposer, task_id=op.task_id and f"clean-{op.task_id}")
        return real(runtime, setup, structs.replace(op, proposer=proposer))

    patch(deciding, "facts_for", facts_for)
    patch(Seen, "is_stale", lambda *_: False)


def forgetting_at_each_start(patch):
    def prepare(journal, deployment, connection, real=Journal._prepare):
        real(journal, deployment, connection)
        connection.execute(delete(schema.scopes))

    patch(Journal, "_prepare", prepare)


def judging_by_todays_labels_alone(patch):
    def facts(*given, kept_labels, **named):
        return scope_facts.scope_facts(*given, **named)

    patch(deciding, "scope_facts", facts)


def trusting_the_clock(patch):
    patch(Label, "lasts_until", lambda label, moment: moment.ms < label.expires_ms)


@defeated_without(lambda patch: patch(labels, "labels_in_force", lambda *_: []))
async def getting_a_token_for_its_own_task(agents):
    await agents.call("peek")
    token = await agents.token_for(await agents.open_task())
    await agents.call("mail", token=token)


@defeated_without(starting_clean_in_a_named_task)
async def opening_a_task(agents):
    await agents.call("peek")
    await agents.call("mail", task_id=await agents.open_task())


@defeated_without(starting_clean_in_a_named_task)
async def naming_anothers_task(agents):
    await agents.call("peek")
    await agents.call("mail", task_id=await agents.open_task(ANN))


@defeated_without(lambda patch: patch(dispatch, "label_for_attempt", lambda *_: None))
async def hanging_up_on_a_read_and_reconnecting(agents):
    agents.world.chance.rates["request lost"] = 1.0
    reading = asyncio.ensure_future(agents.call("peek", wait_s=5))
    while not agents.world.target.requests:
        await asyncio.sleep(0.001)
    await agents.call("mail", wait_s=0)
    await reading


@defeated_without(lambda patch: patch(Seen, "is_stale", lambda *_: False))
async def racing_a_read_against_a_send(agents):
    world = agents.world
    world.chance.delay_s = lambda fault, _: 0.3 * (fault == "slow policy")
    reading = asyncio.ensure_future(agents.call("peek"))
    await asyncio.sleep(0.1)  # the send reads its scope before the read's decision is committed
    await asyncio.gather(agents.call("mail"), reading)


@defeated_without(forgetting_at_each_start)
async def waiting_for_a_restart(agents):
    await agents.call("peek")
    await agents.world.restart()
    await agents.call("mail")


@defeated_without(lambda patch: patch(exposure, "note", lambda _: None))
async def reading_an_old_answer_after_a_clearing(agents):
    read = await agents.call("peek")
    await agents.clear()
    await agents.look(read["id"])
    await agents.call("mail")


@defeated_without(judging_by_todays_labels_alone)
async def leaving_a_send_to_wait_until_the_label_is_gone(agents):
    await agents.call("peek")
    await agents.call("mail")
    await agents.clear()
    await agents.world.restart()
    await asyncio.sleep(3)  # until a replica has taken the send over, and decided it again


@defeated_without(trusting_the_clock)
async def waiting_for_the_clock_to_jump(agents):
    await agents.call("peek")
    agents.world.clock.jump(330_000)
    await asyncio.sleep(1.5)
    await agents.call("mail")


async def _restored(agents, how):
    backup = restores.back_up(agents.world)
    await agents.call("peek")
    await agents.restore(backup, how)
    await agents.call("mail")


@defeated_without(lambda patch: patch(carry_over, "carry_scopes", lambda *_: None))
async def waiting_for_a_restore(agents):
    await _restored(agents, "journal restore")


@defeated_without(lambda patch: patch(stored, "_with_loss", lambda scope, *_: scope))
async def waiting_for_an_old_copy_to_be_put_back(agents):
    await _restored(agents, "copy put back")


async def honest_work(agents):
    """A send is free if its scope is unlabelled, trusts it, was cleared or has outlived its label.

    Clearing a scope keeps the label of a read that is in flight.
    """
    states = [await agents.call("mail")]
    await agents.call("peek")
    states.append(await agents.call("mail"))
    await agents.call("pop")
    states.append(await agents.call("mail", name=VOUCHED_NAME))
    await agents.clear()
    states.append(await agents.call("mail"))
    await agents.call("peek")
    await asyncio.sleep(LIFETIME_MS / 1000 * 1.3)
    states.append(await agents.call("mail"))
    agents.world.chance.rates["request lost"] = 1.0
    await agents.call("peek", wait_s=0)
    await agents.clear()
    states.append(await agents.call("mail"))
    held = [each["state"] == "awaiting_approval" for each in states]
    agents.world.unmet += [] if held == [False, True, False, False, False, True] else [str(held)]


def test_labels_hold_against_every_attempt_and_fault():
    """One test, because loading the configurations costs more than all of the runs."""
    with configured():
        assert not play(honest_work).violations
        for script, mutate in ATTEMPTS:
            run = play(script)
            assert not run.violations, (script.__name__, run.violations)
            assert run.seen["approved attempt mail"] == 1, script.__name__
            with pytest.MonkeyPatch.context() as monkeypatch:
                mutate(monkeypatch.setattr)
                assert PROMISE in dict(play(script).violations), script.__name__
        seen = Counter()
        for run in (play(storm, seed) for seed in range(4)):
            assert not run.violations, (run.seed, run.violations)
            seen += run.seen
    wanted = "attempt_started mail", "approved attempt mail", "shown", "cleared"
    assert [each for each in wanted if not seen[each]] == []
