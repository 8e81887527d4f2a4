"""A halt: an operator's standing order that some mutations are not to be sent."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from math import inf
from typing import TypeAlias

from effectgate_journal.model.operation import NO_SKEW, Actor, Operation, Reason, Skew, Value

Renamed: TypeAlias = Mapping[str, Sequence[str]]
"""The other names that each renamed tool has had."""
_NONE: Renamed = {}

GATEWAY = "effectgate"
"""Stands for the operator where the gateway sets or lifts a halt by itself."""


class Halt(Value, frozen=True):
    """Each of tenant, service, tool and subject that is set narrows what it covers."""

    id: str
    reason: str
    by: str
    tenant: str | None = None
    service: str | None = None
    tool: str | None = None
    subject: str | None = None
    at_ms: int = 0
    by_fleet: bool | None = None
    """An operator of every tenant set it, and so only one lifts it. Format 1 does not say."""
    expires_ms: int | None = None
    skew: Skew = NO_SKEW

    @property
    def is_automatic(self) -> bool:
        """`halt_after` set it. An operator may have the gateway's name, and halt far less."""
        limits = (self.tenant, self.tool, self.subject, self.expires_ms)
        return self.by == GATEWAY and self.service is not None and limits == (None,) * 4

    def ends_ms(self, skew: Skew) -> int | None:
        """When it lifts itself, if it does. A clock that jumps forward does not shorten it."""
        return None if self.expires_ms is None else skew.latest(self.expires_ms, self.skew)

    def stops(self, operation: Operation, renamed: Renamed = _NONE) -> bool:
        """Whether the operation may send nothing. A read must be named, by subject or tool."""
        if operation.kind == "read" and self.subject is None and self.tool is None:
            return False
        return self._covers(operation, operation.proposer.subject, renamed)

    def revokes(self, actor: Actor, operation: Operation, renamed: Renamed = _NONE) -> bool:
        """Whether this forbids the actor to do anything to the operation."""
        return self.subject is not None and self._covers(operation, actor.subject, renamed)

    def silences(self, subject: str, tenant: str) -> bool:
        """Whether this forbids a subject to do anything at all in a tenant."""
        whole = self.service is None and self.tool is None
        return whole and self.subject == subject and self.tenant in (None, tenant)

    def _covers(self, operation: Operation, subject: str, renamed: Renamed) -> bool:
        return (
            self.tenant in (None, operation.tenant)
            and self.service in (None, operation.service)
            and self.tool in (None, operation.tool, *renamed.get(operation.tool, ()))
            and self.subject in (None, subject)
        )

    @property
    def as_reason(self) -> Reason:
        """What a tenant is told. A global halt's reason is left out, as it may concern others."""
        why = "" if self.tenant is None else f": {self.reason}"
        until = ""
        if self.expires_ms is not None:
            until = f" until {datetime.fromtimestamp(self.expires_ms // 1000, UTC):%FT%TZ}"
        return Reason("halted", f"halt {self.id} by {self.by} is in force{until}{why}")


def longest_lasting(halts: Iterable[Halt], skew: Skew) -> Halt | None:
    """The one to tell a caller of, since an earlier expiry would not let its call through."""
    return max(halts, key=lambda halt: halt.ends_ms(skew) or inf, default=None)
