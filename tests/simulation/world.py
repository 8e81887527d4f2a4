"""Everything in one run: the fleet, what it talks to, and the upheavals that befall it."""

import asyncio
from collections import Counter
from random import Random

from tests.simulation import configs
from tests.simulation.chance import Chance
from tests.simulation.clock import Clock, Process
from tests.simulation.database import Store
from tests.simulation.gateway import Gateway
from tests.simulation.questions import Listener
from tests.simulation.target import Target

UPHEAVALS = ("kill", "freeze", "restart", "reload", "partition", "journal down", "policy down")
JUMPS = ("clock forward", "clock back")


class World:
    def __init__(self, seed, weather):
        self.seed, self.weather = seed, weather
        self._random = random = Random(f"{seed} world")
        self.clock, self.chance = Clock(), Chance(seed)
        self.store = Store(self.clock)
        self.outside = Process(self.clock)
        self.target = Target(self.clock, self.chance, weather.outages)
        self.shared = random.random() < 0.85
        """A fleet, as on PostgreSQL; otherwise one process at a time, as on SQLite."""
        self.custom_policy = random.random() < 0.3
        self.variant = "base"
        self.policy_down_until_s = 0.0
        self.gateways, self.asked, self.calls, self.looks = [], [], [], {}
        self.mark = None
        """The latest event that a replica's witness has seen."""
        self.past = None
        """The story up to a restore."""
        self.reached = Counter()
        """What happened that is no fault and leaves no event."""
        self.tokens_denied = []
        """The journal's last event, each time that a replica could get no token."""
        self.unmet = []
        """What a script waited for in vain."""
        self.variants = {"base"}
        """Every configuration that a replica has had."""
        self.client = None
        """What every agent calls through, if it can answer requests for input."""
        self.on_question = None
        """Told of each question. Without it, the target always asks, and a script must answer."""
        self.size = random.choice([2, 2, 3]) if self.shared else 1
        if weather.replicas:
            self.size, self.shared = weather.replicas, weather.replicas > 1
        self.on_one_host = random.random() < 0.3
        """Then a replica that starts after the database's clock has jumped can measure the jump."""

    def listener_for(self, call):
        return self.client and Listener(call, pauses=self.chance.random.random() < 0.3)

    def start(self):
        for _ in range(self.size):
            self.start_gateway()

    def serving(self):
        return [each for each in self.gateways if each.serving]

    async def restart(self):
        """Kill every replica, and wait until their replacements serve."""
        for each in list(self.gateways):
            each.crash()
        while len(self.serving()) < self.size:
            await asyncio.sleep(0.01)

    def replace_gateway(self):
        self.outside.call_later(self._random.uniform(0.01, 0.8), self.start_gateway)

    def start_gateway(self):
        self.gateways.append(Gateway(self, f"gateway-{len(self.gateways)}", self.variant))

    def schedule_upheavals(self, within_s):
        random = self._random
        kinds = [*random.sample(UPHEAVALS, 3), "reload"]
        for _ in range(random.randrange(6)):
            self.outside.call_later(random.uniform(0, within_s), self._befall, random.choice(kinds))
        for _ in range(random.randint(1, 3) * self.on_one_host):
            self.outside.call_later(random.uniform(0, within_s), self._befall, random.choice(JUMPS))

    def _befall(self, upheaval):
        random, until_s = self._random, self.clock.now_s + self._random.uniform(0.1, 2)
        if not self.serving():
            return
        gateway = random.choice(self.serving())
        self.chance.struck[upheaval] += 1
        match upheaval:
            case "kill":
                gateway.crash()
            case "freeze":
                gateway.stall()
            case "restart":
                gateway.stop()
            case "reload":
                self.variant = random.choice(list(configs.VARIANTS))
                for each in self.serving():
                    self.outside.call_later(random.random() ** 2, self._reload, each)
            case "partition":
                gateway.link.cut_until_s = until_s
            case "journal down":
                self.store.down_until_s = until_s
            case "policy down":
                self.policy_down_until_s = until_s
            case "clock forward":
                self.clock.jump(random.choice([random.randint(600, 3000)] * 3 + [330_000]))
            case "clock back":
                self.clock.jump(-random.randint(600, 3000))

    def _reload(self, gateway):
        if gateway.serving and gateway.variant != self.variant:
            gateway.reload(self.variant)

    def roll_out(self, variant):
        self.variant = variant
        for each in self.serving():
            self._reload(each)
