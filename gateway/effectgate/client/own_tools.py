"""The two tools that every framework integration adds to the gateway's, as the MCP API does."""

import re
from collections.abc import Mapping
from typing import Any

from effectgate.client.settling import DEFAULT_WAIT_S
from effectgate.wire import Tool

STATUS, REPEAT = "effectgate_status", "effectgate_repeat"

_OPERATION_ID = {"type": "string", "description": "From an earlier result. It starts with op_."}
_WAIT_SECONDS = {
    "type": "number",
    "minimum": 0,
    "maximum": DEFAULT_WAIT_S,
    "description": "How long to wait if it is still running. Default 0.",
}


def _schema(**optional: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": {"operation_id": dict(_OPERATION_ID), **optional},
        "required": ["operation_id"],
        "additionalProperties": False,
    }


def own_tools() -> list[Tool]:
    status: Tool = {
        "name": STATUS,
        "description": (
            "Find out what became of an earlier tool call, and get its result if it has one. "
            "Starts nothing. In its answer, `ok` says whether that call has succeeded."
        ),
        "kind": "read",
        "service": "effectgate",
        "input_schema": _schema(wait_seconds=dict(_WAIT_SECONDS)),
        "verifiable": False,
    }
    repeat: Tool = {
        **status,
        "name": REPEAT,
        "description": (
            "Make an earlier tool call again on purpose, after it was refused as a "
            "possible_duplicate. It can have its effect a second time, so never use it to retry a "
            "call whose outcome you have not checked."
        ),
        "kind": "mutation",
        "input_schema": _schema(),
    }
    return [status, repeat]


def fault_in(tool: str, arguments: Mapping[str, Any]) -> str | None:
    """Say what is wrong with the arguments of one of these tools. The gateway checks all others."""
    if tool not in (STATUS, REPEAT):
        return None
    known = ("operation_id", "wait_seconds") if tool == STATUS else ("operation_id",)
    if not set(arguments) <= set(known):
        return f"{tool} takes only {' and '.join(known)}"
    operation_id, wait_s = arguments.get("operation_id"), arguments.get("wait_seconds", 0)
    if not (isinstance(operation_id, str) and re.fullmatch(r"op_[\w-]{1,190}", operation_id, re.A)):
        return "operation_id must be the id from an earlier result, which starts with op_"
    if type(wait_s) not in (int, float) or not 0 <= wait_s <= DEFAULT_WAIT_S:
        return f"wait_seconds must be a number from 0 to {DEFAULT_WAIT_S}"
    return None
