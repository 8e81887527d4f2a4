"""Reads an issuer's public keys from a file or a URL.

A source returns the very same tuple for as long as its keys stand, so whoever checked a token
against them can tell, by identity, that the check still holds. With no keys, every token fails.
"""

import asyncio
import json
import logging
import ssl
from collections.abc import Sequence
from pathlib import Path
from time import monotonic
from typing import Any
from urllib.parse import urlsplit

import httpx2
from jwt import PyJWK, PyJWTError

from effectgate.identity.settings import OidcSettings
from effectgate_adapters.credentials import Credential, read_text

log = logging.getLogger(__name__)

MAX_JWKS_BYTES = 256 * 1024
MAX_KEYS = 100
FETCH_TIMEOUT_S = 3.0
# Anyone can send a token signed by an unknown key, and each one is a reason to fetch.
FETCH_PAUSE_S = 1.0

Keys = tuple[PyJWK, ...]


def parse_keys(text: str, algorithms: Sequence[str], source: object) -> Keys:
    """The usable keys of a JWKS, each bound to one algorithm. Raises ValueError."""
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise ValueError(f"{source} is not JSON: {error.msg} (line {error.lineno})") from None
    except (ValueError, RecursionError):
        raise ValueError(f"{source} is not JSON") from None
    entries = document.get("keys") if isinstance(document, dict) else None
    if not isinstance(entries, list):
        raise ValueError(f'{source} is not a JWKS: it has no list of "keys"')
    if len(entries) > MAX_KEYS:
        raise ValueError(f"{source} has more than {MAX_KEYS} keys")
    return tuple(key for entry in entries for name in algorithms if (key := _usable(entry, name)))


def _usable(entry: Any, algorithm: str) -> PyJWK | None:
    # "d" is a private key's secret part, and a published secret proves nothing.
    if not isinstance(entry, dict) or "d" in entry:
        return None
    if entry.get("use", "sig") != "sig" or entry.get("alg", algorithm) != algorithm:
        return None
    try:
        key = PyJWK(entry, algorithm)
        too_short = key.Algorithm.check_key_length(key.Algorithm.prepare_key(key.key))
    except PyJWTError:
        return None
    return None if too_short else key


class KeyFile:
    def __init__(self, path: Path, algorithms: Sequence[str]) -> None:
        self._path = path
        self._algorithms = algorithms
        self._text: str | None = None
        self._keys: Keys = ()

    def read(self) -> Keys:
        """Raises ValueError."""
        text = read_text(self._path, MAX_JWKS_BYTES)
        if text != self._text:
            keys = parse_keys(text, self._algorithms, self._path)
            if not keys:
                wanted = ", ".join(self._algorithms)
                raise ValueError(f"{self._path} has no usable public key for {wanted}")
            self._text, self._keys = text, keys
        return self._keys

    def current(self) -> Keys:
        try:
            return self.read()
        except ValueError as error:
            if self._keys:
                log.warning("JWKS file %s. Its issuer's tokens are refused for now.", error)
            self._text, self._keys = None, ()
            return ()

    async def latest(self) -> Keys:
        return self.current()


class KeyServer:
    """Keys fetched on first use, renewed in the background from half their age, then dropped."""

    def __init__(self, issuer: OidcSettings, folder: Path, credential: Credential | None) -> None:
        self._url, self._algorithms = str(issuer.jwks_url), issuer.algorithms
        self._max_age_s = issuer.jwks_max_age / 1000
        self._ca_file = issuer.ca_file and folder / issuer.ca_file
        self._credential = credential
        self._keys: Keys = ()
        self._fetched_at_s = self._tried_at_s = float("-inf")
        self._renewal: asyncio.Task[None] | None = None

    def current(self) -> Keys:
        """The keys that can be trusted now, without waiting."""
        age_s = monotonic() - self._fetched_at_s
        if age_s >= self._max_age_s / 2:
            self._renew_if_due()
        return self._keys if age_s < self._max_age_s else ()

    async def latest(self) -> Keys:
        """The same, after looking for newer ones."""
        self._renew_if_due()
        if self._renewal is not None:
            # Every waiting caller shares one fetch, and one hanging up must not end it.
            await asyncio.shield(self._renewal)
        return self.current()

    def _renew_if_due(self) -> None:
        if self._renewal is None and monotonic() - self._tried_at_s >= FETCH_PAUSE_S:
            self._renewal = asyncio.create_task(self._renew())

    async def _renew(self) -> None:
        started_s = monotonic()
        try:
            async with asyncio.timeout(FETCH_TIMEOUT_S):
                keys = await self._fetch()
        except (ValueError, OSError, httpx2.HTTPError, httpx2.InvalidURL) as error:
            # Only the host is named, as some providers put a credential in the path or query.
            why = str(error) or type(error).__name__
            log.warning("JWKS at %s was not renewed: %s", urlsplit(self._url).netloc, why)
        else:
            self._keys, self._fetched_at_s = keys, started_s
        finally:
            self._renewal, self._tried_at_s = None, monotonic()

    async def _fetch(self) -> Keys:
        body = bytearray()
        client = await asyncio.to_thread(self._client)
        async with client, client.stream("GET", self._url) as reply:
            if reply.status_code != 200:
                raise ValueError(f"it answered {reply.status_code}")
            async for chunk in reply.aiter_raw():
                body += chunk
                if len(body) > MAX_JWKS_BYTES:
                    raise ValueError(f"it is larger than {MAX_JWKS_BYTES} bytes")
        text = body.decode("utf-8-sig")
        return await asyncio.to_thread(parse_keys, text, self._algorithms, "the answer")

    def _client(self) -> httpx2.AsyncClient:
        """Made for each fetch, as the authority and the token both rotate. This blocks."""
        # Uncompressed, so that the limit on size holds for what is parsed.
        headers = {"Accept-Encoding": "identity"}
        if self._credential:
            headers.update(self._credential.headers("GET", self._url, None))
        return httpx2.AsyncClient(
            headers=headers,
            verify=ssl.create_default_context(cafile=self._ca_file),
            follow_redirects=False,
            trust_env=False,
        )
