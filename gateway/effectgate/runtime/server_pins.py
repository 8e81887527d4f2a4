"""Turns what an MCP server says of itself into a pin, for `init`, `lock` and the drift check."""

from collections.abc import Iterable, Mapping

from effectgate.config.source.lock_file import SERVER_CAPABILITIES, PinnedServer
from effectgate.payloads.masking import Masker
from effectgate_adapters import Json

_MAX_INSTRUCTIONS_BYTES = 256 * 1024


def pin_of(
    description: Mapping[str, Json], secrets: Iterable[str]
) -> tuple[PinnedServer, str | None]:
    """The pin, which has no `needs` yet, and why it lacks the server's instructions, if it does."""
    capabilities = offered_capabilities(description)
    text = description.get("instructions")
    if not (isinstance(text, str) and text.strip()):
        return PinnedServer(None, capabilities), None
    if len(text.encode(errors="replace")) > _MAX_INSTRUCTIONS_BYTES:
        fault = f"they are over {_MAX_INSTRUCTIONS_BYTES // 1024} KiB"
    elif Masker(secrets)(text) != text:
        fault = "they hold a credential, which agents would see"
    else:
        return PinnedServer(text, capabilities), None
    return PinnedServer(None, capabilities), fault


def offered_capabilities(description: Mapping[str, Json]) -> frozenset[str]:
    declared = description.get("capabilities") or {}
    offered = {
        name for name in SERVER_CAPABILITIES - {"subscribe"} if declared.get(name) is not None
    }
    match declared.get("resources"):
        case {"subscribe": True}:
            offered.add("subscribe")
    return frozenset(offered)
