"""A stdio MCP server that reports progress, logs and asks. Its argument is `old` or `new`.

It is written in bare JSON, so that it starts at once. Each effect is a line in a call's `ledger`.
"""

import json
import queue
import socket
import sys
import threading
from itertools import count
from pathlib import Path

IS_NEW = sys.argv[-1] == "new"
TOOLS = [
    {"name": "pay", "inputSchema": {"type": "object"}},
    {"name": "slow", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
    {"name": "raw", "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}},
]
CAPABILITIES = {"tools": {"listChanged": True}, "logging": {}}
FRESH = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"} if IS_NEW else {}

writing, numbers, answers = threading.Lock(), count(1), {}


def say(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def said(text):
    return {"result": {"content": [{"type": "text", "text": text}], "resultType": "complete"}}


def questions(who):
    form = {"type": "object", "properties": {"word": {"type": "string"}}}
    return {
        key: {
            "method": "elicitation/create",
            "params": {"message": f"{key} of {who}?", "requestedSchema": form},
        }
        for key in ("amount", "payee")
    }


def ask(request):
    request_id = next(numbers)
    answers[request_id] = queue.SimpleQueue()
    say(id=request_id, **request)
    response = answers[request_id].get()
    return response.get("result") or {"error": response["error"]}


def pay(params, who, ledger):
    if not IS_NEW:
        given = map(ask, questions(who).values())
    elif params.get("requestState") == who:
        given = [params["inputResponses"][key] for key in questions(who)]
    else:
        asking = {"inputRequests": questions(who), "requestState": who}
        return {"result": {"resultType": "input_required", **asking}}
    accepted = []
    for each in given:
        if each.get("action") != "accept":
            return said(f"not paid: {json.dumps(each)}")
        accepted.append(each)
    words = " ".join(each["content"]["word"] for each in accepted)
    with Path(ledger).open("a") as file:
        print(words, file=file)
    return said(f"paid {words}")


def slow(params, who, port=None, size=0, asks=False):
    """Waits until the test closes its connection to `port`.

    If it `asks`, it does not wait for the answer.
    """

    def progress(done):
        if (token := params.get("_meta", {}).get("progressToken")) is not None:
            told = {"progressToken": token, "progress": done, "total": 2, "message": who}
            say(method="notifications/progress", params=told)

    progress(0)
    if asks:
        answers[request_id := next(numbers)] = queue.SimpleQueue()
        say(id=request_id, **questions(who)["amount"])
    if port:
        with socket.create_connection(("127.0.0.1", port)) as connection:
            connection.recv(1)
    for level in ("debug", "error"):
        say(method="notifications/message", params={"level": level, "data": f"{level} of {who}"})
    progress(1)
    return said(who + "." * size)


def raw(_, reply):
    return reply


def call(request_id, params):
    tool = {"pay": pay, "slow": slow, "raw": raw}[params["name"]]
    say(id=request_id, **tool(params, **params["arguments"]))


def main():
    for message in map(json.loads, sys.stdin):
        match message.get("method"):
            case None:
                answers[message["id"]].put(message)
            case "initialize" if not IS_NEW:
                about = {"capabilities": CAPABILITIES, "serverInfo": {"name": "t", "version": "1"}}
                say(id=message["id"], result={"protocolVersion": "2025-11-25", **about})
            case "server/discover" if IS_NEW:
                about = {"capabilities": CAPABILITIES, "supportedVersions": ["2026-07-28"]}
                say(id=message["id"], result={**about, **FRESH})
            case "tools/list":
                say(id=message["id"], result={"tools": TOOLS, **FRESH})
            case "tools/call":
                work = message["id"], message["params"]
                threading.Thread(target=call, args=work, daemon=True).start()
            case _ if "id" in message:
                say(id=message["id"], error={"code": -32601, "message": "Method not found"})


if __name__ == "__main__":
    main()
