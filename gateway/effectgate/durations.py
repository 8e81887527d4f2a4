"""Reads and writes durations such as `200ms`, `5 min` and `1h 30m`, as whole milliseconds.

A unit is required, because a wrong guess about a timeout or a resend window would be unsafe.
Months and years are refused, because their lengths vary.
"""

import re
from typing import Annotated, Any

_UNITS_MS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1_000, "ms": 1}
_LONGEST_MS = 36_500 * _UNITS_MS["d"]
_SPELLINGS_MS = {
    spelling: unit_ms
    for spellings, unit_ms in {
        "ms msec msecs millis millisecond milliseconds": 1,
        "s sec secs second seconds": _UNITS_MS["s"],
        "m min mins minute minutes": _UNITS_MS["m"],
        "h hr hrs hour hours": _UNITS_MS["h"],
        "d day days": _UNITS_MS["d"],
        "w wk wks week weeks": 7 * _UNITS_MS["d"],
    }.items()
    for spelling in spellings.split()
}
# A capital M is a month to some and a minute to others.
_UNIT = "|".join(
    dict.fromkeys(
        cased
        for each in _SPELLINGS_MS
        for cased in (each, each.capitalize(), each.upper())
        if cased != "M"
    )
)
_PATTERN = rf"^((,? +| and )?[0-9]{{1,15}}(\.[0-9]{{1,9}})?[ \u00a0]*({_UNIT}))+$"
SCHEMA_PATTERN = r"^([0-9]{1,15}(\.[0-9]{1,9})?\s*[A-Za-z]+,? *(and )?)+$"
"""For published schemas, which give the shape and leave the many spellings of units out."""
_PART = re.compile(r"([0-9]+)(?:\.([0-9]+))?\s*([A-Za-z]+)")
_ADVICE = "a duration is a number and a unit, such as 200ms, 5s, 10m, 24h, 30d or 2w"


def parse_duration_ms(text: str) -> int:
    """Read a duration. Raises `ValueError`, whose text does not quote the input."""
    if not isinstance(text, str) or len(text) > 100 or not re.fullmatch(_PATTERN, text):
        raise ValueError(_ADVICE)
    total_ms = 0
    for whole, fraction, unit in _PART.findall(text):
        unit_ms = _SPELLINGS_MS[unit.lower()]
        part_ms, remainder = divmod(int(whole + fraction) * unit_ms, 10 ** len(fraction))
        if remainder:
            raise ValueError("a duration must be a whole number of milliseconds")
        total_ms += part_ms
    if total_ms > _LONGEST_MS:
        raise ValueError(f"a duration may be at most {format_duration(_LONGEST_MS)}")
    return total_ms


def format_duration(ms: int) -> str:
    """Write a duration exactly, largest unit first. A negative one reads as `0s`."""
    parts = []
    remaining_ms = max(ms, 0)
    for unit, unit_ms in _UNITS_MS.items():
        count, remaining_ms = divmod(remaining_ms, unit_ms)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"


class _WrittenAsText:
    """Pydantic's hooks, written out so that importing this module does not import Pydantic."""

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_before_validator_function(
            parse_duration_ms,
            handler(source),
            serialization=core_schema.plain_serializer_function_ser_schema(format_duration),
        )

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        examples = ["200ms", "5s", "10m", "24h"]
        return {"type": "string", "pattern": SCHEMA_PATTERN, "examples": examples}


Duration = Annotated[int, _WrittenAsText()]
"""A Pydantic field that is read and written as text, and holds milliseconds."""
