"""A stdio MCP server that offers what the JSON file it is given describes.

The file has `capabilities`, `instructions`, and `tools`. That gives for each tool's name the
capabilities that a client must have, or with `-` must lack, to see it. `refuses` names one that
makes the server exit. Each start adds the client's capabilities as a line to FILE.starts.
"""

import json
import sys


def answer(message, offered, client):
    match message["method"]:
        case "initialize":
            client.update(message["params"]["capabilities"])
            with open(f"{sys.argv[1]}.starts", "a") as starts:  # noqa: PTH123 (a faster start)
                print(*sorted(client), file=starts)
            if offered.get("refuses") in client:
                sys.exit("I do not work with such a client.")
            return {
                "protocolVersion": "2025-11-25",
                "serverInfo": {"name": "varying", "version": "1"},
                **{key: offered[key] for key in ("capabilities", "instructions") if key in offered},
            }
        case "tools/list" if "tools" in offered:
            tools = [
                {
                    "name": name,
                    "inputSchema": {"type": "object"},
                    **offered.get("keys", {}).get(name, {}),
                }
                for name, needs in offered["tools"].items()
                if all((each.lstrip("-") in client) != each.startswith("-") for each in needs)
            ]
            return {"tools": tools}
        case "resources/read":
            return {"contents": [{"uri": message["params"]["uri"], "text": "the handbook"}]}
    return None


if __name__ == "__main__":
    with open(sys.argv[1]) as file:  # noqa: PTH123
        described, declared = json.load(file), set()
    for line in sys.stdin:
        if "id" in (request := json.loads(line)):
            result = answer(request, described, declared)
            error = {"error": {"code": -32601, "message": "Method not found"}}
            reply = {
                "jsonrpc": "2.0",
                "id": request["id"],
                **({"result": result} if result else error),
            }
            print(json.dumps(reply), flush=True)
