"""Reloads the configuration on request or when a file changes. A reload applies all or nothing."""

import asyncio
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from effectgate.config import Config, ConfigError, Problem, load_config
from effectgate.runtime.replica import Replica
from effectgate.runtime.runtime import Runtime
from effectgate.runtime.setup import open_setup
from effectgate_journal.errors import JournalUnavailable, Refused
from effectgate_policies import InvalidPolicy

log = logging.getLogger(__name__)

_POLL_S = 0.5
_CATCH_UP_S = 4 * _POLL_S
_MAX_FILES = 50_000  # links can form a loop

Fingerprint = dict[Path, tuple[int, ...]]


def fingerprint(sources: Iterable[Path]) -> Fingerprint:
    """Return what changes when any of these files does.

    Links are followed each time, since a mounted ConfigMap is updated by replacing a link.
    """
    marks: Fingerprint = {}
    for source in sources:
        for path in islice(_files(source.absolute()), _MAX_FILES):
            with suppress(OSError):
                if path.is_file():
                    status = path.stat()
                    marks[path] = (status.st_ino, status.st_size, status.st_ctime_ns)
    return marks


def _files(source: Path) -> Iterator[Path]:
    yield source
    for parent, _, names in os.walk(source, followlinks=True):
        yield from (Path(parent, name) for name in (".", *names))


class Reloader:
    def __init__(self, runtime: Runtime, replica: Replica, before_loading: Fingerprint) -> None:
        self.after_reload: list[Callable[[Config], None]] = []
        self._runtime = runtime
        self._replica = replica
        self._requested = asyncio.Event()
        self._reloading = asyncio.Lock()
        self._sources = _sources(runtime.setup.config)
        self._loaded = fingerprint(self._sources) | before_loading

    def request(self) -> None:
        self._requested.set()

    async def catch_up(self) -> None:
        """Wait until an edit that has been saved is in force, or has been refused."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_CATCH_UP_S):
                while fingerprint(self._sources) != self._loaded:
                    await asyncio.sleep(_POLL_S / 10)
        async with self._reloading:
            pass

    async def run(self) -> None:
        previous = self._loaded
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_S):
                    await self._requested.wait()
            now = fingerprint(self._sources)
            # Wait until a file has stopped changing, so that a partial save is not read.
            if self._requested.is_set() or self._loaded != now == previous:
                self._requested.clear()
                self._loaded = now
                async with self._reloading:
                    await self._reload()
            previous = now

    async def _reload(self) -> None:
        runtime = self._runtime
        try:
            config = await self._adopt()
        except Exception as error:
            runtime.reload_failed = True
            expected = isinstance(error, ConfigError | InvalidPolicy | Refused | JournalUnavailable)
            message = "configuration not reloaded; the previous one stays in force:\n%s"
            log.error(message, error, exc_info=not expected)
            if isinstance(error, JournalUnavailable):
                self._loaded = {}  # nothing is wrong with the files, so keep trying
            return
        runtime.reload_failed = False
        self._watch(_sources(config))
        for hook in self.after_reload:
            hook(config)
        log.info("configuration reloaded")

    def _watch(self, sources: list[Path]) -> None:
        """Watch these sources. A file keeps its old fingerprint, so that no edit is missed."""
        self._sources = list(dict.fromkeys(sources))
        self._loaded = {
            path: self._loaded.get(path, mark) for path, mark in fingerprint(self._sources).items()
        }

    async def _adopt(self) -> Config:
        former = self._runtime.setup
        config = await asyncio.to_thread(load_config, former.config.path)
        # If this reload fails, the cause may be in a file that only the new configuration names.
        self._watch([*_sources(former.config), *_sources(config)])
        if config.deployment != former.config.deployment:
            cause = "`deployment` cannot change: the journal belongs to it"
            raise ConfigError([Problem(config.path, 1, cause)])
        setup = await open_setup(config, former)
        try:
            await self._replica.adopt(setup)
        except BaseException:
            await setup.close(keeping=former)
            raise
        for warning in config.warnings:
            log.warning("%s", warning)
        if _fixed_at_start(config) != _fixed_at_start(former.config):
            log.warning("changes to `listen` and `journal` take effect only at a restart")
        return config


def _sources(config: Config) -> list[Path]:
    listen = config.listen
    return [*config.sources, *filter(None, (listen.cert_file, listen.key_file))]


def _fixed_at_start(config: Config) -> object:
    return config.listen.host, config.listen.port, bool(config.listen.cert_file), config.journal
