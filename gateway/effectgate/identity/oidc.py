"""Verifies signed tokens (JWTs) from the configured OpenID Connect issuers.

A token's unverified `iss` and `alg` only choose among what is configured. Keys come from the
issuer's JWKS and never from the token. A verified token is remembered by its hash, until it
expires or its issuer's keys are read anew.
"""

import contextlib
import ssl
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jwt

from effectgate.identity.claims import check_addresses, delegation_of, principal_of
from effectgate.identity.jwks import KeyFile, Keys, KeyServer
from effectgate.identity.principal import InvalidIdentity, Principal, Unauthenticated
from effectgate.identity.settings import OidcSettings
from effectgate_adapters.credentials import TokenFile

MAX_REMEMBERED = 4096
# For `iat` and `nbf`, which a fresh token from a fast clock would fail. Expiry has no leeway.
CLOCK_SKEW_S = 30
LAST_EXPIRY_S = 253_402_300_799  # the end of the year 9999


@dataclass(frozen=True, slots=True)
class _Verified:
    principal: Principal
    expires_ms: int
    source: KeyFile | KeyServer
    keys: Keys


class Issuers:
    def __init__(
        self,
        entries: Sequence[OidcSettings],
        *,
        second_audiences: Mapping[str, str],
        reserved: frozenset[str],
        folder: Path,
        need_secrets: bool,
    ) -> None:
        """`reserved` holds the subjects that no issuer may name. Raises InvalidIdentity.

        `second_audiences` holds, by issuer, an audience that is accepted for agents only.
        """
        self._second_audiences = second_audiences
        self._reserved = reserved
        self._settings: dict[str, OidcSettings] = {}
        self._sources: dict[str, KeyFile | KeyServer] = {}
        self._issuer_by_prefix: dict[str, str] = {}
        self._token_files: list[TokenFile] = []
        self._verified: dict[str, _Verified] = {}
        for index, entry in enumerate(entries):
            if entry.issuer in self._settings:
                raise InvalidIdentity(f"{entry.issuer} is listed twice", ("oidc", index, "issuer"))
            other = self._issuer_by_prefix.setdefault(entry.subject_prefix or "", entry.issuer)
            if other != entry.issuer:
                raise InvalidIdentity(
                    f"{entry.issuer} could name the subjects of {other}; give it a "
                    "subject_prefix of its own",
                    ("oidc", index, "subject_prefix" if entry.subject_prefix else "issuer"),
                )
            self._settings[entry.issuer] = entry
            self._sources[entry.issuer] = self._key_source(entry, folder)
            if need_secrets:
                _check_files(entry, folder, index)

    def recall(self, digest: str) -> Principal | None:
        """The principal of a token verified earlier, if that check still holds."""
        known = self._verified.get(digest)
        if known is None:
            return None
        if known.expires_ms > time.time() * 1000 and known.source.current() is known.keys:
            return known.principal
        del self._verified[digest]
        return None

    async def authenticate(self, token: str, digest: str) -> Principal:
        """Raises Unauthenticated."""
        try:
            unverified = jwt.decode_complete(token, options={"verify_signature": False})
        except jwt.PyJWTError:
            raise Unauthenticated("the bearer token is neither known nor a valid JWT") from None
        header, name = unverified["header"], unverified["payload"].get("iss")
        if not isinstance(name, str) or name not in self._settings:
            raise Unauthenticated("the token's issuer is not trusted")
        issuer, source = self._settings[name], self._sources[name]
        if header.get("alg") not in issuer.algorithms:
            raise Unauthenticated("the token's algorithm is not allowed")

        audiences = {issuer.audience, self._second_audiences.get(name, issuer.audience)}
        keys = source.current()
        claims = _signed_claims(token, header, issuer, audiences, keys)
        if claims is None and (newer := await source.latest()) is not keys:
            keys = newer
            claims = _signed_claims(token, header, issuer, audiences, keys)
        if not keys:
            raise Unauthenticated("the issuer's keys are unavailable")
        if claims is None:
            raise Unauthenticated("the token is not signed by any of its issuer's keys")

        expires_ms = _expiry_ms(claims)
        check_addresses(issuer, claims)
        principal = self._principal(issuer, claims, expires_ms)
        principal = replace(principal, delegation=delegation_of(principal, claims))
        if len(self._verified) >= MAX_REMEMBERED:
            del self._verified[next(iter(self._verified))]
        self._verified[digest] = _Verified(principal, expires_ms, source, keys)
        return principal

    def current(self, recorded: Principal) -> Principal | None:
        if (issuer := self._settings.get(recorded.issuer or "")) is None:
            return None
        try:
            now = self._principal(issuer, recorded.claims, recorded.expires_ms)
        except Unauthenticated:
            return None
        # Under another name or tenant it is somebody else, with other grants and halts.
        if (now.subject, now.tenant) != (recorded.subject, recorded.tenant):
            return None
        return replace(now, delegation=recorded.delegation)

    def secrets(self) -> frozenset[str]:
        tokens = set()
        for file in self._token_files:
            with contextlib.suppress(ValueError):
                tokens.add(file.token())
        return frozenset(tokens)

    def _key_source(self, entry: OidcSettings, folder: Path) -> KeyFile | KeyServer:
        if entry.jwks_file is not None:
            return KeyFile(folder / entry.jwks_file, entry.algorithms)
        if entry.token_file is None:
            return KeyServer(entry, folder, None)
        self._token_files.append(TokenFile(folder / entry.token_file))
        return KeyServer(entry, folder, self._token_files[-1])

    def _principal(
        self, issuer: OidcSettings, claims: Mapping[str, Any], expires_ms: int | None
    ) -> Principal:
        principal = principal_of(issuer, claims, expires_ms)
        prefix = max(filter(principal.subject.startswith, self._issuer_by_prefix), key=len)
        if principal.subject in self._reserved or self._issuer_by_prefix[prefix] != issuer.issuer:
            raise Unauthenticated("the token's subject is not one that its issuer may name")
        named = claims.get("aud")
        audiences = named if isinstance(named, list) else [named]
        second = self._second_audiences.get(issuer.issuer)
        if second and second in audiences and issuer.audience not in audiences:
            # An MCP client asked for it, so an agent holds it, whatever roles its user has.
            if "agent" not in principal.roles:
                raise Unauthenticated("the token is for MCP clients, but lacks the role agent")
            kept = {**principal.claims, "aud": second}  # so that `current` decides the same
            return replace(principal, roles=frozenset({"agent"}), claims=kept)
        return principal


