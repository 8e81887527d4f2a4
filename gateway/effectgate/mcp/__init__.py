"""The MCP API: the `/mcp` endpoint, and `effectgate mcp`, which relays standard input to it.

    endpoint      authenticates a request and reads its body
    protocol      speaks both generations of MCP, through the official library
    catalogue     lists the tools
    calls         performs a tool call
    cancellation  tells a client that cancelled a call from one that only disconnected
    results       turns an operation into a tool result
    relay         serves stdio in front of `/mcp`, using `pipes` and `jsonrpc`

This file imports nothing, so the gateway starts without the library and the relay without the
engine.
"""
