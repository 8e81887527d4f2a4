"""The journal's clock: the database's, carried forward between readings, and watched for jumps.

A jump shows as a change in the offset between that clock and this host's elapsed time. It is added
to the journal's `Skew`, so that every replica takes it out of the waits that began before it. The
offset is stored too, so that a jump between two runs is measured if the host has not rebooted.
Otherwise only a clock that is behind the latest event gives itself away.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from effectgate_journal.model import events
from effectgate_journal.model.operation import NO_SKEW, Moment, Skew, Value
from effectgate_journal.storage import queries
from effectgate_journal.storage.transaction import Transaction

_OFFSET_SETTING = "clock_offset"
_SMALLEST_JUMP_MS = 500
_SLOW_READING_S = 0.25


def elapsed_s() -> float:
    """Never set, and running while the host sleeps, which Linux's monotonic clock is not."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Reading(NamedTuple):
    """The database's time, which was read between two moments of this host's elapsed time."""

    now_ms: int
    asked_s: float
    answered_s: float

    @property
    def is_timely(self) -> bool:
        return self.answered_s - self.asked_s < _SLOW_READING_S

    @property
    def offsets_ms(self) -> tuple[int, int]:
        return self.now_ms - int(self.answered_s * 1000), self.now_ms - int(self.asked_s * 1000)


class _Offset(Value, frozen=True):
    least_ms: int
    most_ms: int
    skew: Skew
    boot_id: str | None


class Clock:
    def __init__(self, monotonic_s: Callable[[], float]) -> None:
        self.monotonic_s = monotonic_s
        self._boot_id = _boot_id() if monotonic_s is elapsed_s else None
        self._last: _Offset | None = None
        self._carried = (0, NO_SKEW)  # one value, since another thread reads it

    def now(self) -> Moment:
        offset_ms, skew = self._carried
        return Moment(int(self.monotonic_s() * 1000) + offset_ms, skew)

    def carry(self, reading: Reading, skew: Skew = NO_SKEW) -> None:
        # Dating a reading from when it was asked for errs late, so a pause cannot stretch a lease.
        self._carried = (reading.offsets_ms[1], skew)

    def has_jumped(self, reading: Reading) -> bool:
        return self._last is not None and _jump(self._last, reading) != NO_SKEW

    def follow(self, tx: Transaction, reading: Reading) -> None:
        """Record any jump, and go by this reading. It writes on its first call and after a jump."""
        known, last = tx.cache.skew, self._last or self._stored(tx)
        skew = known
        if last is None:
            behind_ms = tx.cache.latest_ms - reading.now_ms
            if behind_ms > _SMALLEST_JUMP_MS:
                skew = Skew(known.forward_ms, known.back_ms + behind_ms)
        elif known.forward_ms <= last.skew.forward_ms and known.back_ms <= last.skew.back_ms:
            # No other replica has recorded it. What this one recorded may have been lost since.
            jump = _jump(last, reading)
            skew = Skew(last.skew.forward_ms + jump.forward_ms, last.skew.back_ms + jump.back_ms)
        else:
            skew = _with_unrecorded(known, last, reading)

        offset = _Offset(*reading.offsets_ms, skew, self._boot_id)
        if skew != known:
            by_ms = _net_ms(known, skew)
            # A live replica still counts on its lease, and a dead one's must still run out.
            tx.shift_leases(by_ms)
            tx.set_setting(queries.SKEW_SETTING, skew)
            tx.cache.skew, tx.controls_moved = skew, True
            tx.announce(events.ClockJumped(by_ms, skew))
        if self._boot_id and (skew != known or self._last is None):
            tx.set_setting(_OFFSET_SETTING, offset)
        self._last = offset
        self.carry(reading, skew)

    def _stored(self, tx: Transaction) -> _Offset | None:
        stored = tx.setting(_OFFSET_SETTING, _Offset) if self._boot_id else None
        is_ours = stored and (stored.boot_id, stored.skew) == (self._boot_id, tx.cache.skew)
        return stored if is_ours else None


def _jump(last: _Offset, reading: Reading) -> Skew:
    """Whatever the two readings leave uncertain counts as time that may or may not have passed."""
    least_ms, most_ms = reading.offsets_ms
    if least_ms - last.most_ms > _SMALLEST_JUMP_MS:
        return Skew(forward_ms=most_ms - last.least_ms)
    if last.least_ms - most_ms > _SMALLEST_JUMP_MS:
        uncertain_ms = most_ms - least_ms + last.most_ms - last.least_ms
        return Skew(uncertain_ms, last.most_ms - least_ms)
    return NO_SKEW


def _with_unrecorded(known: Skew, last: _Offset, reading: Reading) -> Skew:
    """Another replica has recorded a jump since `last`, and the clock may have jumped again."""
    by_ms = _net_ms(last.skew, known)
    moved = replace(last, least_ms=last.least_ms + by_ms, most_ms=last.most_ms + by_ms)
    rest = _jump(moved, reading)
    # The other replica may only have overstated its jump, so a step back shortens no wait.
    return Skew(known.forward_ms + rest.forward_ms + rest.back_ms, known.back_ms + rest.back_ms)


def _net_ms(earlier: Skew, later: Skew) -> int:
    return later.forward_ms - earlier.forward_ms - (later.back_ms - earlier.back_ms)


def _boot_id() -> str | None:
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return None
