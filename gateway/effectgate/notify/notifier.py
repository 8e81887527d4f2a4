"""Keeping a courier at work for each receiver in the configuration."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from effectgate.config import Config
from effectgate.engine.core import Core
from effectgate.notify.courier import Courier
from effectgate.notify.messages import topic_of
from effectgate_journal.commands.outbox import Subscribe
from effectgate_journal.journal import Changes

_CANCEL_AGAIN_S = 0.5


class Notifier:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._couriers: dict[str, tuple[Courier, asyncio.Task[None]]] = {}

    def follow(self, config: Config) -> None:
        """Call it with each configuration that comes into force."""
        self._couriers = {name: each for name, each in self._couriers.items() if not each[1].done()}
        for name in config.notify.keys() - self._couriers.keys():
            courier = Courier(self._core, name)
            self._couriers[name] = courier, asyncio.create_task(courier.run())

    def observe(self, changes: Changes) -> None:
        if self._couriers and any(topic_of(fact) for fact, _ in changes.recorded):
            for courier, _ in self._couriers.values():
                courier.news.set()

    async def close(self) -> None:
        tasks = {task for _, task in self._couriers.values()}
        while tasks:  # a library can lose a cancellation, and a courier never ends by itself
            for task in tasks:
                task.cancel()
            _, tasks = await asyncio.wait(tasks, timeout=_CANCEL_AGAIN_S)


@asynccontextmanager
async def notifying(core: Core) -> AsyncIterator[Notifier]:
    """Enter it before the engine starts, so that a new receiver hears of what recovery finds."""
    notifier, config = Notifier(core), core.setup.config
    if config.notify:
        await core.journal.submit(Subscribe(frozenset(config.notify)))
    core.observers.append(notifier.observe)
    notifier.follow(config)
    try:
        yield notifier
    finally:
        await notifier.close()
