"""Sends a request through the MCP library, and defines what the transport saw of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal

from mcp import ClientSession, types
from mcp.types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import TypeAdapter

from effectgate_adapters.contract import Json
from effectgate_adapters.credentials import Token

_HOUSEKEEPING_S = 10.0
_WIRE_FORM: TypeAdapter[Json] = TypeAdapter(dict[str, Json])
_AnyRequest = types.Request[Json, str]


@dataclass(slots=True)
class CallTrace:
    """What the HTTP transport saw of one call. Left as it starts, it proves nothing."""

    timeout_s: float
    token: Token | None = None
    stage: Literal["unseen", "connecting", "sent"] = "unseen"
    abandoned: bool = False
    """The caller has had its reply, so a request that has not left yet must never leave."""
    status: int | None = None
    retry_after_s: float | None = None
    body: list[bytes] = field(default_factory=list)
    """What has arrived of the answer, or of the stream that resumed it."""
    in_session: bool = False
    """The request named a session, which the server may have forgotten."""
    answered_apart: bool = False
    """The request was accepted, and its answer comes on a stream that all calls share."""
    too_large: str | None = None
    """Set if the answer passed the reply limit. The library does not pass that cause on."""


current_trace: ContextVar[CallTrace | None] = ContextVar("current_trace", default=None)


@contextmanager
def housekeeping() -> Iterator[None]:
    """For what the gateway says on its own. Over HTTP, an unanswered POST holds up all others."""
    reset = current_trace.set(CallTrace(_HOUSEKEEPING_S, stage="sent"))
    try:
        yield
    finally:
        current_trace.reset(reset)


async def send_request(session: ClientSession, method: str, params: Json) -> Json:
    """The result in its wire form. Raises whatever the library does."""
    return await session.send_request(_AnyRequest(method=method, params=params), _WIRE_FORM)


def is_modern(session: ClientSession) -> bool:
    return session.protocol_version in MODERN_PROTOCOL_VERSIONS
