"""Defines what the gateway asks of an MCP server apart from sending it calls.

Everything is in MCP's wire form, exactly as the server said it, so whoever shows it must mask it.
Each method uses the session of `current_caller`. This module does not import the MCP library,
which is slow to load.
"""

from collections.abc import Callable, Mapping
from typing import Protocol, TypeAlias, runtime_checkable

from effectgate_adapters.contract import Json, ToolsUnavailable
from effectgate_adapters.credentials import User

READ_KEYS = frozenset({"resource", "prompt"})
"""A call with one of these keys is a read, and names no `tool`."""

LISTS = {
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
    "prompts/list": "prompts",
}
"""The methods that `list_all` takes, each with the key of its result that holds the items."""

Listener: TypeAlias = Callable[[str | None, str, Mapping[str, Json]], None]
"""Takes a caller, and a notification's method and params. It must not block.

The caller is the only one who may be told. It is None for a list change or a resource update on a
session that all callers share, and never for a log message or the end of an elicitation.
"""


class ServerRefused(ToolsUnavailable):
    """The server answered with a JSON-RPC error. The message does not quote it."""

    def __init__(self, message: str, error: Mapping[str, Json]) -> None:
        super().__init__(message)
        self.error = error
        """Its `code`, `message` and `data`."""


@runtime_checkable
class McpServer(Protocol):
    """An adapter whose target is an MCP server. Its requests raise `ToolsUnavailable`."""

    @property
    def has_sessions_per_caller(self) -> bool:
        """If so, each caller may be shown other tools, and they must be checked for each."""

    async def describe(self, timeout_s: float, user: User | None = None) -> dict[str, Json]:
        """The server's `capabilities`, and its `instructions` or None."""

    async def list_all(self, method: str, timeout_s: float, user: User | None = None) -> list[Json]:
        """The items on every page of one of `LISTS`. Empty if the server has no such list."""

    async def subscribe(self, uri: str, timeout_s: float, user: User | None = None) -> None:
        """Have listeners told of this resource's updates, until as many calls of `unsubscribe`."""

    async def unsubscribe(self, uri: str, timeout_s: float, user: User | None = None) -> None:
        """Undo one `subscribe` of the same caller and user. It never fails."""

    def roots_changed(self) -> None:
        """Note that the caller's roots have changed. It is asked for them at its next call."""

    def listen(self, listener: Listener) -> Callable[[], None]:
        """Pass on the notifications that belong to no call, until the result is called."""
