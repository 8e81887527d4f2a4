"""A typed client for a gateway. It imports nothing of the server.

    with Client() as client:
        operation = client.call("refund", {"charge": "ch_1", "return_id": "r_1", "amount": 500})

The modules `langgraph`, `openai_agents` and `pydantic_ai` turn a gateway's tools into those
frameworks' tools.
"""

from effectgate.client.clients import AsyncClient, Client
from effectgate.client.errors import (
    Denied,
    Failed,
    GatewayError,
    NoAnswer,
    OperationError,
    Refused,
    Unsettled,
)

__all__ = [
    "AsyncClient",
    "Client",
    "Denied",
    "Failed",
    "GatewayError",
    "NoAnswer",
    "OperationError",
    "Refused",
    "Unsettled",
]
