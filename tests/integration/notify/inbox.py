"""A webhook receiver, which checks signatures with the Standard Webhooks library."""

from base64 import b64encode

from standardwebhooks import Webhook

from effectgate.lab.listener import Listener
from effectgate.lab.messages import Reply
from tests.support.ports import Port
from tests.support.waiting import eventually

SECRET = f"whsec_{b64encode(b'the signing key of the tests...').decode()}"


class Inbox:
    """Replace `answer` to fail. `requests` has every try, and `taken` those that got a 2xx."""

    def __init__(self):
        self.requests, self.taken = [], []
        self.answer = lambda request: Reply(204)
        self._port = Port()
        self._listener = Listener(self._port.number, self._receive)

    def receiver(self, path="/", **settings):
        """An entry of `notify`."""
        return {"url": f"http://127.0.0.1:{self._port.number}{path}", "secret": SECRET, **settings}

    def _receive(self, request):
        self.requests.append(request)
        reply = self.answer(request)
        if reply and reply.status < 300:
            self.taken.append(request)
        return reply

    def wait_for(self, count, path="/"):
        """The payloads taken at this path, once there are that many. A bad signature raises."""

        def at_path():
            return [each for each in self.taken if each.path == path]

        eventually(lambda: len(at_path()) >= count, lambda: f"{count} at {path} in {self.requests}")
        return [Webhook(SECRET).verify(each.body, dict(each.headers)) for each in at_path()]

    def close(self):
        self._listener.stop()
        self._port.close()
