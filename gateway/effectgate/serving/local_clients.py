"""The gateway's side of the meeting place: it greets relays, and knows when the last has gone.

A relay counts as a client for as long as its connection is open, so one that is killed leaves just
as one that quits does.
"""

import asyncio
import logging
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

from effectgate.serving.gateway import Gateway
from effectgate.serving.meeting_place import (
    STOPPING,
    Entrance,
    Greeting,
    MeetingPlace,
    NoMeetingPlace,
    digests,
)

log = logging.getLogger(__name__)

_MOST_CLIENTS = 512
_POLL_S = 0.02
_LONGEST_ALONE_S = 24 * 3600
_LONGEST_OUTAGE_S = 600
"""How long it waits for its journal with no client. It does not wait if its folder is deleted."""


@contextmanager
def entrance_for(config_file: Path) -> Iterator[Entrance | None]:
    """Let relays find this process. A gateway that nobody can find that way still serves."""
    with ExitStack() as stack:
        entrance = None
        try:
            place = stack.enter_context(closing(MeetingPlace(config_file)))
            with place.locked():
                for other in filter(None, map(place.connect, place.gateway_ids())):
                    other.close()
                entrance = place.add()
            stack.callback(place.remove, entrance.gateway_id)
        except NoMeetingPlace as error:
            log.info("`effectgate mcp` can reach this gateway only by EFFECTGATE_URL: %s", error)
        yield entrance


class LocalClients:
    def __init__(
        self, listening: socket.socket, gateway: Gateway, url: str, *, in_background: bool
    ) -> None:
        self._listening, self._gateway, self._url = listening, gateway, url
        self._in_background = in_background
        self._version = version(
            "effectgate"
        )  # the one that is running, whatever is installed later
        self._journal_url = gateway.runtime.setup.config.journal.url
        self._present: dict[socket.socket, asyncio.Task[None]] = {}
        self._leaving: list[socket.socket] = []
        """The last relays to leave. They wait for this process to exit."""
        listening.setblocking(False)
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(listening, self._accept)

    async def until_unneeded(self) -> None:
        """Return once no client is left and nothing is running, or nothing can finish."""
        replica, runtime = self._gateway.replica, self._gateway.runtime
        alone_since_s = in_touch_s = self._loop.time()
        while True:
            await asyncio.sleep(_POLL_S)
            self._accept()
            if self._present:
                await asyncio.wait(self._present.values())
                alone_since_s = in_touch_s = self._loop.time()
                continue
            now_s = self._loop.time()
            left_s = alone_since_s + _LONGEST_ALONE_S - now_s
            if left_s <= 0 or not replica.has_work_under_way:
                break
            if runtime.journal.in_touch:
                in_touch_s = now_s
            elif now_s > in_touch_s + _LONGEST_OUTAGE_S or not runtime.setup.config.folder.exists():
                log.error("calls are unfinished, but the journal is unavailable")
                return
        self.say_stopping()
        await replica.wind_down(left_s)  # a send can have been on the point of starting

    def say_stopping(self) -> None:
        """A relay that comes from now on is not greeted, and so waits for this process to exit."""
        self._loop.remove_reader(self._listening)
        for task in self._present.values():
            task.cancel()
        for connection in (*self._present, *self._leaving):
            with suppress(OSError):
                connection.send(STOPPING)
            connection.detach()  # only the exit closes it, when the journal and port are free
        self._present.clear()
        self._leaving.clear()

    def _accept(self) -> None:
        with suppress(OSError):
            connection, _ = self._listening.accept()
            if len(self._present) >= _MOST_CLIENTS:
                log.warning("refused an MCP client, because %d are connected", _MOST_CLIENTS)
                connection.close()
                return
            connection.setblocking(False)
            self._present[connection] = asyncio.create_task(self._attend(connection))
            while self._leaving:
                self._leaving.pop().close()

    async def _attend(self, connection: socket.socket) -> None:
        await self._gateway.reloader.catch_up()
        with suppress(OSError):
            await self._loop.sock_sendall(connection, self._greeting().encode())
            while await self._loop.sock_recv(connection, 2**10):
                pass
        del self._present[connection]
        if self._in_background and not self._present:
            self._leaving.append(connection)
        else:
            connection.close()

    def _greeting(self) -> Greeting:
        runtime, salt = self._gateway.runtime, secrets.token_hex(16)
        config = runtime.setup.config
        return Greeting(
            version=self._version,
            pid=os.getpid(),
            url=self._url,
            in_background=self._in_background,
            is_outdated=runtime.reload_failed or config.journal.url != self._journal_url,
            salt=salt,
            variables=digests(config.variables, salt),
        )
