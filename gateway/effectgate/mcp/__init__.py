"""The MCP API: the `/mcp` endpoint, and `effectgate mcp`, which relays standard input to it.

This file imports nothing, so the gateway starts without the library and the relay without the
engine.
"""
