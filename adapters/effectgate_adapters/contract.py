"""Defines what the gateway asks of an adapter, whether it is built in or a plugin.

An adapter turns one call into at most one request, and says what is known about it afterwards.
It never retries, and it says `NOT_SENT` only when no byte of the request can have arrived.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, runtime_checkable

if TYPE_CHECKING:  # The client imports this package, and must start quickly.
    from pydantic import BaseModel

Json: TypeAlias = Any
"""A user's or a target's own JSON."""


class AdapterError(Exception):
    """The root of this package's errors."""


class InvalidCall(AdapterError):
    """A call cannot be encoded safely. `field` is the path to the offending key of the call."""

    def __init__(self, message: str, field: Sequence[str | int] = ()) -> None:
        super().__init__(message)
        self.field = tuple(field)


class InvalidTarget(AdapterError):
    """A target's settings cannot be used, such as a CA file that is not there."""


class ToolsUnavailable(AdapterError):
    """A target could not be asked for its tools. The message says why."""


class Outcome(StrEnum):
    APPLIED = "applied"
    NOT_SENT = "not_sent"
    REJECTED = "rejected"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Supplied:
    """The value of one `${...}`: data, to be encoded for where it lands."""

    value: Json


@dataclass(frozen=True, slots=True)
class Pending:
    """A `${...}` whose value is not known yet, in a call that is only being checked."""


@dataclass(frozen=True, slots=True)
class Filled:
    """A string of the configuration that held `${...}`. Plain pieces are the owner's own text.

    A single `Supplied` piece is a whole value, and keeps its type.
    """

    pieces: tuple[str | Supplied | Pending, ...]


Fields: TypeAlias = Mapping[str, Any]
"""A call's keys other than `target`: JSON in which any value, but never a key, may be `Filled`."""


class _DefaultStatus(int):
    """A status taken from `response`, and so taken again when `dataclasses.replace` copies it."""


@dataclass(frozen=True, slots=True)
class Reply:
    """What is known about one request after its adapter has tried to send it."""

    outcome: Outcome
    detail: str
    """What happened, in a few words for a person to read: `HTTP 502`, `connection refused`."""
    response: Mapping[str, Json] | None = None
    """What expressions see as `response`. None when no whole, readable answer came."""
    record: Json = None
    """The part of the answer that the journal keeps and callers are shown."""
    retryable: bool = False
    """With `REJECTED`: the request may be tried again, as after HTTP 429."""
    retry_after_s: float | None = None
    is_error: bool = False
    """With `UNKNOWN`: the target itself answered with an error. That may follow an effect, but it
    shows that the request is over."""
    in_progress: bool = False
    """The target answered, but it may still be working on the request."""
    http_status: int | None = None
    """The HTTP status of the answer, or 0 if it has none. It defaults to `response["status"]` if
    that is a whole number, so that a 503 which is merely passed on never counts as proof."""

    def __post_init__(self) -> None:
        if isinstance(self.http_status, _DefaultStatus | None):
            status = self.response.get("status") if self.response else None
            number = status if isinstance(status, int | float) and status % 1 == 0 else 0
            object.__setattr__(self, "http_status", _DefaultStatus(number))


class Cipher(Protocol):
    def encrypt(self, text: str) -> str: ...

    def decrypt(self, encrypted: str) -> str:
        """Raises `Unreadable`."""


@dataclass(frozen=True, slots=True)
class StepContext:
    """What the gateway lends an adapter while it sends a step, or looks for its effect."""

    judge: Callable[[Reply], Awaitable[Reply]] | None = None
    """What the step's own conditions would make of a reply. An adapter that knows its reply before
    the effect is final asks first, so that a rejection really has no effect."""
    cipher: Cipher | None = None
    """Given if the operation has redacted values, for whatever the adapter itself stores."""


_NOTHING_LENT = StepContext()

current_step: ContextVar[StepContext] = ContextVar("current_step", default=_NOTHING_LENT)
"""Whoever calls `send` may set it."""


class Adapter(Protocol):
    """One open target. Calls may overlap."""

    async def send(self, request: Any, *, timeout_s: float) -> Reply:
        """Send what `AdapterKind.prepare` built, once, and return within the timeout.

        Failures are replies, not exceptions. Cancelling ends the work as far as that is possible.
        """

    def secrets(self) -> frozenset[str]:
        """Credentials this adapter has read by itself, so that echoes of them can be removed."""

    async def close(self) -> None: ...


