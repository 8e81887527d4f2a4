"""Starts and stops everything behind the APIs: the journal, the engine and the reloader."""

import asyncio
import logging
import os
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from random import Random

from effectgate.config import ConfigError, load_config
from effectgate.engine.driver import Driver
from effectgate.notify.notifier import Notifier
from effectgate.runtime.open_journal import database_of, open_journal
from effectgate.runtime.replica import Replica
from effectgate.runtime.runtime import Runtime
from effectgate.runtime.setup import open_setup
from effectgate.serving.logs import keep_out_of_logs
from effectgate.serving.reloading import Reloader, fingerprint
from effectgate.telemetry import commits, traces
from effectgate_journal.errors import JournalError
from effectgate_policies import InvalidPolicy

log = logging.getLogger(__name__)

CANNOT_START = (ConfigError, InvalidPolicy, JournalError)
"""The errors that stop a start. Their text is written for the person who started the gateway."""


@dataclass(frozen=True, slots=True)
class Gateway:
    runtime: Runtime
    replica: Replica
    reloader: Reloader

    async def drain(self) -> None:
        await self.replica.stop(self.runtime.setup.config.shutdown_grace_ms / 1000)


@asynccontextmanager
async def running_gateway(config_file: Path) -> AsyncIterator[Gateway]:
    """Run a gateway from a configuration file, and drain it on exit. Raises `CANNOT_START`."""
    seen = fingerprint([config_file])
    config = load_config(config_file)
    for warning in config.warnings:
        log.warning("%s", warning)
    async with AsyncExitStack() as stack:
        journal = await open_journal(config, database_of(config))
        stack.push_async_callback(journal.close)
        runtime = Runtime(journal, await open_setup(config), Random())
        stack.push_async_callback(lambda: runtime.setup.close())
        keep_out_of_logs(
            lambda: runtime.setup.config.secrets | runtime.setup.config.directory.secrets()
        )
        stack.enter_context(traces.exported(config.deployment))
        runtime.observers.append(commits.observe)
        notifier = await stack.enter_async_context(Notifier(runtime))
        replica = Replica(runtime, f"{socket.gethostname()}:{os.getpid()}", Driver)
        await replica.start()
        gateway = Gateway(runtime, replica, Reloader(runtime, replica, seen))
        gateway.reloader.after_reload.append(notifier.follow)
        stack.push_async_callback(gateway.drain)
        stack.callback(asyncio.create_task(gateway.reloader.run()).cancel)
        yield gateway
