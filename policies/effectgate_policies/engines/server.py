"""The server engine, which sends one request to an OPA server for each decision, with no retry.

OPA keeps serving its last bundle when it cannot fetch a newer one. If `max_bundle_age` is set, this
engine asks OPA's Status API when the bundle was last current, and asks again once that is too old.
"""

import asyncio
import re
import ssl
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import msgspec
from opa_client import AsyncOpaClient  # type: ignore[import-untyped]

from effectgate_policies.decision import Decision, read_decision
from effectgate_policies.engines.encoding import encode
from effectgate_policies.engines.grant_index import GrantIndex
from effectgate_policies.errors import InvalidPolicy, PolicyUnavailable
from effectgate_policies.policy import ArgumentUse, PolicySource, PreReadUse
from effectgate_policies.policy_input import PolicyInput

_UNVERSIONED = "unversioned"
_TOKEN = re.compile(r"[!-~]+")


class _Bundle(msgspec.Struct):
    revision: str = ""


class _Provenance(msgspec.Struct):
    bundles: dict[str, _Bundle] = {}


class _BundleStatus(msgspec.Struct):
    code: str = ""  # set while the last fetch or activation has failed
    last_successful_request: datetime | None = None
    last_successful_download: datetime | None = None
    last_successful_activation: datetime | None = None


class _Status(msgspec.Struct):
    bundles: dict[str, _BundleStatus] | None = None


class _StatusEnvelope(msgspec.Struct):
    result: _Status


class _Client(AsyncOpaClient):  # type: ignore[misc]
    """Adds what the library lacks: a private CA, a token that rotates, and no redirects."""

    _session: aiohttp.ClientSession | None

    def __init__(self, source: PolicySource) -> None:
        super().__init__(retries=0)
        self.root_url = f"{_checked_url(source.server or '')}/v1"
        self._source = source
        try:
            self._tls = ssl.create_default_context(cafile=source.ca_file)
        except OSError as error:
            raise InvalidPolicy(f"{source.ca_file}: not a CA file: {error.strerror}") from None
        try:
            self._credential()
        except PolicyUnavailable as error:
            raise InvalidPolicy(str(error)) from None

    def _credential(self) -> dict[str, str]:
        try:
            token = read() if (read := self._source.read_token) else self._source.token
        except ValueError as error:
            raise PolicyUnavailable(str(error)) from None
        if token is None:
            return {}
        if not _TOKEN.fullmatch(token.strip()):
            raise PolicyUnavailable("policy.token: the token must be one ASCII word")
        return {"Authorization": f"Bearer {token.strip()}"}

    @asynccontextmanager
    async def _request(self, method: str, url: str, **options: Any) -> AsyncIterator[Any]:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(ssl=self._tls),
                json_serialize=lambda document: encode(document).decode(),
            )
        headers = self._credential()
        async with super()._request(
            method, url, headers=headers, allow_redirects=False, **options
        ) as response:
            if response.status != 200:
                raise PolicyUnavailable(await _error_message(response))
            yield response


def _checked_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or parts.username is not None or parts.query or parts.fragment:
        raise InvalidPolicy(
            "policy.server must be a URL such as http://127.0.0.1:8181; put credentials in `token`"
        )
    return url.rstrip("/").removesuffix("/v1")


async def _error_message(response: aiohttp.ClientResponse) -> str:
    answered = f"the policy server answered HTTP {response.status}"
    if response.status in (401, 403):
        return f"{answered}; check the gateway's token and the server's system.authz policy"
    if response.url.path.endswith("/v1/status"):
        return f"{answered} when asked its bundle's age; enable its status plugin"
    try:
        # OPA's own message can quote the input, so only the code and the location are passed on.
        error = (await response.json())["errors"][0]
        place = error["location"]
        return f"{answered}: {error['code']!s:.60} at {place['file']!s:.200}:{place['row']:d}"
    except (aiohttp.ClientError, ValueError, LookupError, TypeError):
        return answered


