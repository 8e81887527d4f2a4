"""Runs one delivery worker for each receiver in the configuration."""

import asyncio
from typing import Self

from effectgate.config import Config
from effectgate.notify.delivery import DeliveryWorker
from effectgate.notify.messages import topic_of
from effectgate.runtime.runtime import Runtime
from effectgate_journal.commands.outbox import Subscribe
from effectgate_journal.journal import Changes

_CANCEL_AGAIN_S = 0.5


class Notifier:
    """Enter it before the engine starts, so that a new receiver hears what recovery finds."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._workers: dict[str, tuple[DeliveryWorker, asyncio.Task[None]]] = {}

    def follow(self, config: Config) -> None:
        """Start workers for any new receivers. Call it whenever the configuration is loaded."""
        self._workers = {name: each for name, each in self._workers.items() if not each[1].done()}
        for name in config.notify.keys() - self._workers.keys():
            worker = DeliveryWorker(self._runtime, name)
            self._workers[name] = worker, asyncio.create_task(worker.run())

    def observe(self, changes: Changes) -> None:
        if self._workers and any(topic_of(event) for event, _ in changes.recorded):
            for worker, _ in self._workers.values():
                worker.news.set()

    async def __aenter__(self) -> Self:
        config = self._runtime.setup.config
        if config.notify:
            await self._runtime.journal.submit(Subscribe(frozenset(config.notify)))
        self._runtime.observers.append(self.observe)
        self.follow(config)
        return self

    async def __aexit__(self, *error: object) -> None:
        tasks = {task for _, task in self._workers.values()}
        while tasks:  # a library can lose a cancellation, and a worker never ends by itself
            for task in tasks:
                task.cancel()
            _, tasks = await asyncio.wait(tasks, timeout=_CANCEL_AGAIN_S)
