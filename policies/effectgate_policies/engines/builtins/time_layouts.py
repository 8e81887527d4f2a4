"""Formats and parses times with Go's layouts, such as `Mon Jan 2 15:04:05 MST 2006`."""

import calendar
import re
from datetime import datetime, timedelta

from effectgate_policies.errors import Undefined, UnsupportedOperand
from effectgate_policies.policy_input import WEEKDAYS

_MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July"),
    *("August", "September", "October", "November", "December"),
)
_NAMED = {
    "ANSIC": "Mon Jan _2 15:04:05 2006",
    "UnixDate": "Mon Jan _2 15:04:05 MST 2006",
    "RubyDate": "Mon Jan 02 15:04:05 -0700 2006",
    "RFC822": "02 Jan 06 15:04 MST",
    "RFC822Z": "02 Jan 06 15:04 -0700",
    "RFC850": "Monday, 02-Jan-06 15:04:05 MST",
    "RFC1123": "Mon, 02 Jan 2006 15:04:05 MST",
    "RFC1123Z": "Mon, 02 Jan 2006 15:04:05 -0700",
    "RFC3339": "2006-01-02T15:04:05Z07:00",
    "RFC3339Nano": "2006-01-02T15:04:05.999999999Z07:00",
}
_ELEMENT = re.compile(
    r"(January|Jan(?![a-z])|Monday|Mon(?![a-z])|MST|0[1-6]|002|15|2006|_2(?!006)|__2|[1-5]|PM|pm"
    r"|[-Z]07(?:0000|:00:00|00|:00|)|[.,](?:0+|9+)(?![0-9]))"
)
# For each numeric element: its field, the text it reads, and its format.
_NUMBERS = {
    "2006": ("year", "[0-9]{4}", "04"),
    "06": ("short_year", "[0-9]{2}", "02"),
    "01": ("month", "[0-9]{2}", "02"),
    "1": ("month", "[0-9]{1,2}", ""),
    "02": ("day", "[0-9]{2}", "02"),
    "_2": ("day", " ?[0-9]{1,2}", "2"),
    "2": ("day", "[0-9]{1,2}", ""),
    "002": ("year_day", "", "03"),
    "__2": ("year_day", "", "3"),
    "15": ("hour", "[0-9]{1,2}", "02"),
    "03": ("short_hour", "[0-9]{2}", "02"),
    "3": ("short_hour", "[0-9]{1,2}", ""),
    "04": ("minute", "[0-9]{2}", "02"),
    "4": ("minute", "[0-9]{1,2}", ""),
    "05": ("second", "[0-9]{2}", "02"),
    "5": ("second", "[0-9]{1,2}", ""),
}
_NAMES = {
    "January": _MONTHS,
    "Jan": tuple(name[:3] for name in _MONTHS),
    "Monday": WEEKDAYS,
    "Mon": tuple(name[:3] for name in WEEKDAYS),
}
_LIMITS = {"month": 12, "hour": 23, "short_hour": 12, "minute": 59, "second": 59}


def format_time(at: datetime, nanosecond: int, layout: str) -> str:
    return _ELEMENT.sub(lambda each: _written(each[0], at, nanosecond), _NAMED.get(layout, layout))


