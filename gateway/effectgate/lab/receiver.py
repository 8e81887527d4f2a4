"""Receives a gateway's notifications and telemetry. It accepts any POST, without a key."""

from collections.abc import Sequence

from effectgate.lab.messages import Effect, Reply, Request, refusal
from effectgate.lab.service import Service


class Receiver(Service):
    def unauthorised(self, request: Request) -> Reply | None:
        return None

    def route(self, request: Request, effects: Sequence[Effect]) -> Reply:
        if request.method != "POST":
            return refusal(404, "no such route")
        if request.json is None:
            return Reply(200)
        event_id = request.headers.get("webhook-id")
        repeat = any(each.data["id"] == event_id for each in effects)
        delivery = {"object": "delivery", "id": event_id, "repeat": repeat, "body": request.json}
        return Reply(200, effect=delivery)
