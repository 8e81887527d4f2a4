"""With `after`, a `mail` is sent only while an `order` of the same name stands verified.

The check reads the raw events in true time. Every other invariant is checked as well.
"""

import asyncio
from collections import Counter
from contextlib import contextmanager
from random import Random
from unittest.mock import patch

import pytest

from effectgate.engine import admit
from effectgate.engine.proposals import Proposal
from effectgate.runtime import replica
from effectgate_journal.commands import earlier_calls as guarding
from effectgate_journal.rules import earlier_calls
from effectgate_journal.storage import verified_calls
from tests.simulation import configs
from tests.simulation.run import simulate
from tests.simulation.scripts import BOT, always, call, until
from tests.simulation.timeline import NOTHING_APPLIED

WITHIN_MS = 2500
SENT = "closed_unverified"
_STORM_S = 4.0


def _grants(variant, plain=configs._grants):
    after = {"tool": "order", "same": ["name"], "within": f"{WITHIN_MS}ms"}
    others = [name for name in configs.TOOLS if name != "mail"]
    grants = plain(variant)
    of_agents = [each for each in grants if each["tools"] == ["*"]]
    grants += [each | {"tools": ["mail"], "after": after} for each in of_agents]
    return [each | {"tools": others} if each in of_agents else each for each in grants]


@contextmanager
def configured():
    variants = {name: configs.VARIANTS[name] for name in ("base", "stricter")}
    with patch.multiple(configs, _grants=_grants, VARIANTS=variants), configs.reopened():
        yield


def unpreceded(story):
    for life in story.lives.values():
        for attempt in life.of("attempt_started") if life.tool == "mail" else ():
            orders = (each for each in story.lives.values() if each.tool == "order")
            if not any(e.resource == life.resource and _stands(story, e, attempt) for e in orders):
                yield life.id


def _stands(story, order, attempt):
    verdicts = order.of("verified", "reopened", before=attempt.seq)
    if not verdicts or verdicts[-1].type != "verified":
        return False
    for undoing in story.lives.values():
        states = [each.state for each in undoing.events if each.seq < attempt.seq]
        is_live = states and states[-1] not in NOTHING_APPLIED
        if is_live and undoing.proposed.get("compensates") == order.id:
            return False
    return attempt.at_ms - verdicts[-1].at_ms <= WITHIN_MS + 1


def proposal(tool, name="a"):
    return Proposal(tool, {"name": name, "amount": 10, "region": "eu"})


async def verified_order(world, people):
    order = await call(world, people, "order", 10)
    return await until(world, order, lambda op: op.ending)


async def mail_after_a_restart(world, people):
    await verified_order(world, people)
    await world.restart()
    await people.propose(BOT, proposal("mail"))


async def mail_after_a_long_backlog(world, people):
    """The index takes many pages to reach the recent orders, and skips what is too old."""
    await verified_order(world, people)
    await asyncio.sleep(WITHIN_MS / 1000)
    for name in "bcd":
        await people.propose(BOT, proposal("order", name), wait_s=1)
    for name in "dabc":
        await people.propose(BOT, proposal("mail", name))


async def compensation_while_the_mail_is_judged(world, people):
    order = await verified_order(world, people)

    async def overtaken(setup, asked, *rest, real=admit.decide):
        decision = await real(setup, asked, *rest)
        if asked["manifest"]["tool"] == "mail" and decision.allow:
            world.outside.create_task(people.act(BOT, "compensate", order))
            await until(world, order, lambda op: op.compensation)
        return decision

    with patch.object(admit, "decide", overtaken):
        await people.propose(BOT, proposal("mail"))


async def clock_set_back(world, people):
    await verified_order(world, people)
    await asyncio.sleep(WITHIN_MS / 1000 - 1)
    world.clock.jump(-2000)
    await asyncio.sleep(1.5)
    await people.propose(BOT, proposal("mail"))


async def storm(world, people):
    random = Random(f"{world.seed} after")

    async def deed():
        await asyncio.sleep(random.random() * _STORM_S)
        who, name = random.choice([BOT, BOT, ("bot", "globex")]), random.choice("abc")
        ordered = await people.propose(who, proposal("order", name), wait_s=1)
        await asyncio.sleep(random.random() ** 2)
        deeds = [people.propose(random.choice([who, who, BOT]), proposal("mail", name))]
        if ordered and (action := random.choice([None, "compensate", "revalidate"])):
            deeds.append(people.act(who, action, ordered.operation))
        await asyncio.gather(*deeds)

    world.schedule_upheavals(_STORM_S)
    await asyncio.gather(*(deed() for _ in range(8)))
    always(world)


def mails(run):
    """How each ended, in a run that broke no promise."""
    assert not run.violations, str(run)
    assert not list(unpreceded(run.story)), run.seed
    return [each.end.state for each in run.story.lives.values() if each.tool == "mail"]


def test_a_call_is_sent_only_while_its_earlier_call_stands():
    """One test, because loading the configurations costs more than the runs."""
    breaks = {
        compensation_while_the_mail_is_judged: (guarding, "counts", lambda *_: True),
        clock_set_back: (earlier_calls, "age_ms", lambda then_ms, _, now: now.ms - then_ms),
    }
    with configured():
        assert mails(simulate(0, mail_after_a_restart)) == [SENT]
        with (
            patch.multiple(
                verified_calls, _EVENTS_PER_PAGE=4, _CALLS_PER_PAGE=1, _CLOCK_SLACK_MS=0
            ),
            patch.object(replica, "_INDEX_S", 1000),
        ):
            assert mails(simulate(0, mail_after_a_long_backlog)) == [SENT, "denied", SENT, SENT]
        for script, broken in breaks.items():
            assert mails(simulate(0, script)) == ["denied"], script.__name__
            with pytest.MonkeyPatch.context() as monkeypatch:
                monkeypatch.setattr(*broken)
                if script is clock_set_back:  # or the policy itself would find the call too old
                    monkeypatch.setattr("effectgate.payloads.earlier_facts.age_ms", broken[2])
                assert list(unpreceded(simulate(0, script).story)), script.__name__
        ends = Counter(each for seed in range(3) for each in mails(simulate(seed, storm)))
    assert ends["denied"]
    assert ends[SENT]
