"""`effectgate serve`, from its first line of log to its exit status."""

import asyncio
import gc
import logging
import signal
from pathlib import Path

import uvloop

from effectgate.api.app import create_app
from effectgate.serving.gateway import CANNOT_START, running_gateway
from effectgate.serving.listener import CannotListen, Listener
from effectgate.serving.logs import start_logging

log = logging.getLogger(__name__)


def serve(config: Path) -> int:
    start_logging()
    try:
        uvloop.run(_serve(config))
    except (*CANNOT_START, CannotListen) as error:
        log.error("cannot start:\n%s", error)
        return 1
    return 0


async def _serve(config_file: Path) -> None:
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stopping.set)
    loop.add_signal_handler(signal.SIGHUP, lambda: None)
    async with running_gateway(config_file) as gateway:
        loop.add_signal_handler(signal.SIGHUP, gateway.reloader.request)
        listener = Listener(create_app(gateway.core), gateway.core.setup.config.listen)
        gateway.reloader.after_reload.append(listener.reload_certificate)
        gc.freeze()  # what was loaded at the start stays for good, so collections may skip it
        serving = asyncio.create_task(listener.serve([listener.socket]))
        serving.add_done_callback(lambda _: stopping.set())
        log.info("listening on %s", listener.url)
        await stopping.wait()
        # The door stays open meanwhile, so that callers get their answers and a halt gets in.
        log.info("stopping")
        await gateway.drain()
        listener.should_exit = True
        await serving
    log.info("stopped")
