"""The `mcp` kind: call a tool of an MCP server, or read one of its resources or prompts."""

import hashlib
import json
from pathlib import Path

from effectgate_adapters.contract import Adapter, Capabilities, Fields
from effectgate_adapters.kinds.mcp.request import Request, prepare
from effectgate_adapters.kinds.mcp.settings import McpSettings
from effectgate_adapters.settings import Endpoint


class McpKind:
    settings = McpSettings
    call_keys = frozenset({"tool", "arguments", "resource", "prompt", "complete"})
    response_keys = frozenset({"is_error", "text", "body", "content"})
    secret_keys = frozenset({"env", "headers"})
    mutates = True
    capabilities = Capabilities(has_tools=True)

    def address(self, settings: McpSettings) -> str:
        if settings.url is not None:
            return Endpoint.parse(settings.url).address
        # The arguments say which repository or database is meant, and may hold its password.
        digest = hashlib.sha256(json.dumps(settings.command_without_secrets()).encode())
        return f"stdio:{settings.command[0]}#{digest.hexdigest()[:16]}"

    def prepare(self, fields: Fields) -> Request:
        return prepare(fields)

    def open(self, settings: McpSettings, *, folder: Path, max_reply_bytes: int) -> Adapter:
        # The MCP library is slow to import, and checking a configuration does not need it.
        from effectgate_adapters.kinds.mcp.adapter import McpAdapter

        return McpAdapter(settings, folder, max_reply_bytes)
