"""A run with the times of `examples/refunds`, in which an outage can last for minutes."""

import asyncio
from collections import Counter
from dataclasses import dataclass
from random import Random
from unittest.mock import patch

from effectgate.engine.proposals import Proposal
from tests.simulation import configs
from tests.simulation.configs import Tool
from tests.simulation.outages import Weather
from tests.simulation.run import simulate
from tests.simulation.scripts import BOT, always
from tests.simulation.timeline import Story

_HOUR_MS = 3_600_000
_SETTINGS = {
    "LEASE_MS": 10_000,
    "TIMEOUT_MS": 5000,
    "DEDUPLICATION_MS": 24 * _HOUR_MS,
    "ABSENT_AFTER_MS": 300_000,
    "ATTEMPTS": 3,
    "BACKOFF_MS": 200,
    "DEADLINE_MS": 600_000,
    "VALIDATION_MS": 30_000,
    "PROBE_EVERY_MS": 500,
    "WINDOW_COST": 5_000_000,
    "WINDOW_COUNT": 1000,
    "SLOTS": 1000,
    "TENANT_SLOTS": 1000,
}
_SERVICES = {"bank": {"max_concurrent": 1000}}
_TOOLS = {
    "refund": Tool({"main": "within"}, has_effect_key=True, has_absent_after=True),
    "no_resend": Tool({"main": "absent"}),
    "no_lookup": Tool({"main": "never"}),
    "no_reads": Tool({"main": "never"}, probed=False),
    "retry_when": Tool({"main": "never"}, has_retry_when=True),
}
_FIRST_CALL_S, _PATIENCE_S = 1.0, 1200


@dataclass
class Ride:
    story: Story
    recovered_ms: int
    ends: Counter[str]
    """How many operations were in each state, before any person acted."""

    @property
    def handoffs(self):
        return sum(bool(life.of("handed_off")) for life in self.story.lives.values())

    @property
    def _later_sends_ms(self):
        return [each.at_ms for each in self.story.requests if each.at_ms >= self.recovered_ms]

    @property
    def moves_after_s(self):
        """From the target's recovery until a second request reaches it: the first is a trial."""
        return (self._later_sends_ms[1] - self.recovered_ms) / 1000

    @property
    def settles_after_s(self):
        return (max(each.at_ms for each in self.story.of("verified")) - self.recovered_ms) / 1000

    def most_sends_in_a_second(self, first_s=None):
        """Of all the time since the recovery, or of its first seconds of sending."""
        times_ms = self._later_sends_ms
        times_ms = [e for e in times_ms if first_s is None or e < times_ms[0] + first_s * 1000]
        return max(sum(start <= each < start + 1000 for each in times_ms) for start in times_ms)


def ride_out(tool, outage, *, calls=200, over_s=120, replicas=3, kill_at_s=None, seed=0, **service):
    """The calls arrive at random times. Every check of the simulation must pass."""
    found = {}

    async def script(world, people):
        always(world)
        random, outside = Random(seed), world.outside
        for number in range(calls):
            proposal = Proposal(tool, {"name": f"c{number}", "amount": 10, "region": "eu"})
            at_s = _FIRST_CALL_S + random.uniform(0, over_s)
            outside.call_at(at_s, lambda e=proposal: outside.create_task(people.propose(BOT, e)))
        if kill_at_s:
            outside.call_at(kill_at_s, lambda: world.serving()[0].crash())
        found["recovered_ms"] = world.clock.now_ms + int(
            (outage.until_s - world.clock.now_s) * 1000
        )
        await asyncio.sleep(max(outage.until_s, _FIRST_CALL_S + over_s))
        for _ in range(_PATIENCE_S // 5):
            unsettled = world.store.operations(unresolved=True)
            if all(each.handoff and not each.keeps_looking for each in unsettled):
                break
            await asyncio.sleep(5)
        found["ends"] = Counter(each.state.value for each in world.store.operations())

    with (
        patch.multiple(configs, **_SETTINGS, VARIANTS=["base"], services=lambda _: _SERVICES),
        patch.dict(configs.TOOLS, _TOOLS, clear=True),
        configs.reopened(),
    ):
        run = simulate(seed, script, Weather((outage,), service, replicas))
    assert not run.violations, str(run)
    return Ride(run.story, **found)
