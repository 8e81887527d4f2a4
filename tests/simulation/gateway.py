"""One gateway process: the real engine, with its clock, journal, policy and targets passed in."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from random import Random

from effectgate.engine.driver import Driver
from effectgate.runtime.open_target import OpenTarget
from effectgate.runtime.replica import Replica
from effectgate.runtime.runtime import Runtime
from effectgate_journal.errors import JournalUnavailable
from effectgate_journal.model.encryption import KEY_BYTES, DataKey
from effectgate_journal.storage.clock import Clock
from effectgate_journal.storage.witness import Witness
from effectgate_policies import PolicyUnavailable
from tests.simulation import configs
from tests.simulation.api import CURRENT_CALL
from tests.simulation.clock import Process
from tests.simulation.database import Link
from tests.simulation.target import Wire
from tests.simulation.tight import CountingJournal

_DATA_KEY = DataKey(bytes(KEY_BYTES))
_BETWEEN_STALLS_S = 6.0
"""Two stalls within one call would look to the engine like an adapter that hangs."""


class _Runtime(Runtime):
    async def commit(self, command, size_bytes=0):
        try:
            return await super().commit(command, size_bytes)
        except JournalUnavailable:
            if call := CURRENT_CALL.get(None):
                call.met_an_outage = True
            raise


class _Witness(Witness):
    """In place of files, the world keeps the latest mark for a replica to start from."""

    def __init__(self, world):
        super().__init__()
        self._world, self.mark = world, world.mark

    def _write(self, mark):
        world, latest = self._world, self._world.mark
        if latest is None or mark.seq > latest.seq or not latest.is_in(world.store.connection):
            world.mark = mark


def host_clock(world, name):
    origin_s = 0 if world.on_one_host else world.chance.random.uniform(0, 1e6)
    clock = Clock(lambda: origin_s + world.clock.read_s())
    clock._boot_id = "the one host" if world.on_one_host else name
    return clock


class Gateway:
    def __init__(self, world, name, variant):
        self.world, self.name = world, name
        self.process = Process(world.clock)
        self.link = Link(self)
        self.alive, self.serving = True, False
        self._may_stall_s = 0.0
        self._reloading = asyncio.Lock()
        clock = host_clock(world, name)
        journal = CountingJournal(
            world.reached, self.link, clock.monotonic_s, witness=_Witness(world), data_key=_DATA_KEY
        )
        journal._clock = clock
        self.runtime = _Runtime(journal, self._setup(variant), Random(f"{world.seed} {name}"))
        self._replica = Replica(self.runtime, name, Driver)
        self.process.create_task(self._start())

    @property
    def variant(self):
        return self.runtime.setup.policy.variant

    def _setup(self, variant):
        self.world.variants.add(variant)
        real = configs.opened(variant)
        targets = real.config.targets
        lines = {name: OpenTarget(each, Wire(self, each), ()) for name, each in targets.items()}
        config = replace(real.config, services=self.world.weather.services(variant))
        return replace(real, config=config, policy=_Policy(self, variant), targets=lines)

    async def _start(self):
        try:
            await self.runtime.journal.open(self.runtime.setup.config.deployment)
            await self._replica.start()
            self.serving = self.alive
        except JournalUnavailable:
            self.crash()

    def reload(self, variant):
        async def adopt():
            async with self._reloading:
                with suppress(JournalUnavailable):
                    await self._replica.adopt(self._setup(variant))

        self.process.create_task(adopt())

    def stop(self, grace_s=None, exit_s=0):
        """`exit_s` is how long the process lives on once its engine has stopped."""

        async def drain():
            await self._replica.stop(grace_s or self.world.chance.random.choice([0.02, 1.0]))
            await asyncio.sleep(exit_s)
            self.crash()

        self.serving = False
        self.process.create_task(drain())

    def crash(self):
        if self.alive:
            self.alive = self.serving = False
            self.process.freeze()
            self.world.replace_gateway()

    def stall(self):
        """Freeze for up to twice the lease. False if it did so only lately."""
        world = self.world
        if world.clock.now_s < self._may_stall_s:
            return False
        self._may_stall_s = world.clock.now_s + _BETWEEN_STALLS_S
        self.process.freeze()
        for_s = world.chance.random.uniform(0.05, 2) * configs.LEASE_MS / 1000
        world.outside.call_later(for_s, lambda: self.alive and self.process.thaw())
        return True

    async def boundary(self):
        """A place between two of the engine's steps, where the process may die or freeze."""
        if self.world.chance.strikes("crash"):
            self.crash()
        elif not (self.world.chance.strikes("stall") and self.stall()):
            return
        await asyncio.sleep(0)


@dataclass
class Asked:
    """A decision that the policy made."""

    gateway: str
    seq: int
    at_ms: int
    phase: str
    subject: str
    operation: str | None
    allow: bool


class _Policy:
    """The real one, as if behind a network."""

    def __init__(self, gateway, variant):
        self._gateway, self._world, self.variant = gateway, gateway.world, variant
        self._real = configs.opened(variant).policy
        self.revision, self.custom = self._real.revision, gateway.world.custom_policy
        self.needs_grant = self._real.needs_grant
        self.reads_before = self.custom  # as a server is taken to

    async def decide(self, policy_input):
        world = self._world
        when = (self._gateway.name, world.store.tip, world.clock.now_ms)
        if world.clock.now_s < world.policy_down_until_s or world.chance.strikes("policy error"):
            raise PolicyUnavailable("the policy did not answer")
        answer = self._gateway.process.create_future()
        delay_s = world.chance.delay_s("slow policy", 0.8)
        world.outside.call_later(delay_s, self._evaluate, policy_input, answer)
        decision = await answer
        about = policy_input["operation"] and policy_input["operation"]["id"]
        who = policy_input["principal"]["subject"]
        world.asked.append(Asked(*when, policy_input["phase"], who, about, decision.allow))
        await self._gateway.boundary()
        return decision

    def _evaluate(self, policy_input, answer):
        if not answer.done():
            asyncio._set_running_loop(None)
            answer.set_result(
                configs.real_loop().run_until_complete(self._real.decide(policy_input))
            )

    async def close(self):
        pass
