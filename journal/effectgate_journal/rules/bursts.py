"""Holding back a sudden burst of calls until the target has answered one of its first few.

The breaker opens only when failures come back, and by then a burst would all be on its way. That
does no harm to a step that can be resent, so only the others wait. Their failures go to a person.
"""

from msgspec.structs import replace

from effectgate_journal.model.operation import Operation, Reason, Wait
from effectgate_journal.model.traffic import Traffic
from effectgate_journal.rules import breaker
from effectgate_journal.rules.view import JournalView

_FIRST_FEW = 8
PATIENCE_MS = 2000
"""How long the rest wait for a slow target, and for how long they may then go out freely."""


def wait(service: str) -> Wait:
    message = f"service {service} got many calls at once, and waits for an answer to the first few"
    return Wait("queue", (Reason("paced", message),))


def must_wait(journal: JournalView, op: Operation) -> bool:
    traffic, limits = journal.traffic(op.service), journal.limits(op.service).breaker
    if limits is None or op.kind == "read" or op.on_trial or breaker.is_recoverable(op):
        return False
    if _is_recent(traffic.burst_let_out_ms, journal.now_ms):
        return False
    at_risk = journal.cache.holds[op.service].in_flight + traffic.failures * (not traffic.breaker)
    return traffic.burst_held_ms is not None or at_risk >= max(_FIRST_FEW, limits.failures)


def held(traffic: Traffic, now_ms: int) -> Traffic:
    return replace(traffic, burst_held_ms=traffic.burst_held_ms or now_ms)


def is_held(traffic: Traffic, now_ms: int) -> bool:
    return _is_recent(traffic.burst_held_ms, now_ms)


def let_out(traffic: Traffic, now_ms: int) -> Traffic:
    return replace(traffic, burst_held_ms=None, burst_let_out_ms=now_ms)


def _is_recent(at_ms: int | None, now_ms: int) -> bool:
    return at_ms is not None and abs(now_ms - at_ms) < PATIENCE_MS
