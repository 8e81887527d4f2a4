"""Calls a drill's gateways over REST, and records the answers as evidence."""

import ssl
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import httpx2

from effectgate.drills.fleet import Fleet
from effectgate.drills.schema import Json

_PATIENCE_S = 30
_NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading the roots costs more than a drill


class GatewayApi:
    def __init__(self, fleet: Fleet, tokens: Mapping[str, str]) -> None:
        self.answers: list[Json] = []
        self.closed = threading.Event()
        self._fleet, self._tokens = fleet, tokens
        # No connection is reused, so none can turn out to have been closed by a restart.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
        self._http = httpx2.Client(
            trust_env=False, verify=_NO_TLS, timeout=_PATIENCE_S, limits=limits
        )

    def ask(
        self,
        name: str | None,
        subject: str,
        route: str,
        replica: int,
        body: Json | None = None,
        **headers: str,
    ) -> Json:
        """Return the answer, whose `status` is None if none came. Record it if it has a `name`."""
        method, _, path = route.partition(" ")
        answer: Json = {"status": None, "body": None, "text": ""}
        with suppress(httpx2.TransportError, ValueError):
            reply = self._http.request(
                method,
                self._fleet.url(replica) + path,
                json=body,
                headers={"Authorization": f"Bearer {self._tokens[subject]}", **headers},
            )
            answer |= {"status": reply.status_code, "text": reply.text}
            answer["body"] = reply.json()
        if name is not None:
            self.keep(name, subject, route, answer)
        return answer

    def keep(self, name: str, subject: str | None, request: str, answer: Json) -> None:
        heading = {"name": name, "as": subject, "request": request, "time": time.time()}
        self.answers.append(heading | answer)


def is_served(answer: Json) -> bool:
    return answer["status"] is not None and body_field(answer, "code") != "journal_unavailable"


def body_field(answer: Json, key: str) -> Any:
    return answer["body"].get(key) if isinstance(answer["body"], dict) else None
