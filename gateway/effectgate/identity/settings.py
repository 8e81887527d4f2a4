"""The `principals` and `oidc` sections of the configuration."""

import ipaddress
import re
from functools import cache
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from effectgate.durations import Duration
from effectgate.identity.mutable_claims import is_user_name
from effectgate.identity.principal import EVERY_TENANT, MAX_NAME_LENGTH, Role, is_name
from effectgate.identity.tokens import TOO_SHORT, token_sha256

# Asymmetric only: with a shared-secret algorithm, whoever has the public key could sign.
Algorithm = Literal[
    "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"
]


def claim_path(name: str | tuple[str, ...]) -> tuple[str, ...]:
    return (name,) if isinstance(name, str) else name


def _checked_name(text: str) -> str:
    if not is_name(text):
        raise ValueError(
            f"must be 1 to {MAX_NAME_LENGTH} printable characters, with no space at either end"
        )
    return text


Name = Annotated[str, AfterValidator(_checked_name)]
Text = Annotated[str, Field(min_length=1)]
Claim = Text | Annotated[tuple[Text, ...], Field(min_length=1)]

_AGENT_OF_EVERY_TENANT = 'role agent cannot have tenant "*": an operation belongs to one tenant'


@cache
def _hashes_of_tiny_tokens() -> frozenset[str]:
    """One or two characters. Other short tokens are refused when they are presented."""
    marks = [chr(code) for code in range(ord("!"), ord("~") + 1)]
    return frozenset(token_sha256(first + second) for first in marks for second in ("", *marks))


