"""The scopes that recent commits have used, so that reading one again takes no query.

Only a journal with a single writer keeps them, since it alone knows of every change at once. A
scope that trusts values may be large, and is not kept.
"""

from collections.abc import Iterable

from effectgate_journal.model.scopes import Scope, ScopeKey

_MOST_KEPT = 1024


class RecentScopes:
    def __init__(self) -> None:
        self._by_key: dict[ScopeKey, Scope] = {}

    def find(self, key: ScopeKey) -> Scope | None:
        return self._by_key.get(key)

    def note(self, committed: Iterable[Scope]) -> None:
        for scope in committed:
            self._by_key.pop(scope.key, None)
            if not scope.trusted:
                self._by_key[scope.key] = scope
            if len(self._by_key) > _MOST_KEPT:
                del self._by_key[next(iter(self._by_key))]

    def forget(self) -> None:
        self._by_key.clear()
