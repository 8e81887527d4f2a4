"""Encodes the JSON that either engine passes to OPA."""

import re
from decimal import Decimal

import msgspec

from effectgate_policies.errors import PolicyUnavailable

_ENCODER = msgspec.json.Encoder(enc_hook=dict, decimal_format="number")  # for any Mapping
_MAY_END_IN_ZERO = re.compile(rb"\.[0-9]*(?:0[,\]}]|[0-9][eE])")
_TEXT_OR_FRACTION = re.compile(rb'"(?:[^"\\]++|\\.)*+"|([0-9]++\.[0-9]++(?:[eE][-+]?[0-9]++)?)')


def encode(document: object) -> bytes:
    """Returns the document as JSON, or raises `PolicyUnavailable`.

    No fraction is written with a zero at its end. OPA 1.17.0 drops such zeros, and the point,
    before it compares, and so finds that `5000.0 <= 5`.
    """
    try:
        content = _ENCODER.encode(document)
    except (TypeError, ValueError, RecursionError):
        raise PolicyUnavailable("the policy input is not valid JSON") from None
    if _MAY_END_IN_ZERO.search(content):
        return _TEXT_OR_FRACTION.sub(_without_zeros, content)
    return content


def _without_zeros(found: re.Match[bytes]) -> bytes:
    if found[1] is None:
        return found[0]
    written = f"{Decimal(found[1].decode()):f}"
    return (written.rstrip("0").rstrip(".") if "." in written else written).encode()
