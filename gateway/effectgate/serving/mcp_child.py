"""Runs `effectgate mcp --config FILE`: a relay to the gateway that this machine's clients share.

The gateway is another process, so a client can end this one at any moment and interrupt no call.
"""

import asyncio
import signal
import ssl
from functools import partial
from pathlib import Path

import httpx2

from effectgate.client.connection import Connection
from effectgate.mcp.pipes import Pipes, in_daemon_thread
from effectgate.mcp.relay import relay
from effectgate.mcp.relay_http import PURPOSE, UNLIMITED, Purpose
from effectgate.serving.attaching import Attachment, NoGateway, attach, tell_user
from effectgate.serving.meeting_place import NoMeetingPlace


async def relay_to_shared_gateway(config_file: Path, connection: Connection, pipes: Pipes) -> int:
    """Relay until the input ends or a signal arrives, and return the exit status."""
    gateway, loop = _SharedGateway(config_file.absolute()), asyncio.get_running_loop()
    try:
        await gateway.attach(may_start=True)
    except httpx2.ConnectError:
        return 1
    relaying = asyncio.create_task(relay(connection, pipes, gateway))
    for number in signal.SIGTERM, signal.SIGINT:
        loop.add_signal_handler(number, relaying.cancel)
    await asyncio.wait([relaying])
    await gateway.leave()
    if not relaying.cancelled():
        relaying.result()
    return 0


class _SharedGateway(httpx2.AsyncBaseTransport):
    """Sends each request to the current gateway, and finds or starts another if that has gone."""

    def __init__(self, config_file: Path) -> None:
        self._config_file = config_file
        self._attachment: Attachment | None = None
        self._pools: list[httpx2.AsyncHTTPTransport] = []
        """The connections to the current gateway, after those to the one before it."""
        self._attaching: tuple[asyncio.Task[Exception | None], bool] | None = None
        """The latest search for a gateway, which requests share, and whether it may start one."""

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        purpose, attachment = request.extensions[PURPOSE], self._attachment
        may_start = purpose is Purpose.REQUEST
        if attachment and (attachment.is_serving or purpose is Purpose.NOTICE):
            try:
                return await self._pools[-1].handle_async_request(request)
            except httpx2.ConnectError:
                pass  # nothing was sent
        while self._attachment in (attachment, None):
            if not self._attaching or self._attaching[0].done():
                self._attaching = asyncio.create_task(self._try_to_attach(may_start)), may_start
            attaching, could_start = self._attaching
            if (fault := await asyncio.shield(attaching)) and (could_start or not may_start):
                raise fault
        return await self._pools[-1].handle_async_request(request)

    async def attach(self, *, may_start: bool) -> None:
        """Raises `httpx2.ConnectError`."""
        former, finding = self._attachment, partial(attach, self._config_file, may_start=may_start)
        if former and former.is_serving:
            await self.leave()  # its sockets have been removed, so it must make way
        try:
            attachment = await in_daemon_thread(finding)
        except (NoGateway, NoMeetingPlace) as error:
            if may_start:
                tell_user(str(error))
            raise httpx2.ConnectError(str(error)) from None
        await self.leave()
        unused = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # the default takes 30 ms to load
        pool = httpx2.AsyncHTTPTransport(unused, uds=attachment.http_address, limits=UNLIMITED)
        self._attachment = attachment
        self._pools.append(pool)
        if len(self._pools) > 2:
            await self._pools.pop(0).aclose()

    async def _try_to_attach(self, may_start: bool) -> Exception | None:
        try:
            await self.attach(may_start=may_start)
        except httpx2.ConnectError as fault:
            return fault
        return None

    async def leave(self) -> None:
        if attachment := self._attachment:
            self._attachment = None
            await in_daemon_thread(attachment.leave)

    async def aclose(self) -> None:
        for pool in self._pools:
            await pool.aclose()
