"""The `http` kind: one request to a path under a fixed URL."""

from pathlib import Path

from effectgate_adapters.contract import Fields
from effectgate_adapters.kinds.http.adapter import HttpAdapter
from effectgate_adapters.kinds.http.request import HttpRequest, encode
from effectgate_adapters.kinds.http.settings import HttpSettings
from effectgate_adapters.settings import Endpoint


class HttpKind:
    settings = HttpSettings
    call_keys = frozenset({"method", "path", "query", "headers", "json", "form", "body"})
    response_keys = frozenset({"status", "headers", "body", "text"})
    secret_keys = frozenset({"headers"})
    mutates = True

    def address(self, settings: HttpSettings) -> str:
        return Endpoint.parse(settings.url).address

    def prepare(self, fields: Fields) -> HttpRequest:
        return encode(fields)

    def open(self, settings: HttpSettings, *, folder: Path, max_reply_bytes: int) -> HttpAdapter:
        return HttpAdapter(settings, folder, max_reply_bytes)
