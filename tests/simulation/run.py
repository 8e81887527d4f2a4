"""One seed: a storm of calls and faults, a calm in which all must settle, then the verdict."""

import asyncio
import logging
import traceback
from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from random import Random
from unittest.mock import patch

from effectgate.engine import admit
from effectgate_journal.storage import queries
from tests.simulation import api, configs, invariants, outages, parking, questions, restores, tight
from tests.simulation.clock import Spinning
from tests.simulation.people import ROOT, People
from tests.simulation.timeline import Story
from tests.simulation.world import World

_STORM_S = 3.0
_SHARE_WITH_A_RESTORE = 0.15
_PATIENCE_S = 40.0
_LOOK_EVERY_S = 0.2


@dataclass
class Run:
    seed: int
    violations: list[tuple[str, str]]
    """Each is the name of a promise, and how it was broken."""
    seen: Counter[str]
    """Faults that struck, and the events and states that were reached."""
    story: Story

    def __str__(self):
        lines = [f"seed {self.seed}: {promise}: {how}" for promise, how in self.violations]
        return "\n".join([*lines, f"replay: python -m tests.simulation {self.seed} --trace"])


async def _storm(world, people):
    if world.seed % 5 == 4:
        world.client, world.on_question = questions.CLIENT, questions.Respondents(world, people)
    people.schedule(_STORM_S)
    world.schedule_upheavals(_STORM_S)
    random = Random(f"{world.seed} restore")
    if random.random() >= _SHARE_WITH_A_RESTORE:
        await asyncio.sleep(_STORM_S)
        return
    await asyncio.sleep(random.uniform(0, 1.8))
    backup = restores.back_up(world)
    await asyncio.sleep(random.uniform(0.1, 1.2))
    restores.restore(world, backup, random.choice(restores.RESTORES))
    await asyncio.gather(people.recover(), asyncio.sleep(_STORM_S - world.clock.now_s + 0.3))


async def storm_in_any_weather(world, people):
    """The seed's storm, in the weather that `simulate` is given."""
    await _storm(world, people)


def simulate(seed, script=_storm, weather=outages.FAIR):
    with configs.like_a_pack(seed % 4 == 3) if script is _storm else nullcontext():
        return _simulate(seed, script, weather)


def _simulate(seed, script, weather):
    for variant in configs.VARIANTS:
        configs.opened(variant)
    weather = outages.weather_of(seed) if script is _storm else weather
    world, errors = World(seed, weather), BufferingHandler(capacity=10**9)
    errors.setLevel(logging.ERROR)
    errors.addFilter(lambda each: not (world.past and "is in quarantine" in each.getMessage()))
    with (
        patch.multiple(logging.getLogger("effectgate"), handlers=[errors], propagate=False),
        patch.object(admit, "current_trace", api.current_trace),
        tight.limits(seed) if script is _storm else nullcontext(),
    ):
        try:
            violations = _play(world, script)
            violations += [("no fault", logging.Formatter().format(e)) for e in errors.buffer[:1]]
            story = Story(world)
            violations = [*invariants.broken(story), *violations]
        finally:
            world.chance.calm = True
            world.clock.unwind(each.process for each in world.gateways)
    events = story.events
    seen = world.chance.struck + Counter(e.type for e in events) + Counter(e.state for e in events)
    seen["result kept outside the journal"] = sum(bool(e.data.get("omitted")) for e in events)
    seen.update(_waits_and_halts(story))
    return Run(seed, violations, seen + world.reached, story)


def _waits_and_halts(story):
    yield from (each.data["wait"]["reasons"][0]["code"] for each in story.of("waiting"))
    yield from (f"dropped: {each.data['reason']['code']}" for each in story.of("input_dropped"))
    yield from (each.data["rule"] for each in story.of("replayed"))
    yield from (f"halted by {each.data['halt']['by']}" for each in story.of("halted"))
    yield from (f"lifted by {each.data['by']}" for each in story.of("halt_lifted"))


def _play(world, script):
    try:
        stuck = world.clock.run_until(world.outside.create_task(_direct(world, script)))
    except Spinning as spinning:
        return [("no spinning", str(spinning))]
    failed = [t for t in world.clock.tasks if t.done() and not t.cancelled() and t.exception()]
    return [("everything settles", each) for each in (*world.unmet, *stuck)] + [
        ("no fault", "".join(traceback.format_exception(task.exception()))) for task in failed
    ]


async def _direct(world, script):
    people = People(world)
    world.start()
    await asyncio.sleep(0.3)
    await script(world, people)
    while any(world.clock.now_s < each.until_s for each in world.target.outages):
        await asyncio.sleep(_LOOK_EVERY_S)
    world.chance.calm = True

    async def unattended():
        # An operation whose tool no replica has is driven by nobody.
        world.roll_out("base" if world.variant == "trimmed" else world.variant)
        unsettled = world.store.operations(unresolved=True)
        moving = [each for each in unsettled if not parking.is_parked(world, each, unsettled)]
        expiring = [f"{each.id} stays" for each in world.store.halts() if each.expires_ms]
        return [*map(_stays, moving), *expiring]

    async def attended():
        world.roll_out("base")
        for halt in world.store.halts():
            await people.lift(halt.id)
        if (latest := queries.quarantine(world.store.connection)) and not latest.release:
            await people.release()
        unsettled = world.store.operations(unresolved=True)
        await asyncio.gather(*(_attend(people, each) for each in unsettled))
        return list(map(_stays, unsettled))

    return await _until_none("left alone", unattended) or await _until_none("helped", attended)


def _stays(operation):
    return (
        f"{operation.id} stays {operation.state}, waiting on {operation.wait or operation.handoff}"
    )


async def _attend(people, operation):
    """Only what the operation says it needs, so that one which is stuck stays stuck."""
    if operation.handoff:
        await people.act(ROOT, "close", operation)
    elif operation.wait and operation.wait.on == "approval":
        for approver in ("val", "vic"):
            await people.act((approver, operation.tenant), "approve", operation)
    elif operation.wait and operation.wait.reasons[0].code == "manifest_mismatch":
        await people.act(ROOT, "cancel", operation)


async def _until_none(phase, look):
    end_s = asyncio.get_running_loop().time() + _PATIENCE_S
    while (left := await look()) and asyncio.get_running_loop().time() < end_s:
        await asyncio.sleep(_LOOK_EVERY_S)
    return [f"{phase}, {each}" for each in left]
