"""A stdio MCP server of the 2025-11-25 protocol, with the bad habits a library would prevent.

With the argument `strict` it exits unless the first message is `initialize`.
"""

import json
import os
import socket
import sys
import threading
from pathlib import Path


def say(**message):
    sys.stdout.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")
    sys.stdout.flush()


def call(request_id, name, arguments):
    if ledger := arguments.pop("ledger", None):
        with Path(ledger).open("a") as file:
            print(json.dumps(arguments), file=file)
    match name:
        case "exit":
            print("leaving, with", arguments, file=sys.stderr, flush=True)
            os._exit(1)
        case "wait":
            with socket.create_connection(("127.0.0.1", arguments["port"])) as sock:
                sock.recv(1)
        case "announce":
            say(method="notifications/tools/list_changed")
        case "surroundings":
            arguments = {"env": dict(os.environ), "cwd": str(Path.cwd()), "pid": os.getpid()}
        case "endless":
            while True:
                sys.stdout.write("x" * 2**16)
        case "raw":
            return say(id=request_id, result=json.loads(arguments["result"]))
    return say(id=request_id, result={"content": [{"type": "text", "text": json.dumps(arguments)}]})


def main():
    print("Starting up...", flush=True)
    for line in sys.stdin:
        message = json.loads(line)
        params = message.get("params", {})
        match message.get("method"):
            case "initialize":
                result = {
                    "protocolVersion": "2025-11-25",
                    "capabilities": {"tools": {"listChanged": True}},
                    "serverInfo": {"name": "old", "version": "1"},
                }
                say(id=message["id"], result=result)
            case "tools/list":
                tool = {"name": params.get("cursor", "first"), "inputSchema": {"type": "object"}}
                say(id=message["id"], result={"tools": [tool], "nextCursor": "again"})
            case "tools/call":
                work = (message["id"], params["name"], params["arguments"])
                threading.Thread(target=call, args=work, daemon=True).start()
            case _ if "id" in message:
                if "strict" in sys.argv:
                    return
                say(id=message["id"], error={"code": -32601, "message": "Method not found"})


if __name__ == "__main__":
    main()
