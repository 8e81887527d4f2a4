"""Defines what a target may say to the caller of a request that is still running.

The messages are MCP's own, in their wire form. Only the `mcp` kind uses them so far.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Protocol

from effectgate_adapters.contract import AdapterError, Json


class NoInput(AdapterError):
    """The caller will not answer a request for input. The message says why, and is fit to show."""

    def __init__(self, message: str, error: Mapping[str, Json] | None = None) -> None:
        super().__init__(message)
        self.error = error
        """The `code`, `message` and any `data` with which the caller's client refused."""


class Conversation(Protocol):
    """The caller's side of one attempt."""

    @property
    def client(self) -> str:
        """Tells apart the programs that use one caller's credential. Empty if it is not known."""

    @property
    def capabilities(self) -> Mapping[str, Json]:
        """The `elicitation`, `sampling` and `roots` that the caller's client declared."""

    @property
    def may_send_twice(self) -> bool:
        """Whether the whole request is harmless if it is made again, as a read is."""

    @property
    def only_reads(self) -> bool:
        """Whether its owner or its server calls it a read."""

    def masked(self, value: Json) -> Json:
        """Hide this call's secrets in something that may be about it, and goes to another call."""

    async def confirm(self) -> None:
        """Raise `NoInput` unless the operation may still go on. `ask` checks this by itself."""

    def notify(self, method: str, params: Mapping[str, Json]) -> None:
        """Pass on progress or a log message. It is dropped if nobody is listening."""

    async def ask(self, requests: Mapping[str, Json]) -> Mapping[str, Json]:
        """Give the caller each `{method, params}`, and return the results under the same keys.

        It returns only if the operation may still go on. Raises `NoInput`, at the latest shortly
        before the attempt's timeout, so that the target can still be told and can still answer.
        """


current_conversation: ContextVar[Conversation | None] = ContextVar("conversation", default=None)
"""Set while a step is sent. Pre-reads, lookups and probes have none."""

current_older_client: ContextVar[frozenset[str]] = ContextVar("older_client", default=frozenset())
"""The capabilities of the client whose call a request serves, if it is from before 2026-07-28."""

current_caller: ContextVar[str | None] = ContextVar("current_caller", default=None)
"""A name for the caller whom a request serves, or None if it is the gateway's own request."""

current_delegation: ContextVar[str | None] = ContextVar("current_delegation", default=None)
"""Tells apart the users for whom that caller acts, if its tokens name any."""


def party_of(caller: str, delegation: str | None) -> str:
    """A name for who may be told and asked things. One caller's users share only its session."""
    return caller if delegation is None else f"{delegation}@{caller}"


def current_party() -> str | None:
    caller = current_caller.get()
    return caller and party_of(caller, current_delegation.get())