def _written(element: str, at: datetime, nanosecond: int) -> str:
    if element in _NUMBERS:
        field, _, form = _NUMBERS[element]
        derived = {
            "short_year": at.year % 100,
            "short_hour": at.hour % 12 or 12,
            "year_day": at.timetuple().tm_yday,
        }
        return format(derived[field] if field in derived else getattr(at, field), form)
    if element in _NAMES:
        return _NAMES[element][at.month - 1 if element[0] == "J" else at.weekday()]
    if element in ("PM", "pm"):
        return element if at.hour >= 12 else {"PM": "AM", "pm": "am"}[element]
    if element == "MST":
        return at.tzname() or ""
    if element[0] in ".,":
        digits = f"{nanosecond:09}"[: len(element) - 1]
        digits = digits.rstrip("0") if element[1] == "9" else digits
        return element[0] + digits if digits else ""
    offset_s = int((at.utcoffset() or timedelta()).total_seconds())
    if offset_s == 0 and element[0] == "Z":
        return "Z"
    if -60 < offset_s < 0:
        raise UnsupportedOperand("a zone within a minute of UTC")
    parts = (abs(offset_s) // 3600, abs(offset_s) // 60 % 60, abs(offset_s) % 60)
    shown = parts[: len(element.replace(":", "")) // 2]
    return "+-"[offset_s < 0] + (":" * (":" in element)).join(f"{part:02}" for part in shown)


def parse_time(layout: str, text: str) -> int:
    """Returns nanoseconds since 1970."""
    return _Parser(text).parse(_ELEMENT.split(_NAMED.get(layout, layout)))


class _Parser:
    def __init__(self, text: str) -> None:
        self._rest = text
        self._fields = {"year": 0, "month": 1, "day": 1, "hour": 0, "minute": 0, "second": 0}
        self._nanosecond = 0
        self._offset_s: int | None = None
        self._zone = ""
        self._half = ""

    def parse(self, pieces: list[str]) -> int:
        """`pieces` has literal text at its even positions, and elements at its odd ones."""
        for at, piece in enumerate(pieces):
            if at % 2 == 0:
                self._take(re.sub(r"(\\ )+", r"(?: ++|\\Z)", re.escape(piece)))
                continue
            self._element(piece)
            # Seconds may have a fraction that the layout does not mention.
            if piece in ("05", "5") and not "".join(pieces[at + 2 : at + 3]).startswith((".", ",")):
                self._element(".9")
        if self._rest:
            raise Undefined
        return self._instant()

    def _take(self, pattern: str, flags: int = 0) -> str:
        found = re.match(pattern, self._rest, flags | re.ASCII)
        if found is None:
            raise Undefined
        self._rest = self._rest[found.end() :]
        return found[0]

    def _element(self, element: str) -> None:
        if element in _NUMBERS:
            self._number(*_NUMBERS[element][:2])
        elif element in _NAMES:
            name = self._take("|".join(_NAMES[element]), re.IGNORECASE)
            if element[0] == "J":
                self._fields["month"] = _NAMES[element].index(name.title()) + 1
        elif element in ("PM", "pm"):
            self._half = self._take("[AP]M" if element == "PM" else "[ap]m").lower()
        elif element == "MST":
            if not re.match("(UTC|GMT)(?![-+A-Z])", self._rest):
                # What another abbreviation means depends on the zone of the machine.
                raise UnsupportedOperand("a zone's abbreviation other than UTC and GMT")
            self._zone = self._take("...")
        elif element[0] in ".,":
            if element[1] == "0" and self._rest[1:2] in ("+", "-"):
                raise UnsupportedOperand("a fraction of a second with a sign")
            exact = f"[.,][0-9]{{{len(element) - 1}}}"
            if fraction := self._take(exact if element[1] == "0" else "([.,][0-9]+)?"):
                self._nanosecond = int(fraction[1:10].ljust(9, "0"))
        elif element[0] == "Z" and self._rest.startswith("Z"):
            self._take("Z")
            self._zone = "UTC"
        else:
            offset = self._take("[-+]" + re.sub("[07]", "[0-9]", element[1:]))
            hours, minutes, seconds, *_ = *map(int, re.findall("[0-9]{2}", offset)), 0, 0
            if hours > 24 or minutes > 60 or seconds > 60:
                raise Undefined
            self._offset_s = (hours * 3600 + minutes * 60 + seconds) * int(f"{offset[0]}1")

    def _number(self, field: str, pattern: str) -> None:
        if field == "year_day" or (field == "short_year" and self._rest.startswith(("+", "-"))):
            raise UnsupportedOperand("a day of the year, or a year with a sign")
        value = int(self._take(pattern))
        if value > _LIMITS.get(field, value) or (field == "month" and value == 0):
            raise Undefined
        if field == "short_year":
            value += 1900 if value >= 69 else 2000
        self._fields[field.removeprefix("short_")] = value

    def _instant(self) -> int:
        year, month, day, hour, minute, second = self._fields.values()
        if self._half == "pm" and hour < 12:
            hour += 12
        elif self._half == "am" and hour == 12:
            hour = 0
        if year == 0 or not 1 <= day <= calendar.monthrange(year, month)[1]:
            raise Undefined
        offset_s = 0 if self._zone == "UTC" else self._offset_s or 0
        seconds = calendar.timegm((year, month, day, hour, minute, second)) - offset_s
        return seconds * 10**9 + self._nanosecond
