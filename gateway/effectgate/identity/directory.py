"""Finds the principal for a bearer token. Each loaded configuration has its own directory."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from effectgate.identity.principal import Principal, Unauthenticated
from effectgate.identity.static import StaticTokens
from effectgate.identity.tokens import MIN_TOKEN_LENGTH, TOO_SHORT, token_sha256
from effectgate_adapters.credentials import is_token

if TYPE_CHECKING:
    from effectgate.identity.oidc import Issuers
    from effectgate.identity.settings import OidcSettings, PrincipalSettings
    from effectgate.identity.sign_in import SignIn


class Directory:
    def __init__(
        self,
        principals: Sequence[PrincipalSettings],
        oidc: Sequence[OidcSettings],
        *,
        env: Mapping[str, str],
        folder: Path,
        need_secrets: bool = True,
        mcp_url: str | None = None,
    ) -> None:
        """Relative paths start at `folder`. Uses no network. Raises InvalidIdentity.

        With `need_secrets=False` a missing variable or file is no error, and matches no token.
        Clients that sign in ask for a token for `mcp_url`, so their issuers may name that audience.
        """
        self._static = StaticTokens(principals, env=env, folder=folder, need_secrets=need_secrets)
        self._by_subject: dict[str, list[Principal]] = {}
        for principal in self._static.principals:
            self._by_subject.setdefault(principal.subject, []).append(principal)
        self._issuers: Issuers | None = None
        self.sign_in: tuple[SignIn, ...] = ()
        """The issuers that MCP clients are sent to."""
        if oidc:
            from effectgate.identity import oidc as issuers  # slow to import, and often unused
            from effectgate.identity.sign_in import offered

            self.sign_in = offered(oidc)
            self._issuers = issuers.Issuers(
                oidc,
                second_audiences={each.issuer: mcp_url for each in self.sign_in if mcp_url},
                reserved=frozenset(self._by_subject),
                folder=folder,
                need_secrets=need_secrets,
            )

    async def authenticate(self, token: str) -> Principal:
        """Raises Unauthenticated."""
        if not is_token(token):
            raise Unauthenticated("the bearer token is missing or malformed")
        if len(token) < MIN_TOKEN_LENGTH:  # a `token_sha256` does not show its token's length
            raise Unauthenticated(f"the bearer token {TOO_SHORT}")
        digest = token_sha256(token)
        remembered = self._issuers.recall(digest) if self._issuers else None
        if principal := self._static.holder(digest, maybe_new=remembered is None) or remembered:
            return principal
        if self._issuers and token.count(".") == 2:
            return await self._issuers.authenticate(token, digest)
        raise Unauthenticated("the bearer token is not known")

    def current(self, recorded: Principal) -> Principal | None:
        """A principal from the journal as it is configured now, or None if it is gone.

        An OIDC principal is mapped again from its recorded claims. Its `expires_ms` is kept, and
        is for the caller to judge.
        """
        if recorded.issuer is not None:
            return self._issuers.current(recorded) if self._issuers else None
        entries = self.find(recorded.subject, recorded.tenant)
        if recorded.task_id:  # a task token has no other role, whatever its subject has
            return recorded if any("agent" in each.roles for each in entries) else None
        # A subject's tokens may differ in roles. While the entry that was used stands, it answers.
        for entry in entries:
            if entry.roles == recorded.roles:
                return entry
        if not entries:
            return None
        return replace(entries[0], roles=frozenset().union(*(entry.roles for entry in entries)))

    def find(self, subject: str, tenant: str | None = None) -> list[Principal]:
        """The static principals with this subject, in this tenant if one is given."""
        return [each for each in self._by_subject.get(subject, []) if tenant in (None, each.tenant)]

    def secrets(self) -> frozenset[str]:
        """The tokens held in the clear, as last read, so that they can be kept out of output."""
        return self._static.secrets() | (self._issuers.secrets() if self._issuers else frozenset())
