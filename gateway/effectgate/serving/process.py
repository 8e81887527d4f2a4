"""Runs a gateway process: starts the gateway, handles signals, and returns the exit status."""

import asyncio
import ctypes
import gc
import logging
import signal
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import uvloop
from fastapi import FastAPI

from effectgate.config import Listen
from effectgate.serving.app import create_app
from effectgate.serving.gateway import CANNOT_START, running_gateway
from effectgate.serving.listener import CannotListen, HttpServer, Listener
from effectgate.serving.local_clients import LocalClients, entrance_for
from effectgate.serving.logs import also_log_to, leave_standard_error, start_logging
from effectgate.serving.meeting_place import Entrance, MeetingPlace

log = logging.getLogger(__name__)

_ALLOCATIONS_PER_COLLECTION = 20_000
"""At the default, 700, each operation's objects are walked several times before they die."""


def serve(config_file: Path) -> int:
    """Run `effectgate serve`, until a signal arrives."""
    start_logging()
    with entrance_for(config_file) as entrance:
        return _run(config_file, entrance, in_background=False)


def serve_in_background(config_file: Path, entrance: Entrance) -> int:
    """Serve a machine's MCP clients, until they have gone and their calls have finished."""
    start_logging()
    with closing(MeetingPlace(config_file)) as place:
        also_log_to(place.log_file)
        try:
            return _run(config_file, entrance, in_background=True)
        finally:
            place.remove(entrance.gateway_id)


def _run(config_file: Path, entrance: Entrance | None, *, in_background: bool) -> int:
    try:
        uvloop.run(_serve(config_file, entrance, in_background))
    except (*CANNOT_START, CannotListen) as error:
        log.error("cannot start:\n%s", error)
        return 1
    return 0


async def _serve(config_file: Path, entrance: Entrance | None, in_background: bool) -> None:
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stopping.set)
    loop.add_signal_handler(signal.SIGHUP, lambda: None)
    async with running_gateway(config_file) as gateway:
        loop.add_signal_handler(signal.SIGHUP, gateway.reloader.request)
        app, listen = create_app(gateway.runtime), gateway.runtime.setup.config.listen
        listener = _on_any_port(app, listen) if in_background else Listener(app, listen)
        gateway.reloader.after_reload.append(listener.reload_certificate)
        _tune_memory()
        serving: dict[HttpServer, asyncio.Task[None]] = {}
        serving[listener] = asyncio.create_task(listener.listen())
        clients = unneeded = None
        if entrance:
            local = HttpServer(app)
            serving[local] = asyncio.create_task(local.serve([entrance.http]))
            clients = LocalClients(
                entrance.clients, gateway, listener.url, in_background=in_background
            )
        for task in serving.values():
            task.add_done_callback(lambda _: stopping.set())
        log.info("listening on %s", listener.url)
        if clients and in_background:
            leave_standard_error()
            unneeded = asyncio.create_task(clients.until_unneeded())
            unneeded.add_done_callback(lambda _: stopping.set())
        await stopping.wait()
        # It keeps listening while it drains, so that callers get their answers and halts arrive.
        log.info("stopping")
        if unneeded:
            unneeded.cancel()
        if clients:
            clients.say_stopping()
        await gateway.drain()
        for server in serving:
            server.should_exit = True
        await asyncio.gather(*serving.values())
    log.info("stopped")


def _on_any_port(app: FastAPI, listen: Listen) -> Listener:
    """Listen on another port if this one is taken, as when an agent has several gateways."""
    try:
        return Listener(app, listen)
    except CannotListen as error:
        listener = Listener(app, replace(listen, port=0))
        log.warning("%s; another port is used", error)
        return listener


def _tune_memory() -> None:
    gc.freeze()  # what was loaded at the start stays for good, so collections may skip it
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)  # glibc would keep what compiling the policy used
