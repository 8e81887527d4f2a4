"""A stdio MCP server that says whatever a call tells it to. Its argument is `old` or `new`.

Every tool call adds its params to the file `ledger`, and is then run as a list of steps:

| Step | What it does |
|---|---|
| `["say", method, params]` | sends a notification; progress gets the call's token |
| `["ask", method, params]` | sends a request, waits, and adds the response to the result |
| `["ask later", method, params]` | sends a request and does not wait |
| `["wait", name]`, `["release", name]` | waits until another call releases that name |
| `["rounds", [result, ...]]` | answers the call's nth request with the nth result |
| `["fail", error]`, `["exit"]` | answers with a JSON-RPC error, or exits |
"""

import json
import os
import sys
import threading
from collections import Counter, defaultdict
from concurrent.futures import Future
from itertools import count
from pathlib import Path

IS_NEW = sys.argv[1] == "new"
CAPABILITIES = {"tools": {}, "logging": {}, "resources": {"subscribe": True}, "prompts": {}}
ABOUT = {"capabilities": CAPABILITIES, "instructions": "Be brief."}
FRESH = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"} if IS_NEW else {}

writing = threading.Lock()
numbers, responses, rounds = count(), defaultdict(Future), Counter()
gates = defaultdict(threading.Event)
state = {"pid": os.getpid(), "subscribed": [], "level": None, "told": None}
streams = {}


def say(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(request_id, params):
    with writing, Path("ledger").open("a") as file:
        print(json.dumps(params), file=file)
    meta, heard = params.get("_meta", {}), []
    for step in params["arguments"]["steps"]:
        match step:
            case ["say", "notifications/progress" as method, said]:
                say(method=method, params={"progressToken": meta.get("progressToken"), **said})
            case ["say", method, said]:
                say(method=method, params=said)
            case ["ask" | "ask later" as how, method, asked]:
                response = responses[number := next(numbers)]
                say(id=number, method=method, params=asked)
                heard.append(response.result() if how == "ask" else None)
            case ["wait", name]:
                gates[name].wait()
            case ["release", name]:
                gates[name].set()
            case ["rounds", results] if rounds[params["name"]] < len(results):
                result = results[rounds[params["name"]]]
                rounds[params["name"]] += 1
                return say(id=request_id, **result)
            case ["fail", error]:
                return say(id=request_id, error=error)
            case ["exit"]:
                os._exit(1)
    result = {"content": [], "structuredContent": {**state, "heard": heard}, "_meta": {"a/b": 1}}
    return say(id=request_id, result={**FRESH, **result})


def result_of(method, params):
    match method:
        case "server/discover" if IS_NEW:
            return {**ABOUT, "supportedVersions": ["2026-07-28"]}
        case "initialize":
            state["told"] = params["capabilities"]
            server = {"name": "talking", "version": "1"}
            return {**ABOUT, "protocolVersion": "2025-11-25", "serverInfo": server}
        case "tools/list":
            return {"tools": [{"name": "run", "inputSchema": {"type": "object"}}]}
        case "resources/list":
            page = int(params.get("cursor", 0))
            more = {"nextCursor": str(page + 1)} if page < 2 else {}
            return {"resources": [{"uri": f"note:{page}", "name": "note"}], **more}
        case "prompts/list":
            return {"prompts": [], "nextCursor": str(next(numbers))}
        case "resources/read" if params["uri"].startswith("note:"):
            return {"contents": [{"uri": params["uri"], "text": '{"n": 1}'}]}
        case "resources/subscribe" if params["uri"].startswith("note:"):
            state["subscribed"].append(params["uri"])
        case "resources/unsubscribe":
            state["subscribed"].remove(params["uri"])
        case "logging/setLevel":
            state["level"] = params["level"]
        case _:
            return None
    return {}


def main():
    for line in sys.stdin:
        message = json.loads(line)
        method, params = message.get("method"), message.get("params", {})
        if method is None:
            responses[message["id"]].set_result(message.get("result") or message["error"])
        elif method == "tools/call":
            threading.Thread(target=call, args=(message["id"], params), daemon=True).start()
        elif method == "subscriptions/listen":
            (uri,) = params["notifications"]["resourceSubscriptions"]
            if is_known := uri.startswith("note:"):
                state["subscribed"].append(streams.setdefault(message["id"], uri))
            meta = {"io.modelcontextprotocol/subscriptionId": message["id"]}
            honoured = {"notifications": params["notifications"] if is_known else {}, "_meta": meta}
            say(method="notifications/subscriptions/acknowledged", params=honoured)
        elif method == "notifications/cancelled" and params["requestId"] in streams:
            state["subscribed"].remove(streams.pop(params["requestId"]))
        elif "id" in message and (result := result_of(method, params)) is not None:
            say(id=message["id"], result={**FRESH, **result})
        elif "id" in message:
            code = -32002 if "uri" in params else -32601
            say(id=message["id"], error={"code": code, "message": "Not here", "data": method})


if __name__ == "__main__":
    main()
