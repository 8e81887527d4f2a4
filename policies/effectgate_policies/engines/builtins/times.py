"""Implements `time.*`. A time is nanoseconds since 1970, alone or with a zone and a layout."""

import calendar
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta, tzinfo
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from effectgate_policies.engines.builtins.numbers import binary
from effectgate_policies.engines.builtins.time_layouts import format_time, parse_time
from effectgate_policies.engines.builtins.values import INT64, bound, expect, integer, on_text
from effectgate_policies.errors import Undefined, UnknownZone, UnsupportedOperand
from effectgate_policies.policy_input import EPOCH, WEEKDAYS

_SECOND_NS = 10**9
_MAX_TEXT_CHARACTERS = 1000
_UNITS_NS = {
    "ns": 1,
    **dict.fromkeys(("us", "\u00b5s", "\u03bcs"), 10**3),
    "ms": 10**6,
    "s": _SECOND_NS,
    "m": 60 * _SECOND_NS,
    "h": 3600 * _SECOND_NS,
}
_UNITS_H = {"d": 24, "w": 7 * 24, "y": 365 * 24}
_SPAN = re.compile(r"([0-9]*)(?:\.([0-9]*))?([^0-9.]*)")


@cache
def zone_names() -> frozenset[str]:
    return frozenset(available_timezones() - {"localtime"})


def _zone(name: str) -> tzinfo:
    if name in ("", "UTC"):
        return UTC
    if name == "Local":
        raise UnsupportedOperand("the time zone `Local`, which depends on the host")
    if name not in zone_names():
        # OPA would make the expression undefined, but a misspelt zone must not switch a rule off.
        raise UnknownZone("a time zone that is not in the IANA database", name)
    return ZoneInfo(name)


def _read(operand: Any) -> tuple[datetime, int, str]:
    """Returns the time in its zone to the second, the remaining nanoseconds, and the layout."""
    parts = operand if isinstance(operand, tuple) and operand else (operand,)
    instant = binary(parts[0])
    zone, layout, *_ = *(expect(part, str) for part in parts[1:3]), "", ""
    if instant.denominator != 1 or int(instant) not in INT64:
        raise Undefined
    seconds, nanosecond = divmod(int(instant), _SECOND_NS)
    return (EPOCH + timedelta(seconds=seconds)).astimezone(_zone(zone)), nanosecond, layout


def _in_range(nanoseconds: int) -> int:
    if nanoseconds not in INT64:
        raise Undefined
    return nanoseconds


def _format(operand: Any) -> str:
    at, nanosecond, layout = _read(operand)
    bound(len(layout), _MAX_TEXT_CHARACTERS)
    return format_time(at, nanosecond, layout or "RFC3339Nano")


def _parse(layout: str, text: str) -> int:
    bound(len(layout), _MAX_TEXT_CHARACTERS)
    return _in_range(parse_time(layout, text))


def _add_date(operand: Any, *amounts: Any) -> int:
    at, nanosecond, _ = _read(operand)
    years, months, days = map(integer, amounts)
    year, month = divmod((at.year + years) * 12 + at.month - 1 + months, 12)
    if not 1000 < year < 9000 or abs(days) > 300_000:
        raise UnsupportedOperand("a date that is centuries away")
    day = date(year, month + 1, 1) + timedelta(at.day - 1 + days)
    wall = datetime.combine(day, at.time(), UTC)
    # Where the clocks change, Go takes the offset that is in force at its first guess.
    guess = wall - (wall.astimezone(at.tzinfo).utcoffset() or timedelta())
    instant = wall - (guess.astimezone(at.tzinfo).utcoffset() or timedelta())
    return _in_range((instant - EPOCH) // timedelta(seconds=1) * _SECOND_NS + nanosecond)


def _difference(first: Any, second: Any) -> list[int]:
    (one, one_ns, _), (other, other_ns, _) = _read(first), _read(second)
    early, late = one, other.astimezone(UTC).astimezone(one.tzinfo)
    if (one.timestamp(), one_ns) > (other.timestamp(), other_ns):
        early, late = late, early
    parts = [b - a for a, b in zip(early.timetuple()[:6], late.timetuple()[:6], strict=True)]
    sizes = (0, 12, calendar.monthrange(early.year, early.month)[1], 24, 60, 60)
    for at in range(5, 0, -1):
        if parts[at] < 0:
            parts[at] += sizes[at]
            parts[at - 1] -= 1
    return parts


def _duration(text: str) -> int:
    bound(len(text), _MAX_TEXT_CHARACTERS)
    body = text[1:] if text.startswith(("+", "-")) else text
    if body == "0":
        return 0
    spans = [span.groups("") for span in _SPAN.finditer(body) if span[0]]
    if not spans or not all(
        (whole or fraction) and (unit in _UNITS_NS or unit in _UNITS_H)
        for whole, fraction, unit in spans
    ):
        raise Undefined
    total = 0
    for whole, fraction, unit in spans:
        if len(fraction) > 15 or (unit in _UNITS_H and fraction not in ("", "5", "25", "75")):
            raise UnsupportedOperand("a duration with such a fraction")
        unit_ns = _UNITS_NS.get(unit) or _UNITS_H[unit] * _UNITS_NS["h"]
        total += int(whole or 0) * unit_ns
        total += int(int(fraction or 0) * (unit_ns / 10 ** len(fraction)))
    return _in_range(-total if text.startswith("-") else total)


BUILTINS: dict[str, Callable[..., Any]] = {
    "time.add_date": _add_date,
    "time.clock": lambda operand: _read(operand)[0].timetuple()[3:6],
    "time.date": lambda operand: _read(operand)[0].timetuple()[:3],
    "time.diff": _difference,
    "time.format": _format,
    "time.parse_duration_ns": on_text(_duration),
    "time.parse_ns": on_text(_parse),
    "time.parse_rfc3339_ns": on_text(lambda text: _parse("RFC3339", text)),
    "time.weekday": lambda operand: WEEKDAYS[_read(operand)[0].weekday()],
}
