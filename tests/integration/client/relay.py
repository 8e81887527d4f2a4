"""A network between the client and a real gateway that loses or replaces replies."""

from contextlib import contextmanager

from effectgate.lab.listener import Listener
from effectgate.lab.messages import Reply

LOSE = "lose"
PASS = "pass"


class Relay:
    """Every request reaches the gateway. `fates` says what becomes of each reply, in turn.

    A fate is PASS, LOSE, a reply to give instead, or a function that returns one or None.
    """

    def __init__(self, gateway, fates):
        self._gateway, self._fates = gateway, list(fates)
        self.requests = []

    def answer(self, request):
        self.requests.append(request)
        reply = self._gateway.http.request(
            request.method,
            self._gateway.url + request.path,
            params=request.query,
            headers=request.headers,
            content=request.body,
        )
        fate = self._fates.pop(0) if self._fates else PASS
        if fate == PASS:
            return Reply(reply.status_code, reply.json())
        if callable(fate):
            return fate()
        return None if fate == LOSE else fate


@contextmanager
def relay(gateway, *fates):
    network = Relay(gateway, fates)
    listener = Listener(0, network.answer)
    network.url = f"http://127.0.0.1:{listener.port}"
    try:
        yield network
    finally:
        listener.stop()
