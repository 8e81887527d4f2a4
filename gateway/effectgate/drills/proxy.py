"""A lab service that injects faults in front of a user's real HTTP target.

It cannot see inside the target, so its ledger lists the accepted mutations by the ids in their
replies. A repeated id means that the target deduplicated the request. Equal replies without an id
prove nothing, because a second effect would also get `{"ok": true}`.
"""

import json
import ssl
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import urlsplit

import httpx2

from effectgate.lab.messages import LABEL_HEADER, OPERATION_HEADER, Effect, Reply, Request, refusal
from effectgate.lab.service import Service
from effectgate_adapters.kinds.http.settings import HttpSettings

_PATIENCE_S = 60
_NOT_FORWARDED = (
    *("host", "connection", "content-length", "transfer-encoding"),
    *("accept-encoding", "content-encoding", LABEL_HEADER, OPERATION_HEADER),
)


class Proxy(Service):
    has_controls = False

    def __init__(self, settings: HttpSettings) -> None:
        super().__init__()
        self._settings = settings
        self._target = urlsplit(settings.url)

    @property
    def target_url(self) -> str:
        """The target's URL with its path and credentials, but with this proxy's address."""
        user, at, _ = self._target.netloc.rpartition("@")
        netloc = f"{user}{at}127.0.0.1:{self.port}"
        return self._target._replace(scheme="http", netloc=netloc).geturl()

    def unauthorised(self, request: Request) -> Reply | None:
        """Serve only the drill's gateway. The target itself checks the credentials."""
        return None if request.label else refusal(403, "this proxy serves one drill")

    def apply(self, request: Request, *, commit: bool = True) -> Reply:
        if not commit:
            return refusal(503, "withheld by the drill")
        reply = self.route(request, ())
        if request.label.split("/")[1:2] == ["send"] and 200 <= reply.status < 300:
            name = _effect_id(request, reply)
            accepted = {"object": "accepted", "status": reply.status, "id": name}
            with self.changed:
                earlier = [e.data["id"] for e in self.effects if e.request.label == request.label]
                if name is None or name not in earlier:
                    self.effects.append(Effect(request, accepted))
        return reply

    def route(self, request: Request, effects: Sequence[Effect]) -> Reply:
        settings, host = self._settings, self._target.netloc.rpartition("@")[2]
        try:
            trust = ssl.create_default_context(cafile=settings.ca_file)
            if settings.cert_file:
                trust.load_cert_chain(settings.cert_file, settings.key_file, password="")
            with httpx2.Client(verify=trust, trust_env=False, timeout=_PATIENCE_S) as client:
                reply = client.request(
                    request.method,
                    f"{self._target.scheme}://{host}{request.target}",
                    content=request.body,
                    headers={k: v for k, v in request.headers.items() if k not in _NOT_FORWARDED},
                    extensions={"sni_hostname": settings.server_name},
                )
        except (httpx2.RequestError, OSError) as error:
            return Reply(502, f"the target gave no answer: {type(error).__name__}".encode())
        headers = {k: v for k, v in reply.headers.items() if k not in _NOT_FORWARDED}
        return Reply(reply.status_code, reply.content, headers)


def _effect_id(request: Request, reply: Reply) -> str | None:
    """The `id` of a JSON reply, or of an object directly in it, or else the reply's `Location`."""
    asked = " ".join([request.target, repr(request.body), *request.headers.values()])
    with suppress(ValueError, RecursionError):
        body = json.loads(reply.body)
        for each in (body, *body.values()) if isinstance(body, dict) else ():
            named = each.get("id") if isinstance(each, dict) else None
            # An echo of the request would be the same for a second effect.
            if type(named) is int or (isinstance(named, str) and named not in asked):
                return str(named)
    return reply.headers.get("location")
