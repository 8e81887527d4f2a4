"""Spreading a service's sends over time: its `pace`, and the gradual start after an outage.

The queue promises each operation a time of sending a little ahead, so that its owner hears of it
in good time on any replica. An owner can still be late, so the commit of each attempt is checked
against the attempts before it, with the generic cell rate algorithm.
"""

from msgspec.structs import replace

from effectgate_journal.model.limits import Limits, Rate
from effectgate_journal.model.operation import Operation, Reason, Wait
from effectgate_journal.model.traffic import Traffic

HORIZON_MS = 750
"""How far ahead a time is promised. It covers one replica's tick and another's poll."""

_RAMP_FIRST_GAP_MS = 100
_RAMP_HALF_LIFE_MS = 2000
RAMP_MS = 7 * _RAMP_HALF_LIFE_MS


def wait(service: str, limits: Limits) -> Wait:
    message = f"service {service} has just recovered, and its queue is let out gradually"
    if limits.pace:
        amount = f"{limits.pace.count} per {limits.pace.per_ms / 1000:g}s"
        message = f"service {service} spreads its calls over time ({amount})"
    return Wait("queue", (Reason("paced", message),))


def gap_ms(traffic: Traffic, limits: Limits, tenant: str, at_ms: float) -> float:
    """The time to leave after a send. It is 0 where sends are not spread."""
    paced_ms = _paced_gap_ms(limits.pace) if limits.pace else 0
    if traffic.recovered_ms is None or traffic.recovered_tenant not in (None, tenant):
        return paced_ms
    half_lives = max(at_ms - traffic.recovered_ms, 0) / _RAMP_HALF_LIFE_MS
    return max(paced_ms, _RAMP_FIRST_GAP_MS * float(0.5**half_lives))


def may_send(traffic: Traffic, limits: Limits, op: Operation, now_ms: int) -> bool:
    if limits.pace and now_ms < traffic.next_send_ms - _slack_ms(limits.pace):
        return False
    if op.turn_ms is not None or not gap_ms(traffic, limits, op.tenant, now_ms):
        return True
    return now_ms >= traffic.next_turn_ms


def promise(
    traffic: Traffic, limits: Limits, tenant: str, now_ms: int
) -> tuple[Traffic, int] | None:
    """Take the next free time of sending, unless that is too far ahead."""
    at_ms = max(traffic.next_turn_ms, now_ms)
    if not (after_ms := gap_ms(traffic, limits, tenant, at_ms)):
        return traffic, now_ms
    if at_ms > now_ms + HORIZON_MS:
        return None
    return replace(traffic, next_turn_ms=at_ms + after_ms), round(at_ms)


def after_send(traffic: Traffic, limits: Limits, op: Operation, now_ms: int) -> Traffic:
    if op.turn_ms is None and (promised := promise(traffic, limits, op.tenant, now_ms)):
        traffic = promised[0]
    if limits.pace is None:
        return traffic
    next_ms = max(traffic.next_send_ms, now_ms) + _paced_gap_ms(limits.pace)
    return replace(traffic, next_send_ms=next_ms, next_turn_ms=max(traffic.next_turn_ms, next_ms))


def _slack_ms(pace: Rate) -> float:
    """How early a send may be. The gap makes up for it, so no stretch of `per` exceeds `count`."""
    return min(pace.per_ms / 20, 50)


def _paced_gap_ms(pace: Rate) -> float:
    return (pace.per_ms + _slack_ms(pace)) / pace.count
