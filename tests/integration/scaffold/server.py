"""A stdio MCP server whose tools are whatever the JSON file it is given holds, two to a page.

Each listing adds a line to FILE.listings. The tool `announce` tells of a change, and `exit` exits.
With the argument `circular`, the last page leads back to the second. It does without `pathlib`,
which would add much to the cost of each of its many starts.
"""

import json
import sys


def say(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def page(file, start):
    if start == 0:
        with open(f"{file.removesuffix('.json')}.listings", "a") as listings:  # noqa: PTH123
            print("listed", file=listings)
    with open(file) as listed:  # noqa: PTH123
        tools = json.load(listed)
    following = start + 2 if start + 2 < len(tools) else 2 if "circular" in sys.argv else None
    cursor = {} if following is None else {"nextCursor": str(following)}
    return {"tools": tools[start : start + 2], **cursor}


def main():
    for line in sys.stdin:
        message = json.loads(line)
        params = message.get("params") or {}
        match message.get("method"), params.get("name"):
            case "initialize", _:
                result = {
                    "protocolVersion": "2025-11-25",
                    "capabilities": {"tools": {"listChanged": True}},
                    "serverInfo": {"name": "listed", "version": "1"},
                }
                say(id=message["id"], result=result)
            case "tools/list", _:
                say(id=message["id"], result=page(sys.argv[1], int(params.get("cursor", 0))))
            case "tools/call", "exit":
                return
            case "tools/call", name:
                if name == "announce":
                    say(method="notifications/tools/list_changed")
                say(id=message["id"], result={"content": [{"type": "text", "text": name}]})
            case _ if "id" in message:
                say(id=message["id"], error={"code": -32601, "message": "Method not found"})


if __name__ == "__main__":
    main()
