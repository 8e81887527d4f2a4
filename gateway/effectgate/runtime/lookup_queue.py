"""Spacing out a tool's failing lookups, so that an outage costs the same with any backlog.

An operation's first lookup and the one at its deadline do not wait here. Once a lookup that had
failed gets an answer, the target is back, and the tool's other operations go on at their own pace.
"""

import asyncio
from collections import defaultdict

from effectgate.runtime.watches import Watch

_SPACING_S = 0.25


class LookupQueue:
    def __init__(self) -> None:
        self._turns: defaultdict[str, dict[Watch, float]] = defaultdict(dict)
        self._last_turn_s: dict[str, float] = {}

    def wait_s(self, tool: str, watch: Watch) -> float:
        """How long it is until this operation's turn. Asking joins the queue."""
        now_s, turns = asyncio.get_running_loop().time(), self._turns[tool]
        if watch not in turns:
            turn_s = max(now_s, self._last_turn_s[tool] + _SPACING_S) if turns else now_s
            turns[watch] = self._last_turn_s[tool] = turn_s
        return turns[watch] - now_s

    def leave(self, tool: str, watch: Watch, *, is_back: bool = False) -> None:
        turns = self._turns[tool]
        if turns.pop(watch, None) is not None and is_back:
            for each in self._turns.pop(tool):
                each.wake()
