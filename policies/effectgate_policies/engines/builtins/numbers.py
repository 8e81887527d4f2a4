"""Implements arithmetic as OPA does, in binary floating point with 64 significant bits.

A result is the shortest decimal that reads back as the same binary number. So `0.1 + 0.2` is
`0.3`, and `1 / 3` is `0.33333333333333333334`.
"""

import math
import operator
import re
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any

from effectgate_policies.engines.builtins.values import INT64, Number, bound, expect, members
from effectgate_policies.errors import Undefined, UnsupportedOperand

_BITS = 64
_MAX_DIGITS = 400
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]{1,4})?")
_LOOSE_NUMBER = re.compile(r"([-+]?)([0-9]*)(?:\.([0-9]*))?([eE][-+]?[0-9]{1,4})?")
_GO_ONLY_NUMBER = re.compile(r"[-+]?(0[xX].*[pP].*|[0-9.][0-9._eE+-]*)", re.DOTALL)

Exact = Fraction | int


def binary(value: object) -> Exact:
    """Rounds a Rego number to the binary value that OPA computes with."""
    number = expect(value, Number)
    whole = number.as_written_integer()
    if whole is not None:
        return _rounded(whole)
    if len(number.text) > _MAX_DIGITS or abs(number.value.adjusted()) > _MAX_DIGITS:
        raise UnsupportedOperand(f"a number of over {_MAX_DIGITS} digits")
    return _rounded(Fraction(number.value))


def _unit(size: Exact) -> Fraction:
    """The value of the last significant bit."""
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    if abs(exponent) > 4 * _MAX_DIGITS:
        raise UnsupportedOperand(f"a number of over {_MAX_DIGITS} digits")
    return Fraction(2) ** (exponent + (size >= Fraction(2) ** exponent) - _BITS)


def _is_small(value: Exact) -> bool:
    return value.denominator == 1 and value.numerator.bit_length() <= _BITS


def _rounded(value: Exact) -> Exact:
    if _is_small(value):
        return value
    unit = _unit(max(value, -value))
    return round(value / unit) * unit


def _result(value: Exact) -> Number:
    value = _rounded(value)
    if _is_small(value):
        return Number(str(value))
    sign, shortest = "-" * (value < 0), _shortest(max(value, -value))
    return Number(sign + (f"{shortest:f}" if value.denominator == 1 else format_shortest(shortest)))


def format_shortest(size: Decimal) -> str:
    """Writes a number as Go's `%g` does, with an exponent if it is very large or very small."""
    if -4 <= size.adjusted() < 6:
        return f"{size:f}"
    digits, _, exponent = f"{size:e}".partition("e")
    return f"{digits}e{int(exponent):+03d}"


def _shortest(size: Exact) -> Decimal:
    """Takes digits until the number can be told from its neighbours, as Go's `big.Float` does."""
    unit = _unit(size)
    ends_count = size / unit % 2 == 0
    places = (unit / 2).denominator.bit_length()
    low, middle, high = (str(int((size + side * unit / 2) * 10**places)) for side in (-1, 0, 1))
    for length, digit in enumerate(middle.rstrip("0"), 1):
        below, above = low[length - 1 : length], high[length - 1]
        down = below != digit or (ends_count and length == len(low.rstrip("0")))
        up = above != digit and (
            ends_count or int(digit) + 1 < int(above) or length < len(high.rstrip("0"))
        )
        if down or up:
            break
    scale = len(middle) - length
    kept = Fraction(int(middle), 10**scale)
    digits = str(round(kept) if down == up else math.ceil(kept) if up else math.floor(kept))
    trimmed = digits.rstrip("0")
    return Decimal(f"{trimmed}e{scale - places + len(digits) - len(trimmed)}")


def _minus(left: Any, right: Any) -> Any:
    if isinstance(left, frozenset):
        return left - expect(right, frozenset)
    return _result(binary(left) - binary(right))


def _signed(value: Exact, *operands: Number) -> Number:
    """Writes a product or a quotient. OPA writes a zero as `-0` if its sign is negative."""
    if value == 0 and sum(each.value.is_signed() for each in operands) % 2:
        return Number("-0")
    return _result(value)


def _multiply(left: Any, right: Any) -> Number:
    product = binary(left) * binary(right)
    wholes = left.as_written_integer(), right.as_written_integer()
    if all(each is not None and abs(each) < 1000 for each in wholes):
        return _result(product)
    return _signed(product, left, right)


def _divide(left: Any, right: Any) -> Number:
    dividend, divisor = binary(left), binary(right)
    if divisor == 0:
        raise Undefined
    return _signed(Fraction(dividend, divisor), left, right)


