"""Defines whose a session is, and what is kept for them when it is lost and opened again."""

from collections import Counter
from dataclasses import dataclass, field

from effectgate_adapters.credentials import User
from effectgate_adapters.kinds.mcp.roots import KnownRoots

_MOST_CALLERS = 256


@dataclass(eq=False, slots=True)
class Owner:
    user: User | None = None
    """Whom the session acts for, with their latest token."""
    caller: str | None = None
    """Set if the session is this caller's alone."""
    subscriptions: Counter[str] = field(default_factory=Counter)
    roots: KnownRoots = field(default_factory=KnownRoots)
    has_connected: bool = False
    _callers: dict[str, None] = field(default_factory=dict)

    def note_caller(self, caller: str) -> None:
        self._callers.pop(caller, None)
        self._callers[caller] = None
        if len(self._callers) > _MOST_CALLERS:
            del self._callers[next(iter(self._callers))]

    def unsubscribe(self, uri: str) -> None:
        self.subscriptions -= Counter([uri])

    @property
    def audience(self) -> list[str | None]:
        """Who may hear of a change to a list or a resource. None stands for every caller."""
        if self.caller is not None:
            return [self.caller]
        return [*self._callers] if self.user else [None]
