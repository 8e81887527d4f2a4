"""Finding the earlier calls that a call's grants ask for, and keeping their indexes up to date.

A call that the index already has costs one read. Before the answer can be "there is none", the
index takes in every event up to that moment, so a call that was just verified on any replica is
found. A chore does the same now and then, which keeps that backlog short.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from weakref import WeakValueDictionary

from effectgate.config import Config
from effectgate.payloads.earlier_facts import (
    Precondition,
    Preconditions,
    VerifiedCall,
    earlier_facts,
)
from effectgate.payloads.manifests import arguments_of
from effectgate.runtime.offload import offload
from effectgate.runtime.pacing import LARGE_BYTES
from effectgate_journal.commands.earlier_calls import ExtendIndex
from effectgate_journal.errors import JournalUnavailable
from effectgate_journal.journal import Journal
from effectgate_journal.model.operation import Operation
from effectgate_journal.model.states import State
from effectgate_journal.reads import Backlog, IndexEntry
from effectgate_journal.rules.earlier_calls import Reliance
from effectgate_policies import PolicyUnavailable
from effectgate_policies.policy_input import EarlierFacts

_PAGES_FOR_A_CALLER = 25
_PAGES_FOR_THE_CHORE = 10_000
_IDLE_EVENTS = 1000
"""A backlog this short that holds no call is read again each time, which is less than a commit."""
_COMMIT_TIMEOUT_S = 2.0
_BEHIND = "the gateway is still indexing the earlier calls that a grant's `after` asks about"


@dataclass(frozen=True, slots=True)
class Earlier:
    facts: list[EarlierFacts] | None = None
    """None if none of the call's grants has an `after`."""
    reliances: tuple[Reliance, ...] = ()


NOTHING_ASKED = Earlier()


@dataclass(eq=False)
class _Turns:
    """Shared by those who extend one index at the same time, so that each page is done once."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    pages_begun: int = 0
    last_complete: int = 0
    """The latest of those pages that reached the end of the journal."""


class EarlierCalls:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._known: tuple[Config, Preconditions, Preconditions] | None = None
        self._turns: WeakValueDictionary[str, _Turns] = WeakValueDictionary()

    async def of(self, config: Config, op: Operation, *, for_shadow: bool = False) -> Earlier:
        """For an operation or a draft. Raises `JournalUnavailable`, `Undecryptable`."""
        preconditions = self._preconditions(config, for_shadow)
        if not (asked := preconditions.of(op)):
            return NOTHING_ASKED
        key, undoes = self._journal.data_key, op.compensates
        arguments, calls, reliances = arguments_of(op, key), [], []
        for each in asked:
            identity = each.identity(op.tenant, arguments)
            found = await self._find(preconditions, each, identity, undoes) if identity else None
            if found and (call := preconditions.call_of(found, key)):
                calls.append(call)
                reliances.append(Reliance(call.id, each.within_ms, undoes))
        return Earlier(earlier_facts(calls, self._journal.now()), tuple(reliances))

    async def keep_up(self, config: Config) -> None:
        for for_shadow in False, True:
            preconditions = self._preconditions(config, for_shadow)
            for each in preconditions.all:
                await self._catch_up(preconditions, each, _PAGES_FOR_THE_CHORE)

    def _preconditions(self, config: Config, for_shadow: bool) -> Preconditions:
        if self._known is None or self._known[0] is not config:
            tried = config.shadow_grants if config.shadow else ()
            self._known = config, Preconditions(config.grants), Preconditions(tried)
        return self._known[2] if for_shadow else self._known[1]

    async def _find(
        self,
        preconditions: Preconditions,
        wanted: Precondition,
        identity: bytes,
        undoes: str | None,
    ) -> Operation | None:
        journal = self._journal
        digests = self._digest(identity, keyed=False), self._digest(identity, keyed=True)
        look = partial(journal.read.verified_call, digests, wanted.within_ms, undoes)
        if found := await look(journal.now()):
            return found
        is_complete = await self._catch_up(preconditions, wanted, _PAGES_FOR_A_CALLER)
        found = await look(journal.now())
        if not (found or is_complete):
            raise JournalUnavailable(_BEHIND)
        return found

    def _digest(self, identity: bytes, *, keyed: bool) -> str:
        """A plain digest would confirm a guess at a redacted value.

        Other calls get a plain one, since replicas need not share a key until a tool redacts.
        """
        return self._journal.data_key.digest(identity) if keyed else sha256(identity).hexdigest()

    async def _catch_up(
        self, preconditions: Preconditions, wanted: Precondition, most_pages: int
    ) -> bool:
        """Whether the index has taken in every event that was committed before this began."""
        turns = self._turns.setdefault(wanted.name, _Turns())
        begun_before, goal_seq = turns.pages_begun, None
        for _ in range(most_pages):
            async with turns.lock:
                if turns.last_complete > begun_before:
                    return True
                turns.pages_begun += 1
                backlog, is_taken = await self._take_page(preconditions, wanted)
                if is_taken and backlog.through_seq == backlog.last_seq:
                    turns.last_complete = turns.pages_begun
                goal_seq = backlog.last_seq if goal_seq is None else goal_seq
                if (backlog.through_seq if is_taken else backlog.after_seq) >= goal_seq:
                    return True
        return False

    async def _take_page(
        self, preconditions: Preconditions, wanted: Precondition
    ) -> tuple[Backlog, bool]:
        """The next page, and whether the index now reaches to the end of it."""
        journal = self._journal
        since_ms = journal.now_ms() - wanted.within_ms
        backlog = await journal.read.verified_backlog(wanted.name, wanted.tool, since_ms)
        is_all = backlog.through_seq == backlog.last_seq
        if is_all and not backlog.changed and backlog.last_seq - backlog.after_seq < _IDLE_EVENTS:
            return backlog, True
        size_bytes = sum(len(each.encrypted_arguments or each.manifest) for each in backlog.changed)
        size_bytes += LARGE_BYTES * wanted.has_constraints  # the policy engine may have to load
        work = partial(self._entries, preconditions, wanted, backlog.changed)
        try:
            entries = await offload(("after", wanted.name), work, size_bytes)
        except PolicyUnavailable as error:
            raise JournalUnavailable(f"{_BEHIND}: {error}") from None
        command = ExtendIndex(wanted.name, backlog, entries)
        try:
            return backlog, await journal.submit(command, timeout_s=_COMMIT_TIMEOUT_S)
        except JournalUnavailable as error:  # the caller's own call was surely not committed
            raise JournalUnavailable(str(error)) from None

    def _entries(
        self, preconditions: Preconditions, wanted: Precondition, changed: Sequence[Operation]
    ) -> tuple[IndexEntry, ...]:
        """A call whose compensation is not verified keeps its entry, since that may yet fail."""
        key = self._journal.data_key
        verified = (each for each in changed if each.state is State.OUTCOME_VERIFIED)
        standing = {each.id: each for each in verified if not each.compensated_by}
        calls = filter(None, (preconditions.call_of(each, key) for each in standing.values()))

        def entry(identity: bytes, call: VerifiedCall) -> IndexEntry:
            op = standing[call.id]
            digest = self._digest(identity, keyed=op.encrypted_arguments is not None)
            return IndexEntry(op.number, digest, call.verified_ms + wanted.within_ms)

        return tuple(entry(*each) for each in wanted.accepted(calls))
