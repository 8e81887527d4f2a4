"""How much work this process has taken on, and the bounds at which it sheds more."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from effectgate.identity import Principal
from effectgate.runtime.byte_budget import BODIES_BYTES, FORMS_BYTES, UNSETTLED_BYTES, ByteBudget
from effectgate.runtime.refusal_quota import RefusalQuota
from effectgate_journal.errors import Refused
from effectgate_journal.parties import Places

BULK_AT_ONCE = 16
_MOST_ADMITTING = 1000
"""Proposals being judged at once. More could not be committed before their callers gave up."""
_ONE_CALLERS_SHARE = 0.8
_SHED_AT_ONCE = 32
_LARGE_AT_ONCE = 2


class Load:
    def __init__(self) -> None:
        self.refusals = RefusalQuota()
        self.bodies = ByteBudget(BODIES_BYTES)
        self.parsed = ByteBudget(BODIES_BYTES)
        """Parsed bodies. With one budget, bodies that were read could all wait to be parsed."""
        self.forms = ByteBudget(FORMS_BYTES)
        """Bodies that are read before their sender is known."""
        self.unsettled = ByteBudget(UNSETTLED_BYTES)
        """The arguments of the operations that this replica drives."""
        self.dispatching_large = asyncio.Semaphore(_LARGE_AT_ONCE)
        """A decision copies the arguments several times, and one event can wake all that wait."""
        self.shedding = asyncio.Semaphore(_SHED_AT_ONCE)
        self.bulk_places = Places(BULK_AT_ONCE)
        """One caller's bulk requests share these, however many it sends."""
        self.sessions: dict[str, Principal] = {}
        """Whose the latest console sessions were. It sets their place in queues, and no more."""
        self.judging: set[str] = set()
        """The tasks whose probes are running for a claim."""
        self.callers_waiting = 0
        self.admitting = 0
        self._admitting_by: Counter[tuple[str, str]] = Counter()

    @contextmanager
    def admission(self, caller: Principal) -> Iterator[None]:
        """Costly checks can keep a caller's places for minutes, so no caller may have them all."""
        party = caller.tenant, caller.subject
        has_its_share = self._admitting_by[party] >= _MOST_ADMITTING * _ONE_CALLERS_SHARE
        if has_its_share or self.admitting >= _MOST_ADMITTING:
            raise Refused("queue_full", "this gateway is overloaded", retry_after_ms=1000)
        self.admitting += 1
        self._admitting_by[party] += 1
        try:
            yield
        finally:
            self.admitting -= 1
            self._admitting_by -= Counter([party])
