"""An MCP server in raw JSON. Its tool reports progress, asks a question, and repeats the answer."""

import json
import sys

TOOLS = [{"name": "ask", "inputSchema": {"type": "object"}}]
QUESTION = {
    "message": "Who\u2028is there?",
    "requestedSchema": {"type": "object", "properties": {}},
}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def main():
    calls = {}
    for message in map(json.loads, sys.stdin):
        match message:
            case {"method": "initialize", "id": number}:
                hello = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
                send(id=number, result={**hello, "serverInfo": {"name": "asking", "version": "1"}})
            case {"method": "tools/list", "id": number}:
                send(id=number, result={"tools": TOOLS})
            case {"method": "tools/call", "id": number, "params": params}:
                calls[f"about {number}"] = number, params["arguments"].get("times", 1)
                if token := params.get("_meta", {}).get("progressToken"):
                    progress = {"progressToken": token, "progress": 1, "total": 2}
                    send(method="notifications/progress", params=progress)
                send(id=f"about {number}", method="elicitation/create", params=QUESTION)
            case {"method": _, "id": number}:
                send(id=number, error={"code": -32601, "message": "Method not found"})
            case {"id": question}:
                number, times = calls.pop(question)
                said = message.get("result", {"action": "no answer"})["action"] * times
                send(id=number, result={"content": [{"type": "text", "text": said}]})


if __name__ == "__main__":
    main()
