"""Holds the gateway's address and the caller's token, and builds HTTP requests from them."""

import os
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import httpx2

from effectgate.client.exchange import Request
from effectgate.json_shape import utf8_json
from effectgate_adapters.credentials import TokenFile, parse_token

Token: TypeAlias = str | Callable[[], str]
File: TypeAlias = str | os.PathLike[str]

_CONNECT_S = 5
_ANSWER_S = 30  # beyond the time for which the gateway was asked to hold it


class Connection:
    """Checked settings. A bad one raises ValueError, which never quotes the URL or the token."""

    def __init__(self, url: str | None, token: Token | None, ca_file: File | None) -> None:
        self._url = _checked_url(_setting(url, "EFFECTGATE_URL", "the gateway's address"))
        if token is None and not os.environ.get("EFFECTGATE_TOKEN"):
            file = os.environ.get("EFFECTGATE_TOKEN_FILE")
            token = TokenFile(Path(file)).token if file else None
        self._token = _setting(token, "EFFECTGATE_TOKEN", "your token")
        self._ca_file = ca_file or os.environ.get("EFFECTGATE_CA_FILE")
        self._bearer()

    def client_options(self) -> dict[str, Any]:
        # A proxy variable meant for the agent's other traffic must not be handed its token.
        return {"base_url": self._url, "verify": self._trust(), "trust_env": False}

    def request_options(self, request: Request) -> dict[str, Any]:
        try:
            headers = {"Authorization": self._bearer()}
        except (OSError, ValueError) as error:
            # Treat it as a try that sent nothing, so an earlier try's outcome stays unknown.
            raise httpx2.ConnectError(str(error)) from error
        if request.key is not None:
            headers["Idempotency-Key"] = request.key
        if request.wait_s is not None:
            headers["Prefer"] = f"wait={request.wait_s}"
        if request.body is not None:
            headers["Content-Type"] = "application/json"
        return {
            "method": request.method,
            "url": request.path,
            "params": request.query,
            "headers": headers,
            "content": None if request.body is None else utf8_json(request.body),
            "timeout": httpx2.Timeout(_ANSWER_S + (request.wait_s or 0), connect=_CONNECT_S),
        }

    def _bearer(self) -> str:
        text = self._token() if callable(self._token) else self._token
        return f"Bearer {parse_token(text, 'the token setting')}"

    def _trust(self) -> ssl.SSLContext:
        if self._url.scheme == "http":
            return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading authorities takes 30 ms
        if not self._ca_file:
            return httpx2.create_ssl_context()
        try:
            return ssl.create_default_context(cafile=self._ca_file)
        except OSError as error:
            was_read = isinstance(error, ssl.SSLError)
            cause = "it holds no PEM certificate" if was_read else error.strerror
            raise ValueError(f"cannot trust {os.fspath(self._ca_file)}: {cause}") from None


def _setting(given: Any, variable: str, meaning: str) -> Any:
    if given is None and not os.environ.get(variable):
        raise ValueError(f"set {variable} to {meaning}")
    return os.environ[variable] if given is None else given


def _checked_url(text: str) -> httpx2.URL:
    try:
        url = httpx2.URL(text.strip())
    except (httpx2.InvalidURL, UnicodeError):
        url = httpx2.URL()
    is_plain = not (url.userinfo or url.query or url.fragment) and 0 < (url.port or 1) < 2**16
    if url.scheme not in ("http", "https") or not url.host or not is_plain:
        raise ValueError(
            "the gateway's address must be http://HOST:PORT or https://HOST:PORT, "
            "with no credentials or query in it"
        )
    return url
