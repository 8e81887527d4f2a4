"""Defines the two read tools through which an MCP server's resources and prompts are reached.

A server that offers resources brings the tool `TARGET/resources`, and one that offers prompts
brings `TARGET/prompts`. They are ordinary tools, so grants, Rego, approvals, masking and the
journal apply with no rules of their own. Agents find them in no tool list, and use MCP's methods.
"""

from typing import Any

from effectgate.config.plans.compiled import Offering
from effectgate.config.schema.settings import ImportSettings
from effectgate.config.schema.tools import ToolSettings
from effectgate.config.source.location import SourceLocation
from effectgate.config.source.lock_file import PinnedServer

OFFERINGS: tuple[Offering, ...] = ("resources", "prompts")

_LONGEST_NAME = 8192
_DOT, _SLASH = r"(\.|%(25)*2[eE])", r"[/\\]|%(25)*(2[fF]|5[cC])"
MISLEADING_URI = rf"[\x00-\x1f]|^ | $|(^|{_SLASH}){_DOT}{{2}}($|[?#; ]|%00|{_SLASH})"
"""A server would read another URI than the policy saw: its parser drops these characters, and
resolves a `..` segment, which may be escaped once or more."""

_NAME = {"type": "string", "minLength": 1, "maxLength": _LONGEST_NAME}
_KEYS: dict[Offering, dict[str, Any]] = {
    "resources": {
        "description": "Reads one of the server's resources.",
        "input_schema": {
            "type": "object",
            "properties": {"uri": {**_NAME, "not": {"pattern": MISLEADING_URI}}},
            "required": ["uri"],
            "additionalProperties": False,
        },
        "call": {"resource": "${args.uri}"},
    },
    "prompts": {
        "description": "Gets one of the server's prompts.",
        "input_schema": {
            "type": "object",
            "properties": {
                "name": _NAME,
                "arguments": {"type": "object", "additionalProperties": {"type": "string"}},
            },
            "required": ["name"],
            "additionalProperties": False,
        },
        "call": {"prompt": "${args.name}", "arguments": "${args.?arguments}"},
    },
}
_FROM_DEFAULTS = ("service", "timeout", "retry", "expires_after", "labels")
"""An import's other `defaults` speak of the arguments and the answers of the server's tools."""
_FIXED = ("call", "steps", "input_schema", "result")


def read_name(target: str, offering: Offering) -> str:
    return f"{target}/{offering}"


def offered(target: str, pin: PinnedServer) -> dict[str, Offering]:
    """The read tools that a server brings, by name."""
    return {read_name(target, each): each for each in OFFERINGS if each in pin.capabilities}


def read_settings(
    offering: Offering, source: ImportSettings, own: ToolSettings, where: SourceLocation
) -> ToolSettings | None:
    """One tool's settings, with the owner's changes. None once their problems are reported."""
    given = {key: getattr(own, key) for key in own.model_fields_set}
    problems_before = len(where.problems)
    for key in _FIXED:
        if key in given:
            where.at(key).report(f"cannot be changed for a server's {offering}")
    if given.get("kind") == "mutation":
        where.at("kind").report(f"must be `read` or `hinted_read` for a server's {offering}")
    if len(where.problems) > problems_before:
        return None
    keys = _KEYS[offering]
    call = {"target": source.target, **keys["call"]}
    service = source.service or source.target
    fixed = ToolSettings.model_validate({**keys, "call": call, "kind": "read", "service": service})
    shared = source.defaults.model_fields_set.intersection(_FROM_DEFAULTS)
    return fixed.model_copy(update={key: getattr(source.defaults, key) for key in shared} | given)
