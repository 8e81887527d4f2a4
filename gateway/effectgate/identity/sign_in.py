"""Decides which issuers an MCP client is sent to for a token, and which scopes it asks for.

A client that signs in hands the token to an agent. So an issuer that cannot make agents is never
offered, and no scope that gives another role is asked for: the agent would hold an approver's
credential.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from effectgate.identity.claims import SPACE_SEPARATED
from effectgate.identity.settings import OidcSettings, claim_path, is_scope, is_web_address


@dataclass(frozen=True, slots=True)
class SignIn:
    """One issuer that clients may sign in to."""

    issuer: str
    audience: str
    scopes: tuple[str, ...]


def offered(entries: Sequence[OidcSettings]) -> tuple[SignIn, ...]:
    """The issuers to offer, in the order of the configuration."""
    return tuple(
        SignIn(entry.issuer, entry.audience, _scopes(entry))
        for entry in entries
        if _is_offered(entry)
    )


def _is_offered(entry: OidcSettings) -> bool:
    if entry.sign_in is not None:
        return entry.sign_in
    return "agent" in entry.roles and is_web_address(entry.issuer) and not _is_kubernetes(entry)


def _is_kubernetes(entry: OidcSettings) -> bool:
    """A cluster gives tokens only to its pods. A managed cluster's issuer can have any name."""
    claims = [*entry.deciding_claims, *map(claim_path, entry.keep_claims)]
    return (
        (urlsplit(entry.issuer).hostname or "").startswith("kubernetes.default")
        or (entry.jwks_url or "").endswith("/openid/v1/jwks")
        or any(path[0].startswith("kubernetes.io") for path in claims)
    )


def _scopes(entry: OidcSettings) -> tuple[str, ...]:
    """The configured scopes, or else those that make a token an agent's."""
    if entry.scopes is not None:
        return entry.scopes
    if entry.roles_claim is None or claim_path(entry.roles_claim)[-1] not in SPACE_SEPARATED:
        return ()
    roles = {"agent": "agent"} if entry.role_map is None else entry.role_map
    return tuple(name for name, role in roles.items() if role == "agent" and is_scope(name))