def _signed_claims(
    token: str, header: Mapping[str, Any], issuer: OidcSettings, audiences: set[str], keys: Keys
) -> dict[str, Any] | None:
    """The claims, or None if none of these keys signed them. Raises Unauthenticated."""
    for key in keys:
        if key.algorithm_name != header["alg"] or header.get("kid", key.key_id) != key.key_id:
            continue
        try:
            return jwt.decode(
                token,
                key,
                algorithms=issuer.algorithms,
                audience=audiences,
                issuer=issuer.issuer,
                leeway=CLOCK_SKEW_S,
                options={"verify_exp": False},
            )
        except jwt.InvalidSignatureError:
            continue
        except (jwt.InvalidAudienceError, jwt.MissingRequiredClaimError):
            raise Unauthenticated("the token is not for this audience") from None
        except jwt.ImmatureSignatureError:
            raise Unauthenticated("the token is not valid yet") from None
        except jwt.PyJWTError:
            raise Unauthenticated("the token has a malformed claim") from None
    return None


def _expiry_ms(claims: Mapping[str, Any]) -> int:
    expiry_s = claims.get("exp")
    # Written so that NaN fails too.
    if not isinstance(expiry_s, int | float) or not expiry_s <= LAST_EXPIRY_S:
        raise Unauthenticated("the token has no valid expiry")
    if expiry_s <= time.time():
        raise Unauthenticated("the token has expired")
    return int(expiry_s * 1000)


def _check_files(entry: OidcSettings, folder: Path, index: int) -> None:
    """Read each file now, so that a mistyped path fails the load and not the first caller."""
    readers = (
        ("jwks_file", entry.jwks_file, lambda path: KeyFile(path, entry.algorithms).read()),
        ("token_file", entry.token_file, lambda path: TokenFile(path).token()),
        ("ca_file", entry.ca_file, _read_authorities),
    )
    for key, path, read in readers:
        if path is not None:
            try:
                read(folder / path)
            except ValueError as error:
                raise InvalidIdentity(str(error), ("oidc", index, key)) from None


def _read_authorities(path: Path) -> None:
    try:
        ssl.create_default_context(cafile=path)
    except ssl.SSLError:
        raise ValueError(f"{path} holds no PEM certificate") from None
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}") from None