def _whole(value: object) -> int:
    exact = binary(value)
    if exact.denominator != 1:
        raise Undefined
    return int(exact)


def _remainder(left: Any, right: Any) -> int:
    dividend, divisor = _whole(left), _whole(right)
    if dividend not in INT64 or divisor not in INT64:
        raise UnsupportedOperand("a number beyond 64 bits")
    if divisor == 0:
        raise Undefined
    return abs(dividend) % abs(divisor) * (-1 if dividend < 0 else 1)


def _round(value: Any) -> int:
    exact = binary(value)
    return math.trunc(_rounded(exact + Fraction(-1 if exact < 0 else 1, 2)))


def _to_whole(direction: Callable[[Exact], int], value: Any) -> int:
    exact = binary(value)
    if -1 < exact < 0:
        # OPA's answer is one too high.
        raise UnsupportedOperand("a number between -1 and 0")
    return direction(exact)


def _fold(step: Callable[[Exact, Exact], Exact], total: Exact, collection: Any) -> Number:
    items = members(collection)
    bound(len(items))
    for item in items:
        total = _rounded(step(total, binary(item)))
    if step is operator.mul:
        return _signed(total, *items)
    if all(item.as_written_integer() is not None for item in items) and int(total) not in INT64:
        raise UnsupportedOperand("whole numbers whose sum is beyond 64 bits")
    return _result(total)


def _to_number(value: Any) -> Number | int:
    if value is None or isinstance(value, bool):
        return int(bool(value))
    if isinstance(value, Number):
        return value
    text = expect(value, str)
    loose = _LOOSE_NUMBER.fullmatch(text)
    if loose and (loose[2] or loose[3]):
        if math.isinf(float(text)):
            raise Undefined
        if _JSON_NUMBER.fullmatch(text):
            return Number(text)
        # Such as `007` and `+1`, which OPA computes with but cannot write as JSON.
        sign, whole, fraction, exponent = loose.groups("")
        point = f".{fraction}" if fraction else ""
        return Number(f"{sign.strip('+')}{whole.lstrip('0') or 0}{point}{exponent}")
    if _GO_ONLY_NUMBER.fullmatch(text) and re.search(r"[_xX]|[eE][-+]?[0-9]{5}", text):
        raise UnsupportedOperand(
            "a number in hexadecimal, with underscores or with a huge exponent"
        )
    raise Undefined


def _format_int(value: Any, base: Any) -> str:
    code = {"2": "b", "8": "o", "10": "d", "16": "x"}.get(expect(base, Number).text)
    exact = binary(value)
    if code is None:
        raise Undefined
    return format(math.trunc(exact), code)


def _bitwise(function: Callable[..., int]) -> Callable[..., int]:
    return lambda *operands: function(*map(_whole, operands))


def _shift(function: Callable[[int, int], int], value: int, places: int) -> int:
    if places < 0:
        raise Undefined
    bound(places, 1024)
    return function(value, places)


def _range(first: Any, last: Any, step: Any = Number("1")) -> list[int]:  # noqa: B008
    start, stop, stride = _whole(first), _whole(last), _whole(step)
    if stride <= 0:
        raise Undefined
    bound(abs(stop - start) // stride)
    if any(each not in INT64 for each in (start - stride, start + stride, stop + stride)):
        raise UnsupportedOperand("a range beyond 64 bits")
    direction = 1 if start <= stop else -1
    return list(range(start, stop + direction, stride * direction))


BUILTINS: dict[str, Callable[..., Any]] = {
    "plus": lambda left, right: _result(binary(left) + binary(right)),
    "minus": _minus,
    "mul": _multiply,
    "div": _divide,
    "rem": _remainder,
    "abs": lambda value: _result(abs(Fraction(binary(value)))),
    "round": _round,
    "ceil": partial(_to_whole, math.ceil),
    "floor": partial(_to_whole, math.floor),
    "sum": partial(_fold, operator.add, 0),
    "product": partial(_fold, operator.mul, 1),
    "to_number": _to_number,
    "format_int": _format_int,
    "bits.and": _bitwise(operator.and_),
    "bits.or": _bitwise(operator.or_),
    "bits.xor": _bitwise(operator.xor),
    "bits.negate": _bitwise(operator.invert),
    "bits.lsh": _bitwise(partial(_shift, operator.lshift)),
    "bits.rsh": _bitwise(partial(_shift, operator.rshift)),
    "numbers.range": _range,
    "numbers.range_step": _range,
}
