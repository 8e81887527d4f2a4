"""Parses a caller's JSON strictly, refusing anything that two parsers could read differently."""

import json
import math
from collections import Counter
from decimal import Decimal
from typing import Any, NoReturn

from effectgate.json_shape import is_deeper_than
from effectgate_journal.errors import Refused

_LARGEST_INTEGER = 2**53 - 1


def malformed(message: str) -> Refused:
    return Refused("malformed_request", message)


def check_nesting(raw: bytes, nesting: int) -> None:
    if raw.count(b"[") + raw.count(b"{") > nesting and is_deeper_than(raw, nesting):
        raise malformed(f"the JSON's nesting is deeper than {nesting} levels")


def parse_json(raw: bytes, nesting: int) -> Any:
    """Parse a request body. Raises `Refused`, with a message that names the mistake."""
    check_nesting(raw, nesting)
    try:
        value = _decode(raw.decode("utf-8-sig"))
        if b"\\ud" in raw or b"\\uD" in raw:
            json.dumps(value, ensure_ascii=False).encode()
    except UnicodeDecodeError:
        raise malformed("the body is not UTF-8") from None
    except UnicodeEncodeError:
        raise malformed("a string holds a lone surrogate") from None
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise malformed(f"the body is not JSON: {error.msg} at {where}") from None
    return value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise malformed(f"an object has the duplicate key {key[:80]!a}")
    return value


def _integer(digits: str) -> int:
    if len(digits) > 17 or abs(number := int(digits)) > _LARGEST_INTEGER:
        raise malformed(
            "an integer is beyond ±(2^53-1); send it as a string, with its digits in quotes. "
            "The tool's schema must allow a string there"
        )
    return number


def _fraction(digits: str) -> float:
    number = float(digits)
    if not math.isfinite(number):
        raise malformed("a number is too large to be represented")
    # A number this large is accepted only if a float prints it back unchanged, as it does 1e30.
    if abs(number) > _LARGEST_INTEGER and Decimal(digits) != Decimal(repr(number)):
        raise malformed("a number beyond ±(2^53-1) would be rounded; send it as a string")
    return number


def _constant(name: str) -> NoReturn:
    raise malformed(f"{name} is not a JSON number")


_decode = json.JSONDecoder(
    object_pairs_hook=_object, parse_int=_integer, parse_float=_fraction, parse_constant=_constant
).decode


def checked_key(key: str, longest: int) -> str:
    """Check an idempotency key's length and characters. Raises `Refused`."""
    if not 0 < len(key) <= longest:
        raise malformed(f"an idempotency key must have from 1 to {longest} characters")
    if not key.isprintable():
        raise malformed("an idempotency key may contain only printable characters")
    return key
