"""Keeping a caller company until an operation ends or needs a person."""

import asyncio

from effectgate.engine.authority import OUTAGES
from effectgate.engine.core import Core, Stage
from effectgate_journal import queries
from effectgate_journal.errors import JournalUnavailable
from effectgate_journal.operation import Operation

LONGEST_WAIT_S = 300
_MOST_WAITING = 10_000
"""A wait outlasts its connection, so the number of connections does not bound these."""


async def outcome(core: Core, operation: Operation, wait_s: float) -> Operation:
    """The operation as it stands when the wait is over. Leaving early changes nothing."""
    if wait_s <= 0 or operation.ending or core.callers_waiting >= _MOST_WAITING:
        return operation
    loop = asyncio.get_running_loop()
    end_s = loop.time() + min(wait_s, LONGEST_WAIT_S)
    core.callers_waiting += 1
    try:
        with core.watches.on(operation.id) as watch:
            while True:
                ticks, pause_s = watch.ticks, float(LONGEST_WAIT_S)
                try:
                    latest = await watch.current()
                    if latest and latest.version >= operation.version:
                        operation = latest
                    if operation.ending or await _needs_a_person(core, operation):
                        return operation
                except JournalUnavailable:
                    pause_s = 0.25
                left_s = end_s - loop.time()
                if left_s <= 0 or core.stage is Stage.STOPPED:
                    return operation
                await watch.news(ticks, max(min(left_s, pause_s), 0.001))
    finally:
        core.callers_waiting -= 1


async def _needs_a_person(core: Core, operation: Operation) -> bool:
    wait = operation.wait
    if operation.handoff or (wait and wait.on == "approval"):
        return True
    if wait is None or wait.on != "blocked" or wait.reasons[0].code in OUTAGES:
        return False
    if wait.reasons[0].code == "halted":  # it may have been lifted a moment ago
        halts = await core.journal.database.read(queries.halts)
        return any(halt.stops(operation) for halt in halts)
    if wait.reasons[0].code == "quarantined":
        latest = await core.journal.database.read(queries.quarantine)
        return latest is not None and latest.release is None
    if wait.reasons[0].code == "credential_expired":  # or renewed
        return (operation.proposer.expires_ms or 0) <= core.now_ms()
    return True
