"""Reads a server's list of tools, and leaves out only those whose definitions are faulty.

The MCP library refuses a whole page if one definition breaks the protocol's schema. So each page
is taken before the library checks it, and the library is shown only what it needs in order to
copy arguments into headers.
"""

import json
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from mcp import ClientSession, types
from pydantic import ValidationError

from effectgate_adapters.answers import Unreadable, parse_json
from effectgate_adapters.contract import Json

_MAX_PAGES = 1000

_pages: ContextVar[list[Json]] = ContextVar("pages")


@dataclass(slots=True)
class Listing:
    tools: dict[str, dict[str, Json]] = field(default_factory=dict)
    ttl_s: float | None = None
    """The shortest time that any page may be kept for, if one says."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Why, by name."""


async def list_tools(session: ClientSession, max_bytes: int) -> Listing:
    """Raises `Unreadable`, and whatever the library does."""
    listing = Listing()
    cursors: set[str | None] = set()
    cursor, size = None, 0
    while cursor not in cursors:
        cursors.add(cursor)
        page, accepted = await _page(session, cursor)
        size += len(json.dumps(page, ensure_ascii=False).encode())
        if size > max_bytes or len(cursors) > _MAX_PAGES:
            raise Unreadable(f"the tool list is over {max_bytes} bytes or {_MAX_PAGES} pages")
        for tool in _named(page):
            if tool["name"] in listing.tools or tool["name"] in listing.left_out:
                continue
            try:
                definition = _definition(tool)
                if tool["name"] not in accepted:
                    raise Unreadable("its `x-mcp-header` is not valid")
                listing.tools[tool["name"]] = definition
            except Unreadable as error:
                listing.left_out[tool["name"]] = str(error)
        if isinstance(ttl_ms := page.get("ttlMs"), int | float):
            ttl_s = min(max(0, ttl_ms), 2**53) / 1000
            listing.ttl_s = ttl_s if listing.ttl_s is None else min(ttl_s, listing.ttl_s)
        following = page.get("nextCursor")
        cursor = None if following is None else str(following)
    return listing


async def take_pages(message: Any, call_next: Any) -> Json:
    """The library's middleware, which sees a result before it is checked."""
    result = await call_next(message)
    if message.method != "tools/list" or not isinstance(result.get("tools", 0), list | None):
        return result
    _pages.get().append(result)
    # Backwards, as the library keeps the last of two tools with one name, and this list the first.
    tools = [
        {"name": tool["name"], "inputSchema": _for_headers(tool.get("inputSchema"))}
        for tool in reversed(_named(result))
    ]
    # With a cursor, the library does not take this page for the whole list.
    fixed = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private", "nextCursor": "more"}
    return {**fixed, "tools": tools}


async def _page(session: ClientSession, cursor: str | None) -> tuple[Json, set[str]]:
    """As it was sent, and the names that the library is willing to call."""
    taken: list[Json] = []
    reset = _pages.set(taken)
    try:
        params = None if cursor is None else types.PaginatedRequestParams(cursor=cursor)
        checked = await session.list_tools(params=params)
    finally:
        _pages.reset(reset)
    return taken[0], {tool.name for tool in checked.tools}


def _named(page: Json) -> list[dict[str, Json]]:
    tools = page["tools"] or ()
    return [tool for tool in tools if isinstance(tool, dict) and isinstance(tool.get("name"), str)]


def _for_headers(schema: Json) -> Json:
    """The whole schema where the library looks for misplaced headers, under a root it accepts."""
    if not isinstance(schema, dict) or "x-mcp-header" not in json.dumps(schema):
        return {"type": "object"}
    rest = dict(schema)
    properties = rest.pop("properties", None)
    named = properties.items() if isinstance(properties, dict) else ()
    kept = {name: each for name, each in named if isinstance(each, dict)}
    return {"type": "object", "properties": kept, "allOf": [rest]}


def _definition(tool: dict[str, Json]) -> dict[str, Json]:
    """The fields that the protocol defines, less any optional one that is malformed."""
    schema = tool.get("inputSchema")
    if schema is None or schema is True:
        schema = {}
    if not isinstance(schema, dict):
        raise Unreadable("its input schema is not an object")
    tool = {**tool, "inputSchema": schema}
    try:
        checked = types.Tool.model_validate(tool, by_name=False)
    except ValidationError as error:
        for key, *within in (each["loc"] for each in error.errors()):
            if key == "annotations" and within:
                tool["annotations"] = {**tool["annotations"], within[0]: None}
            else:
                tool.pop(str(key), None)
        checked = types.Tool.model_validate(tool, by_name=False)
    try:
        wire = checked.model_dump_json(by_alias=True, exclude_unset=True).encode()
        parse_json(wire)
    except (Unreadable, ValueError):
        raise Unreadable("its definition is too deep or too large") from None
    # Not what `parse_json` gives, in which a bound such as 2**64 - 1 would be a string.
    definition: dict[str, Json] = json.loads(wire)
    return definition