@runtime_checkable
class ToolSource(Protocol):
    """An adapter whose target describes its own tools, as an MCP server does."""

    @property
    def tools_version(self) -> int:
        """Rises when the target announces a change, or is lost and so may come back changed.

        Read it before `list_tools`: that list is out of date once it has moved.
        """

    @property
    def tools_ttl_s(self) -> float | None:
        """For how long the target said that its latest list may be kept, if it said."""

    async def tools_changed(self, since: int) -> int:
        """Wait until `tools_version` is no longer `since`, and return it."""

    async def list_tools(self, timeout_s: float) -> list[dict[str, Json]]:
        """Every tool's definition that can be read. Raises `ToolsUnavailable`."""


STEP_KEY = "${step.key}"
"""In `MutationKeys` and `Recovery`, a value that the gateway replaces with the step's key."""


@dataclass(frozen=True, slots=True)
class Recovery:
    """How a target that remembers each step's key settles an unknown outcome by itself."""

    resend_within_s: int
    """For how long a second request with the same key has no second effect."""
    lookup: Mapping[str, Json]
    """The fields of a read. If the step took effect, it answers with the step's own `response`."""
    applied_when: str
    """A condition over that read's `response`, which shows that the step took effect."""
    absent_when: str
    """A condition which shows that it did not."""
    absent_after_s: int
    """How long after an attempt's timeout `absent_when` is proof."""


@dataclass(frozen=True, slots=True)
class MutationKeys:
    """What a kind adds to each step of a mutation, and to nothing else."""

    call: Mapping[str, Json] = field(default_factory=dict)
    """Fields for `prepare`. They are not in `call_keys`, so no configuration can write them."""
    recovery: Recovery | None = None
    """The step's `resend` and `reconcile`, unless it has its own."""

    def for_key(self, key: str) -> dict[str, Json]:
        """The fields of `call` for a request that is made without the gateway."""
        return {name: key if each == STEP_KEY else each for name, each in self.call.items()}


@dataclass(frozen=True, slots=True)
class Capabilities:
    """What sets a kind apart. A kind may have one of these as its `capabilities` attribute."""

    stops_on_cancel: bool = False
    """Cancelling `send` ends the work. Without this, it would only lose the reply."""
    has_tools: bool = False
    """Its adapters are `ToolSource`s, and its calls have the keys `tool` and `arguments`."""
    error_keys: frozenset[str] = frozenset({"exit_code", "is_error"})
    """The keys of `response` that show an error. Only an expression that reads one of them can
    draw a conclusion from a read that failed."""
    has_error_replies: bool = True
    """False if it never sets `is_error`, because each error that it reads is a rejection."""
    mutation_keys: Callable[[Any], MutationKeys] = lambda settings: MutationKeys()
    """Given a target's settings. Those whose variables are unset may be missing from them."""
    null_if_absent: frozenset[str] = frozenset()
    """The call keys inside which an absent `${args.?name}` is null, and not left out."""

    @classmethod
    def of(cls, kind: "AdapterKind") -> "Capabilities":
        declared = getattr(kind, "capabilities", None)
        return declared if isinstance(declared, cls) else _USUAL_CAPABILITIES


_USUAL_CAPABILITIES = Capabilities()


class AdapterKind(Protocol):
    """A way of reaching targets, published in the `effectgate.adapters` entry-point group."""

    @property
    def settings(self) -> "type[BaseModel]":
        """The keys of a target of this kind."""

    @property
    def call_keys(self) -> frozenset[str]:
        """The keys a call may have."""

    @property
    def response_keys(self) -> frozenset[str]:
        """The keys of `Reply.response`."""

    @property
    def secret_keys(self) -> frozenset[str]:
        """The settings that carry credentials."""

    @property
    def mutates(self) -> bool:
        """False for a kind that can only read."""

    def address(self, settings: Any) -> str:
        """Where requests go, free of secrets. It is part of a tool's revision."""

    def prepare(self, fields: Fields) -> Any:
        """Encode a call, with no I/O. Equal fields in the same order give equal bytes.

        Raises `InvalidCall`. With `Pending` pieces everything else is checked, and the request
        that comes back is never sent.
        """

    def open(self, settings: Any, *, folder: Path, max_reply_bytes: int) -> Adapter:
        """Make an adapter, without connecting. Relative paths start at `folder`.

        Raises `InvalidTarget`.
        """
