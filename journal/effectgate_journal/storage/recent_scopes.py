"""The scopes that recent commits have used, so that reading one again takes no query.

Only a journal with a single writer keeps them, since it alone knows of every change at once. A
scope whose trusted values take much room is not kept.
"""

from collections.abc import Iterable

from msgspec.json import encode

from effectgate_journal.model.scopes import Scope, ScopeKey

_MOST_KEPT = 1024
_MOST_VALUES, _MOST_VALUE_BYTES = 64, 2048


class RecentScopes:
    def __init__(self) -> None:
        self._by_key: dict[ScopeKey, Scope] = {}

    def find(self, key: ScopeKey) -> Scope | None:
        return self._by_key.get(key)

    def note(self, committed: Iterable[Scope]) -> None:
        for scope in committed:
            self._by_key.pop(scope.key, None)
            if _is_small(scope):
                self._by_key[scope.key] = scope
            if len(self._by_key) > _MOST_KEPT:
                del self._by_key[next(iter(self._by_key))]

    def forget(self) -> None:
        self._by_key.clear()


def _is_small(scope: Scope) -> bool:
    return len(scope.trusted) <= _MOST_VALUES and len(encode(scope.trusted)) <= _MOST_VALUE_BYTES
