"""What the REST API, the MCP endpoint and the console may ask of the gateway.

They hold a `Gateway`, which is bound to one authenticated caller, and never call the engine or the
journal's commands themselves. So a rule that the engine enforces holds for all three alike.
"""