def _checked_hash(digest: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", digest):
        raise ValueError("must be 64 hex digits; `effectgate token new` prints a token's")
    if digest.lower() == token_sha256(""):
        raise ValueError("is the hash of an empty token")
    if digest.lower() in _hashes_of_tiny_tokens():
        raise ValueError(f"is the hash of a token that {TOO_SHORT}")
    return digest.lower()


def _checked_variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("must be the name of an environment variable, such as AGENT_TOKEN")
    return name


def _checked_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.username is not None:
        raise ValueError("cannot hold credentials; use token_file")
    if not parts.hostname or parts.port == 0 or not url.isprintable() or " " in url:
        raise ValueError("must be a URL, such as https://login.example.com/keys")
    if parts.scheme != "https" and not (parts.scheme == "http" and _is_local(parts.hostname)):
        raise ValueError("must be https: whoever can alter the keys can be any caller")
    return url


def is_web_address(text: str) -> bool:
    """Whether it is a plain http or https URL: no credentials, query, fragment or quotes."""
    host = r"(?:[\w.-]+|\[[0-9a-f]*:[0-9a-f:.]+\])(?::[0-9]+)?"
    if not re.fullmatch(rf"https?://{host}(?:/[\w.~:/%+=,;!$&*()@-]*)?", text, re.ASCII):
        return False
    try:
        return urlsplit(text).port != 0
    except ValueError:
        return False


def is_scope(text: str) -> bool:
    return re.fullmatch(r"[!#-\[\]-~]+", text) is not None


def _checked_scope(text: str) -> str:
    if not is_scope(text):
        raise ValueError("must be one scope: printable ASCII with no space, quote or backslash")
    return text


def _is_local(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class _Settings(BaseModel):
    # A token pasted into the wrong key must not come back in the error.
    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, use_attribute_docstrings=True
    )


class PrincipalSettings(_Settings):
    """A caller with a static token. Repeat the entry to give a subject several tokens."""

    subject: Name
    """The name that grants, halts and the journal use."""
    tenant: Name
    """The tenant it acts in. "*" is all; an agent cannot have it."""
    roles: tuple[Role, ...] = Field(min_length=1)
    """What it may do."""
    token_env: Annotated[str, AfterValidator(_checked_variable)] | None = None
    """The environment variable that holds the token."""
    token_file: Path | None = None
    """The file that holds the token. It may rotate with no reload."""
    token_sha256: Annotated[str, AfterValidator(_checked_hash)] | None = None
    """The token's SHA-256 in hex, as `effectgate token new` prints it."""

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if [self.token_env, self.token_file, self.token_sha256].count(None) != 2:
            raise ValueError("give exactly one of token_env, token_file and token_sha256")
        if self.tenant == EVERY_TENANT and "agent" in self.roles:
            raise ValueError(_AGENT_OF_EVERY_TENANT)
        return self


class OidcSettings(_Settings):
    """An issuer of signed tokens (JWTs), and the most that its tokens can say.

    A claim is named by a string, dots and all, or by a list if it is nested:
    `[kubernetes.io, namespace]`.
    """

    issuer: Text
    """The exact value of the `iss` claim."""
    audience: Text
    """The value that the `aud` claim must be or contain."""
    algorithms: tuple[Algorithm, ...] = Field(default=("RS256", "ES256"), min_length=1)
    """The signature algorithms accepted."""
    jwks_url: Annotated[str, AfterValidator(_checked_url)] | None = None
    """Where the issuer's keys are fetched: https, or http on loopback."""
    jwks_file: Path | None = None
    """A file of the issuer's keys. It may rotate with no reload."""
    ca_file: Path | None = None
    """The authorities trusted for `jwks_url`, instead of the system's."""
    token_file: Path | None = None
    """A bearer token sent to `jwks_url`, as Kubernetes asks for."""
    jwks_max_age: Duration = 600_000
    """How long fetched keys are trusted (10m). It bounds both how long a withdrawn key still works
    and how long an outage of `jwks_url` goes unnoticed by callers."""
    subject_claim: Claim = "sub"
    """The claim that names the caller."""
    subject_prefix: Name | None = None
    """Put before every subject, and closed to other issuers. All issuers but one need it."""
    tenants: tuple[Name, ...] = Field(min_length=1)
    """The only tenants its tokens can act in. "*" is the fleet-wide tenant, not a pattern."""
    tenant_claim: Claim | None = None
    """The claim that picks one of `tenants`; needed if they are many."""
    roles: tuple[Role, ...] = Field(min_length=1)
    """The only roles its tokens can have. With no `roles_claim`, each has them all."""
    roles_claim: Claim | None = None
    """The claim, a string or a list, that picks among `roles`."""
    role_map: dict[str, Role] | None = None
    """The role for each value of `roles_claim`, such as a group. Without it the values are role
    names."""
    keep_claims: tuple[Claim, ...] = ()
    """Further claims for policy to see. They are written to the journal."""
    verified_claims: tuple[Claim, ...] = ()
    """Claims such as `email` or `preferred_username` that this issuer verifies, or that its users
    cannot choose. They may then name a caller with no proof in the token."""
    sign_in: bool | None = None
    """Whether `/mcp` sends clients that have no token to this issuer. By default it does if
    `roles` has `agent`, and the issuer is a URL and is not a Kubernetes cluster."""
    scopes: tuple[Annotated[str, AfterValidator(_checked_scope)], ...] | None = None
    """The scopes that those clients ask for. By default, the ones that give the role `agent`, if
    `roles_claim` is `scope` or `scp`. The gateway does not demand them of a token."""

    @property
    def deciding_claims(self) -> list[tuple[str, ...]]:
        """The paths of the claims that give the subject, the tenant and the roles."""
        claims = (self.subject_claim, self.tenant_claim, self.roles_claim)
        return [claim_path(claim) for claim in claims if claim is not None]

    def vouches_for(self, path: tuple[str, ...]) -> bool:
        return path in map(claim_path, self.verified_claims)

    @field_validator("jwks_max_age")
    @classmethod
    def _outlasts_a_fetch(cls, age_ms: int) -> int:
        if not 10_000 <= age_ms <= 86_400_000:
            raise ValueError("must be between 10s and 24h")
        return age_ms

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if (self.jwks_url is None) == (self.jwks_file is None):
            raise ValueError("give exactly one of jwks_url and jwks_file")
        if self.jwks_url is None and (self.ca_file or self.token_file):
            raise ValueError("ca_file and token_file are for fetching jwks_url")
        if len(self.tenants) > 1 and self.tenant_claim is None:
            raise ValueError("several tenants need a tenant_claim to pick among them")
        if set(self.tenants) == {EVERY_TENANT} and "agent" in self.roles:
            raise ValueError(_AGENT_OF_EVERY_TENANT)
        if self.role_map is not None and self.roles_claim is None:
            raise ValueError("role_map needs a roles_claim")
        if beyond := sorted(set((self.role_map or {}).values()) - set(self.roles)):
            raise ValueError(f"role_map gives {', '.join(beyond)}, which roles does not list")
        if self.sign_in and "agent" not in self.roles:
            raise ValueError("sign_in gives tokens to agents, so roles must list agent")
        if self.sign_in and not is_web_address(self.issuer):
            raise ValueError("sign_in needs an issuer that is an http or https URL")
        for path in self.deciding_claims:
            if is_user_name(path) and not self.vouches_for(path):
                raise ValueError(
                    f"at many issuers a user can change `{path[-1]}`, and so become somebody else. "
                    "Use `sub`, or list the claim under `verified_claims` if this issuer's cannot"
                )
        return self
