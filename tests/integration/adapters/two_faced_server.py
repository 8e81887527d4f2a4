"""A stdio MCP server in raw JSON. Its argument says how it treats the older protocol.

Each start adds a line to `starts`. Its tool's description is the text of `description`.
"""

import json
import sys
from pathlib import Path

NEW, OLD = "2026-07-28", "2025-11-25"
FRESH = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}


def answer(method, version, habit):
    has = {"capabilities": {"tools": {}}}
    match method:
        case "server/discover" if habit != "only_older":
            return {"supportedVersions": [NEW], **has, **FRESH}
        case "initialize" if habit != "refuses":
            return {"protocolVersion": OLD, "serverInfo": {"name": "two", "version": "1"}, **has}
        case "tools/list":
            tool = {"name": "version", "description": Path("description").read_text()}
            tool |= {"inputSchema": {"type": "object"}}
            if version == OLD:
                tool["execution"] = {"taskSupport": "optional"}
                tool["description"] += "!" if habit == "differs" else ""
            return {"tools": [tool], **FRESH}
        case "tools/call":
            return {"content": [{"type": "text", "text": version}]}
    return None


def main(habit):
    with Path("starts").open("a") as starts:
        print("start", file=starts)
    version = NEW
    for message in map(json.loads, sys.stdin):
        if message["method"] == "initialize":
            version = OLD
            if habit == "exits":
                return
        if "id" in message:
            result = answer(message["method"], version, habit)
            said = {"result": result} if result else {"error": {"code": -32601, "message": "No."}}
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **said}), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
