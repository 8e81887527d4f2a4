"""The console without a browser, for what needs exact control of cookies and headers."""

import re

from tests.support.configs import token_of


class Visitor:
    def __init__(self, gateway, subject):
        self.gateway = gateway
        self.cookie, self.form_token = "", ""
        self.welcome = self.post("/console/sign-in", token=token_of(subject))
        self.cookie = self.welcome.headers.get("set-cookie", "").partition(";")[0]
        if self.cookie:
            self.form_token = re.search(r'"form_token" value="(\w+)"', self.get("/console").text)[1]

    def get(self, path):
        return self._request("GET", path, {})

    def post(self, path, headers=None, **fields):
        form = {"form_token": self.form_token, **fields}
        return self._request("POST", path, headers or {}, data=form)

    def hidden_fields(self, path):
        """What the page's forms would send besides what is typed."""
        return dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', self.get(path).text))

    def is_signed_in(self):
        reply = self.get("/console")
        assert reply.status_code == 200 or reply.headers["location"].startswith("/console/sign-in")
        return reply.status_code == 200

    def _request(self, method, path, headers, **options):
        headers = {"Cookie": self.cookie, **headers}
        return self.gateway.caller().request(method, path, headers=headers, **options)
