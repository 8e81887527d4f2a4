"""Defines an authenticated caller, and the errors of authentication."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

from effectgate.errors import EffectgateError

Role = Literal["agent", "approver", "operator", "auditor"]

EVERY_TENANT = "*"
MAX_NAME_LENGTH = 255


@dataclass(frozen=True, slots=True)
class Principal:
    """A caller. `issuer`, `claims` and `expires_ms` are set only for an OIDC token."""

    subject: str
    tenant: str
    roles: frozenset[str]
    issuer: str | None = None
    claims: Mapping[str, Any] = field(default_factory=dict, hash=False)
    expires_ms: int | None = None
    delegation: str | None = field(default=None, compare=False)
    """Equal for OIDC tokens that differ only as a renewed one does. It is no secret."""
    task_id: str | None = None
    """Set only by a task token. That task is then the caller's scope."""

    @property
    def caller_name(self) -> str:
        return caller_name(self.tenant, self.subject, self.task_id)

    @property
    def may_lapse(self) -> bool:
        """Whether its token can stop being valid while the configuration stays the same."""
        return bool(self.expires_ms or self.task_id)


class Unauthenticated(EffectgateError):
    """The token was refused. The message quotes none of it and is safe to show the caller."""


class InvalidIdentity(EffectgateError):
    """The configured identities cannot be used. `location` is the path of the setting at fault."""

    def __init__(self, message: str, location: tuple[str | int, ...]) -> None:
        super().__init__(message)
        self.location = location


@lru_cache(maxsize=1024)
def caller_name(tenant: str, subject: str, task_id: str | None) -> str:
    """The name by which adapters tell callers apart. No two callers share one.

    Each task for which a subject has a token is another caller, since it has another scope.
    """
    return json.dumps([tenant, subject, task_id] if task_id else [tenant, subject])


def is_name(text: str) -> bool:
    """Whether a subject or tenant reads the same in a log, a terminal and a database."""
    return 0 < len(text) <= MAX_NAME_LENGTH and text.isprintable() and text == text.strip()
