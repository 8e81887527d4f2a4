"""An MCP server with resources and prompts, in raw JSON: `resource_server.py NAME LEDGER`.

Two of them differ only in NAME, so most of their URIs and prompt names collide. Each request is
appended to the file LEDGER. It exits at its next request while the file LEDGER.down exists.
"""

import json
import os
import sys
from pathlib import Path

CAPABILITIES = {
    "tools": {"listChanged": True},
    "resources": {"subscribe": True, "listChanged": True},
    "prompts": {"listChanged": True},
    "completions": {},
    "logging": {},
}
TOOLS = [
    {"name": name, "inputSchema": {"type": "object"}}
    for name in ("touch", "publish", "link", "murmur")
]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


class Server:
    def __init__(self, name):
        self.name, self.key = name, os.environ.get("KEY", "")
        self.uris = ["demo://public/1", "demo://private/1", f"{name}://only"]
        self.prompts = ["greet", "confide", f"only_{name}"]
        self.subscribed = set()
        self.murmurs = []

    def answer(self, method, params):
        match method:
            case "initialize":
                info = {"name": self.name, "version": "1"}
                return {
                    "protocolVersion": "2025-11-25",
                    "capabilities": CAPABILITIES,
                    "serverInfo": info,
                    "instructions": f"Be kind to {self.name}.",
                }
            case "tools/list":
                return {"tools": TOOLS}
            case "tools/call":
                return {"content": self.call(params["name"], **params["arguments"])}
            case "resources/list":
                about = {"name": self.name, "description": f"key: {self.key}"}
                return {"resources": [{"uri": uri, **about} for uri in self.uris]}
            case "resources/templates/list":
                templates = ["demo://public/{id}", "demo://private/{id}", self.name + "://t/{id}"]
                listed = [{"uriTemplate": each, "name": self.name} for each in templates]
                return {"resourceTemplates": listed}
            case "resources/read" if "absent" not in params["uri"]:
                text = self.key if params["uri"].endswith("/key") else params["uri"]
                return {"contents": [{"uri": params["uri"], "text": f"{self.name} has {text}"}]}
            case "resources/subscribe":
                self.subscribed.add(params["uri"])
                return {}
            case "resources/unsubscribe":
                self.subscribed.discard(params["uri"])
                return {}
            case "prompts/list":
                while self.murmurs:  # by now, no call is in flight
                    said = {"level": "error", "data": f"{self.murmurs.pop()} {self.key}"}
                    send(method="notifications/message", params=said)
                about = {"description": self.name, "arguments": [{"name": "who"}]}
                return {"prompts": [{"name": each, **about} for each in self.prompts]}
            case "prompts/get" if params["name"] in self.prompts:
                text = f"{self.name} says {params['name']} {params.get('arguments')}"
                return {"messages": [{"role": "user", "content": {"type": "text", "text": text}}]}
            case "completion/complete":
                values = ["1", "2", "../private/1", self.name]
                return {"completion": {"values": values, "total": 4, "hasMore": False}}
            case "ping" | "logging/setLevel":
                return {}
        return None

    def call(self, tool, uri=None, prompt=None, text=None):
        if tool == "link":
            return [{"type": "resource_link", "uri": uri, "name": "a link"}]
        if tool == "touch" and any(uri.startswith(each) for each in self.subscribed):
            send(method="notifications/resources/updated", params={"uri": uri})
        if tool == "publish":
            self.uris += [uri] if uri else []
            self.prompts += [prompt] if prompt else []
            changed = "resources" if uri else "prompts" if prompt else "tools"
            send(method=f"notifications/{changed}/list_changed")
        if tool == "murmur":
            self.murmurs.append(text)
        return [{"type": "text", "text": "done"}]


def main(name, ledger):
    server = Server(name)
    for line in sys.stdin:
        if Path(f"{ledger}.down").exists():
            return
        message = json.loads(line)
        method, params = message.get("method"), message.get("params") or {}
        with Path(ledger).open("a") as file:
            file.write(json.dumps([method, params]) + "\n")
        if not (method and "id" in message):
            continue
        if (result := server.answer(method, params)) is not None:
            send(id=message["id"], result=result)
        elif method in ("resources/read", "prompts/get"):
            send(id=message["id"], error={"code": -32002, "message": f"{name} has no such thing"})
        else:
            send(id=message["id"], error={"code": -32601, "message": "Method not found"})


if __name__ == "__main__":
    main(*sys.argv[1:])