class ServerPolicy:
    custom = True
    needs_grant = False
    reads_before = True

    def __init__(self, source: PolicySource, grants: GrantIndex) -> None:
        self.arguments_read: tuple[ArgumentUse, ...] = ()
        self.pre_reads_used: tuple[PreReadUse, ...] = ()
        self.revision = "unknown"
        self._source = source
        self._grants = grants
        self._client = _Client(source)
        self._current_at: dict[tuple[str, str], float] = {}
        self._closed = False

    async def decide(self, policy_input: PolicyInput) -> Decision:
        if self._closed:
            raise PolicyUnavailable("the policy has been closed")
        try:
            async with asyncio.timeout(self._source.timeout_ms / 1000):
                return await self._ask(policy_input)
        except TimeoutError:
            cause = f"did not answer within {self._source.timeout_ms} ms"
        except aiohttp.ClientSSLError:
            cause = "failed the TLS handshake; check policy.ca_file and the server's name"
        except aiohttp.ClientConnectorError:
            cause = "cannot be reached"
        except (aiohttp.ContentTypeError, msgspec.ValidationError, ValueError, RecursionError):
            cause = "did not answer with OPA's JSON"
        except (aiohttp.ClientError, OSError):
            cause = "closed the connection before it finished answering"
        raise PolicyUnavailable(f"the policy server {cause}")

    async def close(self) -> None:
        self._closed = True
        await self._client.close_connection()

    async def _ask(self, policy_input: PolicyInput) -> Decision:
        envelope = await self._client.query_rule(
            self._grants.with_grants(policy_input), "effectgate", "decision", {"provenance": "true"}
        )
        if not isinstance(envelope, dict):
            raise PolicyUnavailable("the policy server did not answer with a JSON object")
        bundles = msgspec.convert(envelope.get("provenance", {}), _Provenance).bundles
        revisions = {name: bundles[name].revision for name in sorted(bundles)}
        self.revision = _revision(revisions)
        decision = read_decision(envelope, self.revision)
        if self._source.max_bundle_age_ms is not None:
            await self._require_current(revisions, self._source.max_bundle_age_ms / 1000)
        return decision

    async def _require_current(self, revisions: dict[str, str], limit_seconds: float) -> None:
        if not revisions:
            raise PolicyUnavailable("max_bundle_age needs a bundle, but the server has loaded none")
        if self._stale(revisions, limit_seconds) is None:
            return
        if self._closed:
            raise PolicyUnavailable("the policy has been closed")
        envelope = msgspec.convert(await self._client.get_status(), _StatusEnvelope)
        status = envelope.result.bundles or {}
        known, self._current_at = self._current_at, {}
        for name, revision in revisions.items():
            reported = _last_current(status.get(name, _BundleStatus()))
            self._current_at[name, revision] = max(reported, known.get((name, revision), 0))
        if (name_of_stale := self._stale(revisions, limit_seconds)) is not None:
            raise PolicyUnavailable(
                f"the policy server's bundle {name_of_stale} is stale: it was not confirmed "
                f"current in the last {limit_seconds:g} s"
            )

    def _stale(self, revisions: dict[str, str], limit_seconds: float) -> str | None:
        oldest = time.time() - limit_seconds
        stale = (key[0] for key in revisions.items() if self._current_at.get(key, 0) < oldest)
        return next(stale, None)


def _last_current(status: _BundleStatus) -> float:
    """Returns when the active bundle was last known to be the newest, in Unix seconds."""
    if status.last_successful_activation is None or status.last_successful_request is None:
        return 0
    activated = status.last_successful_activation.timestamp()
    downloaded = status.last_successful_download
    # Fetching a newer bundle that then fails to compile also counts as a successful request.
    if status.code and downloaded is not None and downloaded.timestamp() > activated:
        return activated
    # The activation time would mislead: it is recent for an old bundle that was read from disk.
    return min(status.last_successful_request.timestamp(), time.time())


def _revision(revisions: dict[str, str]) -> str:
    if len(revisions) > 1:
        return ",".join(f"{name}={text or _UNVERSIONED}" for name, text in revisions.items())
    return next(iter(revisions.values()), "") or _UNVERSIONED
