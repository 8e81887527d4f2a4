"""Reads what a server offers apart from tools: its instructions, resources and prompts."""

import json

from mcp import ClientSession, MCPError, types

from effectgate_adapters.answers import Unreadable
from effectgate_adapters.contract import Json
from effectgate_adapters.kinds.mcp.call import is_modern, send_request
from effectgate_adapters.kinds.mcp.results import storable
from effectgate_adapters.mcp_server import LISTS

_MAX_PAGES = 1000


async def describe(session: ClientSession) -> dict[str, Json]:
    said: types.InitializeResult | types.DiscoverResult | None = session.initialize_result
    if is_modern(session):  # It has no session whose end would show that the server has changed.
        raw = await session.send_discover(session.protocol_version or "")
        said = types.DiscoverResult.model_validate(raw)
    assert said is not None
    return {"capabilities": declared(said.capabilities), "instructions": said.instructions}


def declared(has: types.ServerCapabilities | None) -> dict[str, Json]:
    return has.model_dump(by_alias=True, mode="json", exclude_none=True) if has else {}


async def list_all(session: ClientSession, method: str, max_bytes: int) -> list[Json]:
    """Raises `Unreadable`, and whatever the library does."""
    key = LISTS[method]
    if getattr(session.server_capabilities, method.partition("/")[0], None) is None:
        return []
    items: list[Json] = []
    cursors: set[str | None] = set()
    cursor, size = None, 0
    while cursor not in cursors:
        cursors.add(cursor)
        try:
            page = await send_request(session, method, {} if cursor is None else {"cursor": cursor})
        except MCPError as error:
            if cursor is None and _is_unknown_method(error):
                return []  # Many servers with resources have no templates.
            raise
        size += len(json.dumps(page, ensure_ascii=False).encode())
        if size > max_bytes or len(cursors) > _MAX_PAGES:
            raise Unreadable(f"the list is over {max_bytes} bytes or {_MAX_PAGES} pages")
        items += storable(page[key])
        cursor = page.get("nextCursor")
    return items


def has_no_tools(session: ClientSession, error: Exception) -> bool:
    """Whether this failure to list tools is that of a server which offers only other things."""
    has = session.server_capabilities
    offers_others = has is not None and has.tools is None and bool(has.resources or has.prompts)
    return offers_others and _is_unknown_method(error)


def _is_unknown_method(error: Exception) -> bool:
    # A subclass is the library's own, such as that for a lost session.
    return type(error) is MCPError and error.code == types.METHOD_NOT_FOUND
