"""Joins the fleet, renews this replica's lease, and takes over from replicas that have gone."""

import asyncio
import logging
from contextlib import suppress

from effectgate.runtime.pacing import give_way
from effectgate.runtime.runtime import Runtime, Stage
from effectgate_journal.commands.fleet import Heartbeat

log = logging.getLogger(__name__)


class LeaseKeeper:
    def __init__(self, runtime: Runtime, name: str) -> None:
        self.lease_ms = runtime.setup.config.journal.lease_ms
        self.is_due = False
        """A heartbeat is needed before the next regular one."""
        self._runtime = runtime
        self._name = name
        self._beating = asyncio.Lock()  # two beats at once would each join under a new number
        self._lenient_until_s = 0.0

    async def beat(self, *, take_all: bool = True) -> None:
        async with self._beating:
            self.is_due = False
            try:
                while (more_to_take := await self._renew_lease()) and take_all:
                    with suppress(TimeoutError):  # no other beat can renew the lease meanwhile
                        async with asyncio.timeout(self.lease_ms / 10_000):
                            await give_way()
                self.is_due |= more_to_take
            except BaseException:
                self.is_due = True
                raise

    async def _renew_lease(self) -> bool:
        """Send one heartbeat, and return whether more operations are left to take over."""
        runtime, loop = self._runtime, asyncio.get_running_loop()
        tools = runtime.setup.config.tools if runtime.stage is Stage.RUNNING else {}
        beat = await runtime.journal.submit(
            Heartbeat(
                runtime.lease.replica or None,
                self._name,
                self.lease_ms,
                {name: tool.plan.revision for name, tool in tools.items()},
                may_expire_others=loop.time() >= self._lenient_until_s,
            )
        )
        if beat.lapsed:  # if the journal was away, the others need time to renew as well
            self._lenient_until_s = loop.time() + self.lease_ms / 2000
        if runtime.lease.replica not in (0, beat.lease.replica):
            log.warning("this gateway's lease ran out; others have taken over its work")
        runtime.lease = beat.lease
        return beat.more_to_take
