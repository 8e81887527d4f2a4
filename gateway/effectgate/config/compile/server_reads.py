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

LONGEST_NAME = 8192
_PERCENT, _HEX = "%(25){0,8}", "[0-9a-fA-F]"


def _spellings(characters: str) -> str:
    """A pattern for any of these, as it is or escaped once or more."""
    forms = []
    for each in characters:
        digits = ((f"{byte >> 4:x}", f"{byte & 15:x}") for byte in each.encode())
        escaped = "".join(f"{_PERCENT}[{a}{a.upper()}][{b}{b.upper()}]" for a, b in digits)
        forms += ["\\" + each if each in ".\\?+" else each, escaped]
    return f"({'|'.join(forms)})"


# Unicode normalisation turns the characters that are not ASCII into those that are.
_DOT, _TWO_DOTS = _spellings(".\u2024\ufe52\uff0e"), _spellings("\u2025\ufe30")
_SLASH, _END = _spellings("/\\\ufe68\uff0f\uff3c"), _spellings("?#;")
_SPACES = "".join(map(chr, [0x85, 0xA0, 0x1680, *range(0x2000, 0x200C), 0x2028, 0x2029, 0x202F]))
_SPACE = _spellings(f" +\x7f{_SPACES}\u205f\u3000\ufeff")
_BLANK = f"({_SPACE}|{_PERCENT}[01]{_HEX})"
_CLIMB = f"(^|{_SLASH}){_BLANK}*({_DOT}{_BLANK}*{_DOT}|{_TWO_DOTS})($|{_BLANK}|{_END}|{_SLASH})"
_OVERLONG = f"([cC][01]|[fF][89a-dA-D]){_PERCENT}|[eE]0{_PERCENT}[89]|[fF]0{_PERCENT}8"
_NESTED = f"[0-7]?{_PERCENT}3[0-9]|[0-7]{_PERCENT}[46][1-6]"
_ODD_ESCAPE = f"{_PERCENT}({_OVERLONG}|[uU]{_HEX}{{4}}|{_NESTED})|%(25){{9}}"
MISLEADING_URI = rf"[\x00-\x1f]|^ | $|{_CLIMB}|{_ODD_ESCAPE}"
"""A server might read another URI than the policy saw. Its parser drops control characters and
outer spaces, and resolves a `..` segment, which may be padded or escaped. Decoders also disagree on
overlong UTF-8, on `%u`, and on an escape whose own digits are escaped."""

_NAME = {"type": "string", "minLength": 1, "maxLength": LONGEST_NAME}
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
