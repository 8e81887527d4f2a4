"""Builds the MCP tool list: the tools that the caller may use, and the gateway's own two."""

import json
from collections.abc import Iterable

from effectgate.config import Tool
from effectgate.config.expressions.templates import literal
from effectgate.config.plans.pinned_schemas import is_valid_schema
from effectgate_journal.model.operation import Json

STATUS, REPEAT = "effectgate_status", "effectgate_repeat"
_LONGEST_STATUS_WAIT_S = 25

INSTRUCTIONS = (
    "These tools run through effectgate, which authorises each call and performs it once. An error "
    "result says what is known of the call: report no more than that. Follow an unfinished call "
    f"with {STATUS}. A call that is the same as an earlier one is not sent: if it is meant to "
    f"happen again, use {REPEAT}. Never reword a call's arguments to get it through."
)

_OPERATION_ID = {"type": "string", "description": "From an earlier result. It starts with op_."}
OWN_TOOLS: dict[str, Json] = {
    STATUS: {
        "name": STATUS,
        "description": (
            "Find out what became of an earlier tool call, such as one that was waiting for "
            "approval, and get its result if it has one. Starts nothing. It answers in any state, "
            "so read its text to learn whether the call succeeded. Without operation_id, it lists "
            "your calls that are unfinished or whose answer you missed, as after a timeout."
        ),
        "inputSchema": {
            "type": "object",
            "properties": {
                "operation_id": _OPERATION_ID,
                "wait_seconds": {
                    "type": "number",
                    "minimum": 0,
                    "maximum": _LONGEST_STATUS_WAIT_S,
                    "description": "How long to wait if it is still running. Default 0.",
                },
            },
            "additionalProperties": False,
        },
        "annotations": {"readOnlyHint": True},
    },
    REPEAT: {
        "name": REPEAT,
        "description": (
            "Make an earlier tool call again on purpose, after it was refused as a "
            "possible_duplicate. It can have its effect a second time, so never use it to retry a "
            "call whose outcome you have not checked."
        ),
        "inputSchema": {
            "type": "object",
            "properties": {"operation_id": _OPERATION_ID},
            "required": ["operation_id"],
            "additionalProperties": False,
        },
        "annotations": {"readOnlyHint": False, "destructiveHint": True},
    },
}


def definitions(tools: Iterable[Tool], for_old_client: bool) -> list[Json]:
    return [*(_definition(each, for_old_client) for each in tools), *OWN_TOOLS.values()]


def _definition(tool: Tool, for_old_client: bool) -> Json:
    own = {"annotations": {"readOnlyHint": tool.plan.kind == "read"}}
    shown = {
        **(tool.definition or own),
        "name": tool.name,
        # MCP requires the type. Arguments are an object whether or not the schema says so.
        "inputSchema": {**_spelt_out(tool.input_schema), "type": "object"},
    }
    if tool.description:
        shown["description"] = tool.description
    promised = output_schema(tool)
    if promised is None or (for_old_client and promised.get("type") != "object"):
        shown.pop("outputSchema", None)
    else:
        shown["outputSchema"] = _spelt_out(promised)
    return shown


def _spelt_out(schema: dict[str, Json]) -> dict[str, Json]:
    """Replace `true` and `false` property schemas, for which clients refuse the whole list."""
    if not isinstance(schema.get("properties"), dict):
        return schema
    properties: dict[str, Json] = {
        name: {} if each is True else {"not": {}} if each is False else each
        for name, each in schema["properties"].items()
    }
    return {**schema, "properties": properties}


def output_schema(tool: Tool) -> Json:
    """Return the MCP server's output schema, if the tool's result is always that server's own."""
    if not tool.definition or tool.definition.get("outputSchema") is None or tool.redact:
        return None
    if not is_valid_schema(tool.definition["outputSchema"]):
        return None  # Some clients compile each schema as they list, and would fail the list.
    last = json.loads(tool.plan.document)["steps"][-1]
    called = last["call"]["target"], last["call"]["fields"].get("tool")
    is_own = called == (tool.imported_from, literal(tool.definition["name"]))
    return tool.definition["outputSchema"] if is_own and not last["reconcile"] else None
