"""A store of text files, with no way to bring back a deleted one.

PUT    /files/NAME   {"text": TEXT}
DELETE /files/NAME
GET    /files/NAME   {"name", "text", "sha256"}, or 404
"""

from collections.abc import Sequence
from hashlib import sha256
from typing import Any
from urllib.parse import unquote

from effectgate.lab.messages import Effect, Reply, Request, refusal
from effectgate.lab.service import Service


class Files(Service):
    def state(self) -> Any:
        return _texts(self.effects)

    def route(self, request: Request, effects: Sequence[Effect]) -> Reply:
        if not request.path.startswith("/files/"):
            return refusal(404, "no such route")
        name = unquote(request.path.removeprefix("/files/"))
        present = _texts(effects).get(name)
        match request.method, request.json:
            case "PUT", {"text": str(text)}:
                written = {"object": "file_write", "name": name, "text": text}
                return Reply(200, written, effect=written)
            case "PUT", _:
                return refusal(422, 'send {"text": TEXT}')
            case "DELETE", _ if present is not None:
                deleted = {"object": "file_delete", "name": name}
                return Reply(200, deleted, effect=deleted)
            case "GET", _ if present is not None:
                digest = sha256(present.encode(errors="replace")).hexdigest()
                return Reply(200, {"name": name, "text": present, "sha256": digest})
        return refusal(404, "no such file")


def _texts(effects: Sequence[Effect]) -> dict[str, str]:
    latest = {each.data["name"]: each.data.get("text") for each in effects}
    return {name: text for name, text in latest.items() if text is not None}
