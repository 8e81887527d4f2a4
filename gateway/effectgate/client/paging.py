"""Reads a list across the gateway's pages."""

import sys
from collections.abc import Mapping
from typing import Any

from effectgate.client.errors import NoAnswer
from effectgate.client.exchange import Plan, Request, exchange
from effectgate.wire import Page

_PAGE_ITEMS = 100


def pages(path: str, filters: Mapping[str, Any], cursor: str | None, limit: int) -> Plan[Page[Any]]:
    """Return up to `limit` items as one page, whose cursor continues after the last of them."""
    items: list[Any] = []
    while len(items) < limit:
        query = {**filters, "limit": min(limit - len(items), _PAGE_ITEMS)}
        if cursor is not None:
            query["cursor"] = cursor
        answer = yield from exchange(Request("GET", path, query=query, changes_nothing=True))
        if "items" not in answer.body:
            raise NoAnswer("the reply is not an effectgate gateway's", may_have_arrived=False)
        items += answer.body["items"]
        asked, cursor = cursor, answer.body["next_cursor"]
        if cursor in (None, asked):  # The event feed has no end, and stays where it is.
            break
    return {"items": items, "next_cursor": cursor}


def every_item(path: str) -> Plan[list[Any]]:
    page = yield from pages(path, {}, None, sys.maxsize)
    return page["items"]
