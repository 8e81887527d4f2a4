"""The requests, replies and effects of the lab's services."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

LABEL_HEADER = "lab-call"
OPERATION_HEADER = "lab-operation"


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    path: str  # as sent: still percent-encoded, and without the query
    query: Mapping[str, str]
    headers: Mapping[str, str]  # names in lower case
    body: bytes
    received_s: float  # on time.monotonic()
    target: str = ""  # the path and the query, as sent

    @property
    def is_mutation(self) -> bool:
        return self.method not in ("GET", "HEAD")

    @property
    def label(self) -> str:
        """Which of a tool's calls this is, if the caller said: `refund/send/main`."""
        return self.headers.get(LABEL_HEADER, "")

    @property
    def json(self) -> Any:
        """The parsed body, or None if it is not JSON."""
        try:
            return json.loads(self.body, parse_float=_finite, parse_constant=_finite)
        except (ValueError, RecursionError):
            return None


def _finite(text: str) -> float:
    """NaN or infinity in the ledger would make it unreadable as JSON."""
    if not math.isfinite(number := float(text)):
        raise ValueError("not a finite number")
    return number


@dataclass(frozen=True, slots=True)
class Reply:
    status: int
    body: Any = None  # bytes and text are sent as they are, anything else as JSON
    headers: Mapping[str, str] = field(default_factory=dict)
    effect: Mapping[str, Any] | None = None  # what this reply says was made


@dataclass(frozen=True, slots=True)
class Effect:
    """One change to the world, and the request that made it."""

    request: Request
    data: Mapping[str, Any]


def refusal(status: int, message: str) -> Reply:
    return Reply(status, {"error": message})
