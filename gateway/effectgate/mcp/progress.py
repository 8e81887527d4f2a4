"""Gives a client the progress of its call, and a heartbeat while the server has none to give.

MCP requires each number to be greater than the last. A heartbeat therefore adds a millionth to the
last number, which leaves a progress bar where it was, and room for the server's next number.
"""

import asyncio
import math
from collections.abc import Callable, Mapping

from effectgate_journal.model.operation import Json

PROGRESS = "notifications/progress"

_HEARTBEAT_S = 3
"""Shorter than 5 s, which is the least that a well-known client waits."""
_STEP = 1e-6
_STILL_RUNNING = {"progress": 0, "message": "The call is still running."}


class Progress:
    def __init__(self, token: int | str, send: Callable[[str, Json], object]) -> None:
        self._token, self._send = token, send
        self._last: Mapping[str, Json] | None = None
        self._loop = asyncio.get_running_loop()
        self._timer = self._loop.call_later(_HEARTBEAT_S, self._beat)

    def report(self, params: Mapping[str, Json]) -> None:
        if type(params.get("progress")) not in (int, float):
            return
        shown = {**params, "progressToken": self._token}
        if self._last and shown["progress"] <= (last := self._last["progress"]):
            shown["progress"] = max(last + _STEP, math.nextafter(last, math.inf))
            if type(shown.get("total")) in (int, float) and shown["progress"] > shown["total"]:
                del shown["total"]
        self._last = shown
        self._send(PROGRESS, shown)
        self._timer.cancel()
        self._timer = self._loop.call_later(_HEARTBEAT_S, self._beat)

    def stop(self) -> None:
        self._timer.cancel()

    def _beat(self) -> None:
        self.report(self._last or _STILL_RUNNING)
