"""Defines what the transport saw of a call."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal

from effectgate_adapters.credentials import Token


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
