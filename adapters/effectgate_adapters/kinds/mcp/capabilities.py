"""Says which requests for input a server may make, and which of them a client can answer."""

from collections.abc import Mapping

from mcp import MCPError, types

from effectgate_adapters.contract import Json
from effectgate_adapters.conversation import Conversation
from effectgate_adapters.kinds.mcp.settings import McpSettings

LIST_ROOTS = "roots/list"
NEEDS = {
    "elicitation/create": "elicitation",
    "sampling/createMessage": "sampling",
    LIST_ROOTS: "roots",
}
"""The client capability that each request for input needs."""


def allowed_by(settings: McpSettings) -> dict[str, Json]:
    """What a server is told when it is not known which client will be asked."""
    every = {
        "elicitation": {"form": {}, "url": {}},
        "sampling": {},
        "roots": {"listChanged": True},
    }
    return {name: value for name, value in every.items() if getattr(settings, name)}


def of_client(allowed: Mapping[str, Json], conversation: Conversation | None) -> dict[str, Json]:
    """Those that the client of one call declared, and that are allowed."""
    declared = conversation.capabilities if conversation else {}
    return {name: dict(declared[name]) for name in allowed if declared.get(name) is not None}


def refusal(
    method: str, params: Mapping[str, Json], capabilities: Mapping[str, Json]
) -> MCPError | None:
    """The error that a client with these capabilities gives, if it cannot take this request."""
    if (name := NEEDS.get(method)) is None:
        return MCPError(types.METHOD_NOT_FOUND, "Method not found")
    if (declared := capabilities.get(name)) is None:
        return MCPError(types.METHOD_NOT_FOUND, f"The client does not support {name}")
    if name == "elicitation":
        # A client that names no mode is from before there were any, and has forms.
        modes = [mode for mode in ("form", "url") if declared.get(mode) is not None] or ["form"]
        if params.get("mode", "form") not in modes:
            return MCPError(
                types.INVALID_PARAMS, "The client does not support this elicitation mode"
            )
    if name == "sampling" and params.get("tools") and declared.get("tools") is None:
        return MCPError(types.INVALID_PARAMS, "The client does not support tools in sampling")
    return None
