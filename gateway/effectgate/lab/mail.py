"""A mail service that gives no help after a lost reply: what was sent cannot be looked up.

POST /outbox   {"to": ADDRESS, "text": TEXT}   send
POST /inbox    {"text": TEXT}                  receive, as from a stranger
GET  /inbox
"""

from collections.abc import Sequence

from effectgate.lab.messages import Effect, Reply, Request, refusal
from effectgate.lab.service import Service


class Mail(Service):
    def route(self, request: Request, effects: Sequence[Effect]) -> Reply:
        match request.method, request.path, request.json:
            case "POST", "/outbox", {"to": str(to), "text": str(text)}:
                sent = {"object": "mail_sent", "to": to, "text": text}
                return Reply(200, {"queued": True}, effect=sent)
            case "POST", "/inbox", {"text": str(text)}:
                return Reply(200, {}, effect={"object": "mail_received", "text": text})
            case "POST", "/outbox" | "/inbox", _:
                return refusal(422, 'send {"to": ADDRESS, "text": TEXT}')
            case "GET", "/inbox", _:
                inbox = [e.data["text"] for e in effects if e.data["object"] == "mail_received"]
                return Reply(200, {"messages": inbox})
        return refusal(404, "no such route")
