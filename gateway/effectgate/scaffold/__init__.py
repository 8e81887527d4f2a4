"""Taking tools from what already describes them: an MCP server, or an OpenAPI document.

`locking` pins a server's tools and `drift` notices when they change. `generating` writes a first
configuration. Nothing is imported here, so that the gateway pays only for `drift`.
"""
