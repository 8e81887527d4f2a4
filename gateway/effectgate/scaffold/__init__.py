"""Implements `effectgate init` and `effectgate lock`.

`from_mcp` and `from_openapi` make a `Draft` of the tools that a server or a document describes,
and `generating` saves it as a first configuration. `locking` pins the tools of MCP servers.
"""
