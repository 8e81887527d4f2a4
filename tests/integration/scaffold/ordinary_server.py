"""`server.py` with two more habits.

Each page also has the keys of FILE.page, if there is one. A call with the argument `bad` is
answered as mcp-go answers a tool's error, and any other adds a line to FILE.effects.
"""

import json
import sys
from pathlib import Path

import server  # beside this script


def page(file, start, plain=server.page):
    more = Path(file).with_suffix(".page")
    return plain(file, start) | (json.loads(more.read_text()) if more.exists() else {})


def unrefused(lines):
    for line in lines:
        message = json.loads(line)
        if message.get("method") == "tools/call":
            if "bad" in message["params"].get("arguments", {}):
                server.say(id=message["id"], error={"code": -32603, "message": "no such branch"})
                continue
            with Path(sys.argv[1]).with_suffix(".effects").open("a") as effects:
                print(message["params"]["name"], file=effects)
        yield line


if __name__ == "__main__":
    server.page, sys.stdin = page, unrefused(sys.stdin)
    server.main()
