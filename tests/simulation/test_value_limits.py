"""Limits with `by` hold through every fault, also when they are added while calls are under way."""

import asyncio
from collections import Counter
from random import Random
from unittest.mock import patch

import pytest

from effectgate.engine.proposals import Proposal
from effectgate_journal.commands import groupings
from effectgate_journal.model.groupings import Grouping
from effectgate_journal.storage import recounts
from effectgate_journal.storage.value_usage import ValueUsage
from tests.simulation import value_limits
from tests.simulation.outages import weather_of
from tests.simulation.run import simulate, storm_in_any_weather
from tests.simulation.scripts import BOT, always

SEEDS = 5


def judged(seed, script, seen):
    weather = value_limits.WithValueLimits(**vars(weather_of(seed)) if script is storm else {})
    with patch.multiple(recounts, MOST_READ=2, MOST_SCANNED=3):
        run = simulate(seed, script, weather)
    seen.update(run.seen)
    stories = filter(None, (run.story.past, run.story))
    return [
        *run.violations,
        *(each for story in stories for each in value_limits.overspent(story)),
        *value_limits.refused_without_cause(run.story, seen),
    ]


async def storm(world, people):
    """The seed's storm, with more calls for a few names, and a limit that comes in its midst."""
    random = Random(f"{world.seed} value limits")

    def call():
        arguments = {"name": random.choice("abc"), "amount": random.choice([10, 90, 250])}
        proposal = Proposal(random.choice(["order", "flag"]), arguments | {"region": "eu"})
        who = random.choice([BOT, BOT, ("ann", "acme"), ("bot", "globex")])
        world.outside.create_task(people.propose(who, proposal))

    for _ in range(12):
        world.outside.call_later(random.uniform(0, 2.5), call)
    world.outside.call_later(random.uniform(0.2, 1.5), world.roll_out, "stricter")
    await storm_in_any_weather(world, people)


def test_no_value_passes_its_limit_and_none_is_held_up_by_another():
    seen = Counter()
    for seed in range(SEEDS):
        assert judged(seed, storm, seen) == [], seed
    wanted = ["grouped", *(f"refused by {each}" for each in ("count", "cost", "resources"))]
    assert [each for each in wanted if not seen[each]] == []


async def limit_arrives_between_calls(world, people):
    always(world)
    await asyncio.sleep(3)
    for amount, name in enumerate("aa-abbb", 1):
        if name == "-":
            world.roll_out("revoked")
        else:
            arguments = {"name": name, "amount": amount, "region": "eu"}
            await people.propose(BOT, Proposal("flag", arguments), wait_s=1)


def starting_clean(patch):
    patch(groupings.Recount, "operations", property(lambda _: (), lambda *_: None), raising=False)


def charging_nothing_at_settling(patch):
    patch(ValueUsage, "add", lambda *_: None)


def taking_every_value_for_one(patch):
    patch(Grouping, "digest", lambda *_: "one")


@pytest.mark.parametrize(
    ("mutate", "found"),
    [
        (lambda patch: None, set()),
        (starting_clean, {"passed the limit"}),
        (charging_nothing_at_settling, {"passed the limit"}),
        (taking_every_value_for_one, {"its value had room"}),
    ],
)
def test_simulation_catches_a_broken_limit(mutate, found, monkeypatch):
    mutate(monkeypatch.setattr)
    broken = str(judged(0, limit_arrives_between_calls, Counter()))
    assert {each for each in ("passed the limit", "its value had room") if each in broken} == found
