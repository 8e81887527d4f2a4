"""An MCP server that `init` has been asked to offer."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from effectgate_adapters import Json
from effectgate_adapters.kinds.mcp.settings import McpSettings

DEFAULT_TIMEOUT_S = 600
"""Long enough for a slow tool, or for a person to answer the server's question."""


@dataclass(frozen=True, slots=True)
class Server:
    name: str
    """Of its target and its service."""
    written: Mapping[str, Json]
    """The adapter's settings, as the configuration is to hold them."""
    settings: McpSettings = field(repr=False)
    """The same, with the variables filled."""
    folder: Path | None = None
    """Where it must run, if that is settled."""
    only: frozenset[str] | None = None
    """The tools that its owner has enabled, if not all."""
    never: frozenset[str] = frozenset()
    timeout_s: int = DEFAULT_TIMEOUT_S
    secrets: frozenset[str] = field(default=frozenset(), repr=False)

    def allowing(self, capabilities: Collection[str]) -> Self:
        """With `sampling` or `roots` turned on."""
        keys: dict[str, Json] = dict.fromkeys(capabilities, True)
        if "roots" in keys:
            keys["sessions"] = "per_caller"
        return replace(self, settings=self.settings.model_copy(update=keys))

    def offers(self, tool: str) -> bool:
        return tool not in self.never and (self.only is None or tool in self.only)
