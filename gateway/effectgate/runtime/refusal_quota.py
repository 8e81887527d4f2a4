"""How much of the journal one caller's refused requests may take.

A refusal costs its sender nothing, so an agent stuck in a loop could fill the disk that every halt
and outcome is written to. Past its quota, a request is refused all the same, and only counted.
"""

from dataclasses import dataclass

from effectgate.identity import Principal

BURST = 2000
"""Refusals that one caller may have journaled at once. One more is earned each second."""
FLOOD = 200
"""A caller that has used this many is flooding."""

_EARNING_MS = 1000
_BYTES_PER_REFUSAL = 1024
_MOST_CALLERS = 10_000


@dataclass(slots=True)
class _Account:
    repaid_ms: int = 0
    skipped: int = 0


class RefusalQuota:
    def __init__(self) -> None:
        self._accounts: dict[tuple[str, str], _Account] = {}

    def has_quota(self, caller: Principal, now_ms: int) -> bool:
        account = self._accounts.get((caller.tenant, caller.subject))
        return account is None or account.repaid_ms - now_ms < BURST * _EARNING_MS

    def is_flooding(self, caller: Principal, now_ms: int) -> bool:
        account = self._accounts.get((caller.tenant, caller.subject))
        return account is not None and account.repaid_ms - now_ms > FLOOD * _EARNING_MS

    def is_clear(self, caller: Principal, now_ms: int) -> bool:
        """The caller has quota left, and no skipped refusals wait to be reported."""
        account = self._accounts.get((caller.tenant, caller.subject))
        return account is None or (not account.skipped and self.has_quota(caller, now_ms))

    def charge(self, caller: Principal, now_ms: int, size_bytes: int = 0) -> None:
        account = self._account(caller)
        cost_ms = (1 + size_bytes // _BYTES_PER_REFUSAL) * _EARNING_MS
        account.repaid_ms = max(account.repaid_ms, now_ms) + cost_ms

    def skip(self, caller: Principal) -> None:
        self._account(caller).skipped += 1

    def take_skipped(self, caller: Principal) -> int:
        account = self._account(caller)
        skipped, account.skipped = account.skipped, 0
        return skipped

    def _account(self, caller: Principal) -> _Account:
        """Whoever was refused longest ago is forgotten first."""
        key = caller.tenant, caller.subject
        account = self._accounts[key] = self._accounts.pop(key, _Account())
        if len(self._accounts) > _MOST_CALLERS:
            del self._accounts[next(iter(self._accounts))]
        return account
