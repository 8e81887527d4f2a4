"""Reads just enough of a JSON-RPC message to route or answer it, however malformed it is."""

import json
from contextlib import suppress
from typing import Any

import msgspec

from effectgate.json_shape import count_values, utf8_json

Message = dict[str, Any]

SESSION_HEADER = "mcp-session-id"
CANCELLED = "notifications/cancelled"


def parse_leniently(raw: bytes) -> Message:
    """Return the JSON object, or an empty one. Use it only for routing, never to make a call."""
    with suppress(ValueError, RecursionError):
        if isinstance(message := json.loads(raw.decode("utf-8-sig", "replace")), dict):
            return message
    return {}


class _Envelope(msgspec.Struct):
    id: int | str | None = None
    method: str | None = None


def envelope(raw: bytes, most_values: int = 10_000) -> Message:
    """Parse a message leniently. If it has very many values, read only its id and method."""
    if count_values(raw, most_values) <= most_values:
        return parse_leniently(raw)
    with suppress(ValueError, RecursionError):
        return msgspec.structs.asdict(msgspec.json.decode(raw, type=_Envelope))
    return {}


def part(message: Message, name: str) -> Message:
    value = message.get(name)
    return value if isinstance(value, dict) else {}


def reply_to(request: Message, reply: Message) -> bytes:
    """Encode a reply as one line. Its id is null if the request has no valid one."""
    request_id = request.get("id") if type(request.get("id")) in (int, str) else None
    return utf8_json({**reply, "jsonrpc": "2.0", "id": request_id})


def error(code: int, message: str, **more: object) -> Message:
    return {"error": {"code": code, "message": message, **more}}
