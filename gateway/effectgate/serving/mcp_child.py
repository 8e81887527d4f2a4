"""Runs a whole gateway as the agent's child process, until the agent closes its input.

This is `effectgate serve` with the relay beside it. The relay calls the application directly. The
gateway also listens, so that a person can still inspect, approve and halt.
"""

import logging
from dataclasses import replace
from pathlib import Path

import httpx2
from fastapi import FastAPI

from effectgate.client.connection import Connection
from effectgate.config import Listen
from effectgate.mcp.pipes import Pipes
from effectgate.mcp.relay import relay
from effectgate.serving.listener import CannotListen, Listener
from effectgate.serving.process import serve

log = logging.getLogger(__name__)


def serve_embedded(config_file: Path, connection: Connection, pipes: Pipes) -> int:
    async def relay_to(app: FastAPI) -> None:
        await relay(connection, pipes, httpx2.ASGITransport(app, raise_app_exceptions=False))

    status = serve(config_file, beside=relay_to, open_listener=_on_any_port)
    if status:
        log.error("if this gateway is already running, set EFFECTGATE_URL to share it")
    return status


def _on_any_port(app: FastAPI, listen: Listen) -> Listener:
    """Listen on another port if this one is taken, as when an agent starts several gateways."""
    try:
        return Listener(app, listen)
    except CannotListen as error:
        listener = Listener(app, replace(listen, port=0))
        log.warning("%s. To approve or halt, use EFFECTGATE_URL=%s", error, listener.url)
        return listener
