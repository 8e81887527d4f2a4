"""The functions with which an expression keeps a number exact.

A double is taken as the shortest decimal that gives it, which is what the caller wrote. So 1.005 is
a half here, although the nearest double is a little less.
"""

import re
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import reduce

from effectgate_adapters import Json

_LARGEST_EXACT = 2**53 - 1
_DECIMAL = re.compile(r"[-+]?[0-9]{1,40}(\.[0-9]{1,40})?")
_EXACT = Context(prec=400, rounding=ROUND_HALF_UP)
_MOST_PLACES = 30
_LIKE_DOUBLES = Context(prec=40, traps=[])
_OPERATIONS = {
    "+": _LIKE_DOUBLES.add,
    "-": _LIKE_DOUBLES.subtract,
    "*": _LIKE_DOUBLES.multiply,
    "/": _LIKE_DOUBLES.divide,
}


def in_decimal(left: float, operator: str, right: float) -> float:
    return float(_OPERATIONS[operator](Decimal(repr(left)), Decimal(repr(right))))


def scaled(number: int | float | str, places: int = 0) -> int:
    """`number` times ten to the power of `places`, with a half rounded away from zero."""
    whole = _shifted(number, places)
    if not -(2**63) <= whole < 2**63:
        raise OverflowError("overflow")
    return whole


def rounded(number: int | float | str, places: int) -> float:
    return float(_EXACT.scaleb(Decimal(_shifted(number, places)), -places))


def total(numbers: list[Json]) -> int | float:
    """The sum of the numbers as they were written. It is an integer if they all are, or if none."""
    if not all(type(each) in (int, float) or _is_decimal_text(each) for each in numbers):
        raise ValueError("sum needs numbers")
    exact = reduce(_EXACT.add, (Decimal(str(each)) for each in numbers), Decimal(0))
    return scaled(int(exact)) if all(type(each) is int for each in numbers) else float(exact)


def _is_decimal_text(value: Json) -> bool:
    return isinstance(value, str) and bool(_DECIMAL.fullmatch(value))


def _shifted(number: int | float | str, places: int) -> int:
    if abs(places) > _MOST_PLACES or (isinstance(number, str) and not _DECIMAL.fullmatch(number)):
        raise ValueError("cannot convert")
    return int(_EXACT.to_integral_value(_EXACT.scaleb(Decimal(str(number)), places)))


def quote_int64(value: Json) -> Json:
    """With each integer that JavaScript would round as a string of its digits."""
    if isinstance(value, dict):
        return {key: quote_int64(item) for key, item in value.items()}
    if isinstance(value, list):
        return [quote_int64(item) for item in value]
    return str(value) if isinstance(value, int) and abs(value) > _LARGEST_EXACT else value
