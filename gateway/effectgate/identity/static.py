"""Finds the principals that the configuration lists, by the hash of their token.

Looking up a hash takes the same time however much of a guess is right. A token file is read again
whenever its token is presented, so rotating or deleting it takes effect on the next request.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING

from effectgate.identity.principal import InvalidIdentity, Principal, Unauthenticated
from effectgate.identity.tokens import MIN_TOKEN_LENGTH, TOO_SHORT, token_sha256
from effectgate_adapters.credentials import TokenFile, parse_token

if TYPE_CHECKING:
    from effectgate.identity.settings import PrincipalSettings

log = logging.getLogger(__name__)

# Every file is also read this often, to notice one that has come to hold another's token.
SWEEP_INTERVAL_S = 1.0


@dataclass(slots=True)
class _Entry:
    principal: Principal
    file: TokenFile | None
    token: str | None = None
    digest: str | None = None

    def hold(self, token: str | None) -> None:
        self.token = token
        self.digest = None if token is None else token_sha256(token)

    def reread(self) -> bool:
        """Follow the file, if there is one, and say whether the token changed."""
        if self.file is None:
            return False
        try:
            token = _long_enough(self.file.token(), self.file.path)
        except ValueError as error:
            token = None
            if self.token is not None:
                log.warning("token file %s. Its token is refused until this is fixed.", error)
        if token == self.token:
            return False
        self.hold(token)
        return True


class StaticTokens:
    def __init__(
        self,
        entries: Sequence[PrincipalSettings],
        *,
        env: Mapping[str, str],
        folder: Path,
        need_secrets: bool,
    ) -> None:
        """Raises InvalidIdentity."""
        self._entries: list[_Entry] = []
        first_holder: dict[str, Principal] = {}
        for index, entry in enumerate(entries):
            principal = Principal(entry.subject, entry.tenant, frozenset(entry.roles))
            file = None if entry.token_file is None else TokenFile(folder / entry.token_file)
            held = _Entry(principal, file, digest=entry.token_sha256)
            key = "token_env" if entry.token_env else "token_file" if file else "token_sha256"
            location = ("principals", index, key)
            try:
                if file is not None:
                    held.hold(_long_enough(file.token(), file.path))
                elif entry.token_env is not None:
                    held.hold(_variable(env, entry.token_env))
            except ValueError as error:
                if need_secrets:
                    raise InvalidIdentity(str(error), location) from None
            if held.digest is not None:
                holder = first_holder.setdefault(held.digest, principal)
                if holder != principal:
                    raise InvalidIdentity(
                        f"{principal.subject} has the same token as {holder.subject}, listed "
                        "earlier; a token stands for one subject, tenant and set of roles",
                        location,
                    )
            self._entries.append(held)
        self.principals = list(dict.fromkeys(each.principal for each in self._entries))
        self._files = [each for each in self._entries if each.file is not None]
        self._swept_at_s = monotonic()
        self._index()

    def holder(self, digest: str, *, maybe_new: bool) -> Principal | None:
        """Whose token has this hash. With `maybe_new`, a miss looks for it in every token file.

        Raises Unauthenticated if rotation has left two principals with that token.
        """
        candidates = self._by_digest.get(digest, [])
        now_s = monotonic()
        if (maybe_new and not candidates) or now_s - self._swept_at_s >= SWEEP_INTERVAL_S:
            self._sweep()
        elif any(each.reread() for each in candidates):
            # A token that has left one file may have moved to another.
            self._sweep()
            self._index()
        holders = {each.principal for each in self._by_digest.get(digest, [])}
        if len(holders) > 1:
            raise Unauthenticated("the token is configured for more than one principal")
        return holders.pop() if holders else None

    def secrets(self) -> frozenset[str]:
        return frozenset(each.token for each in self._entries if each.token is not None)

    def _sweep(self) -> None:
        self._swept_at_s = monotonic()
        changed = [each for each in self._files if each.reread()]
        if changed:
            self._index()

    def _index(self) -> None:
        self._by_digest: dict[str, list[_Entry]] = {}
        for each in self._entries:
            if each.digest is not None:
                self._by_digest.setdefault(each.digest, []).append(each)


def _variable(env: Mapping[str, str], name: str) -> str:
    source = f"the environment variable {name}"
    if name not in env:
        raise ValueError(f"{source} is not set")
    return _long_enough(parse_token(env[name], source), source)


def _long_enough(token: str, source: object) -> str:
    if len(token) < MIN_TOKEN_LENGTH:
        raise ValueError(f"{source} {TOO_SHORT}")
    return token
