"""Runs `effectgate serve`: starts the gateway, handles signals, and returns the exit status."""

import asyncio
import ctypes
import gc
import logging
import signal
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

import uvloop
from fastapi import FastAPI

from effectgate.config import Listen
from effectgate.serving.app import create_app
from effectgate.serving.gateway import CANNOT_START, running_gateway
from effectgate.serving.listener import CannotListen, Listener
from effectgate.serving.logs import start_logging

log = logging.getLogger(__name__)

_ALLOCATIONS_PER_COLLECTION = 20_000
"""At the default, 700, each operation's objects are walked several times before they die."""

Beside = Callable[[FastAPI], Coroutine[Any, Any, None]]
OpenListener = Callable[[FastAPI, Listen], Listener]


def serve(
    config: Path, beside: Beside | None = None, open_listener: OpenListener = Listener
) -> int:
    """Serve until a signal arrives or `beside`, which runs alongside the gateway, returns."""
    start_logging()
    try:
        uvloop.run(_serve(config, beside, open_listener))
    except (*CANNOT_START, CannotListen) as error:
        log.error("cannot start:\n%s", error)
        return 1
    return 0


async def _serve(config_file: Path, beside: Beside | None, open_listener: OpenListener) -> None:
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stopping.set)
    loop.add_signal_handler(signal.SIGHUP, lambda: None)
    async with running_gateway(config_file) as gateway:
        loop.add_signal_handler(signal.SIGHUP, gateway.reloader.request)
        app = create_app(gateway.runtime)
        listener = open_listener(app, gateway.runtime.setup.config.listen)
        gateway.reloader.after_reload.append(listener.reload_certificate)
        _tune_memory()
        serving = asyncio.create_task(listener.listen())
        serving.add_done_callback(lambda _: stopping.set())
        log.info("listening on %s", listener.url)
        if beside:
            companion = asyncio.create_task(beside(app))
            companion.add_done_callback(lambda _: stopping.set())
        await stopping.wait()
        # It keeps listening while it drains, so that callers get their answers and halts arrive.
        log.info("stopping")
        await gateway.drain()
        listener.should_exit = True
        await serving
    log.info("stopped")


def _tune_memory() -> None:
    gc.freeze()  # what was loaded at the start stays for good, so collections may skip it
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)  # glibc would keep what compiling the policy used
