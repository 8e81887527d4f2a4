"""Builds `input.earlier`: for each `after` of a call's grants, an earlier call that meets it.

Nothing here reads the journal. A running gateway finds the calls through `runtime.earlier_calls`.
The workbench finds them in a list of operations, or in a `History` of past events.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256

import rfc8785
from msgspec.json import encode

from effectgate.payloads.manifests import arguments_of
from effectgate_journal.errors import Undecryptable
from effectgate_journal.model import events
from effectgate_journal.model.encryption import DataKey
from effectgate_journal.model.operation import NO_SKEW, Json, Moment, Operation, Skew
from effectgate_journal.model.states import NOTHING_APPLIED
from effectgate_journal.rules.earlier_calls import age_ms, counts
from effectgate_policies import Grant
from effectgate_policies.engines.grant_index import GrantIndex, after_facts
from effectgate_policies.policy_input import AfterFacts, EarlierFacts


@dataclass(frozen=True, slots=True)
class VerifiedCall:
    id: str
    tenant: str
    tool: str
    arguments: dict[str, Json]
    """Only those that some `after` asks about."""
    verified_ms: int
    skew: Skew

    def facts(self, now: Moment) -> EarlierFacts:
        age = age_ms(self.verified_ms, self.skew, now)
        return {"id": self.id, "tool": self.tool, "age_ms": age, "arguments": self.arguments}


class Precondition:
    """One distinct `after`."""

    def __init__(self, facts: AfterFacts) -> None:
        self._facts = facts
        self.tool, self.within_ms = facts["tool"], facts["within_ms"]
        self.has_constraints = bool(facts["arguments"])
        self.keys = {each["path"][0] for each in (*facts["same"], *facts["arguments"])}
        self.name = sha256(encode(facts)).hexdigest()[:32]
        """Names its index. Any change to it begins another."""

    def identity(self, tenant: str, arguments: Json) -> bytes | None:
        """What two calls must have in common. None if a value for `same` is absent or null."""
        values = [_at(arguments, each["path"]) for each in self._facts["same"]]
        return None if None in values else rfc8785.dumps([self.name, tenant, values])

    def accepted(self, calls: Iterable[VerifiedCall]) -> list[tuple[bytes, VerifiedCall]]:
        """The calls that can meet it, each with its identity. Raises `PolicyUnavailable`."""
        own = (each for each in calls if each.tool == self.tool)
        found = [(same, e) for e in own if (same := self.identity(e.tenant, e.arguments))]
        if not (found and self.has_constraints):
            return found
        from effectgate_policies.loading import meeting  # it loads a WebAssembly runtime

        positions = meeting(self._facts["arguments"], [call.arguments for _, call in found])
        return [found[at] for at in positions]


def _at(value: Json, path: Sequence[str]) -> Json:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


class Preconditions:
    """The `after`s of a list of grants."""

    def __init__(self, grants: Sequence[Grant]) -> None:
        self._grants = [each for each in grants if each.after]
        self._of_grant = [Precondition(after_facts(e.after)) for e in self._grants if e.after]
        self.all = list({each.name: each for each in self._of_grant}.values())
        self._keys: dict[str, set[str]] = defaultdict(set)
        for each in self.all:
            self._keys[each.tool] |= each.keys

    @cached_property
    def _index(self) -> GrantIndex:
        return GrantIndex(self._grants)

    def of(self, op: Operation) -> list[Precondition]:
        """Those of the grants that name this call's tenant, proposer and tool."""
        if not self.all:
            return []
        positions = self._index.positions(op.tenant, op.proposer.subject, op.tool)
        return list({self._of_grant[at].name: self._of_grant[at] for at in positions}.values())

    def call_of(
        self, op: Operation, key: DataKey | None, verified: Moment | None = None
    ) -> VerifiedCall | None:
        """None if no `after` names its tool, or if its arguments cannot be decrypted."""
        if op.tool not in self._keys:
            return None
        try:
            given = arguments_of(op, key)
        except Undecryptable:
            return None
        named = given.items() if isinstance(given, dict) else ()
        asked = {name: value for name, value in named if name in self._keys[op.tool]}
        verified = verified or Moment(op.settled_ms or 0, op.skew)
        return VerifiedCall(op.id, op.tenant, op.tool, asked, *verified)


def earlier_facts(calls: Iterable[VerifiedCall], now: Moment) -> list[EarlierFacts]:
    return list({each.id: each.facts(now) for each in calls}.values())


def earlier_among(
    grants: Sequence[Grant],
    op: Operation,
    operations: Sequence[Operation],
    now: Moment,
    key: DataKey | None = None,
) -> list[EarlierFacts] | None:
    """`input.earlier` for a call, given the other operations as they are at that moment.

    None if none of the call's grants has an `after`.
    """
    preconditions, by_id = Preconditions(grants), {each.id: each for each in operations}
    if not (asked := preconditions.of(op)):
        return None
    found: list[VerifiedCall] = []
    for each in asked:
        counting = (
            e for e in operations if counts(e, each.within_ms, now, by_id.get, op.compensates)
        )
        calls = filter(None, (preconditions.call_of(e, key) for e in counting))
        wanted = each.identity(op.tenant, arguments_of(op, key))
        found += [call for same, call in each.accepted(calls) if same == wanted][-1:]
    return earlier_facts(found, now)


class History:
    """Follows a journal's events in order, to tell what `input.earlier` was at each of them.

    The grants need not be those that were in force. It keeps only the calls that are recent enough.
    """

    def __init__(self, grants: Sequence[Grant], key: DataKey | None) -> None:
        self._preconditions, self._key = Preconditions(grants), key
        self._longest_ms = max((each.within_ms for each in self._preconditions.all), default=0)
        self._now = Moment(0, NO_SKEW)
        self._calls: dict[str, tuple[VerifiedCall, list[bytes]]] = {}
        self._by_identity: dict[bytes, dict[str, VerifiedCall]] = {}
        self._compensations: dict[str, set[str]] = {}
        """Of each call, those that have not ended without effect."""

    def see(self, stored: events.StoredEvent, op: Operation | None) -> None:
        """Takes each pair from `reads.all_events`. Raises `PolicyUnavailable`."""
        event = stored.event
        skew = event.skew if isinstance(event, events.ClockJumped) else self._now.skew
        self._now = Moment(stored.at_ms, skew)
        if op is None or not self._preconditions.all:
            return
        if op.compensates in self._compensations and stored.state in NOTHING_APPLIED:
            self._compensations[op.compensates].discard(op.id)
            if not self._compensations[op.compensates]:
                del self._compensations[op.compensates]
        match event:
            case events.Verified():
                self._add(op)
            case events.Succeeded(relation="compensation"):
                self._compensations.setdefault(op.id, set()).add(event.successor)
            case events.Reopened():
                self._remove(op.id)
            case events.Compensated():
                self._remove(op.id)
                self._compensations.pop(op.id, None)

    def earlier(self, op: Operation) -> list[EarlierFacts] | None:
        """As of the last event seen. None if none of the call's grants has an `after`."""
        if not (asked := self._preconditions.of(op)):
            return None
        found: list[VerifiedCall] = []
        for each in asked:
            identity = each.identity(op.tenant, arguments_of(op, self._key))
            latest_first = reversed(self._by_identity.get(identity or b"", {}).values())
            standing = (
                e for e in latest_first if e.id not in self._compensations or e.id == op.compensates
            )
            call = next(standing, None)
            if call and self._age_ms(call) <= each.within_ms:
                found.append(call)
        return earlier_facts(found, self._now)

    def _age_ms(self, call: VerifiedCall) -> int:
        return age_ms(call.verified_ms, call.skew, self._now)

    def _add(self, op: Operation) -> None:
        if (call := self._preconditions.call_of(op, self._key, self._now)) is None:
            return
        identities = [same for each in self._preconditions.all for same, _ in each.accepted([call])]
        self._calls[call.id] = call, identities
        for each in identities:
            self._by_identity.setdefault(each, {})[call.id] = call
        while self._age_ms(oldest := next(iter(self._calls.values()))[0]) > self._longest_ms:
            self._remove(oldest.id)

    def _remove(self, operation_id: str) -> None:
        for each in self._calls.pop(operation_id, (None, []))[1]:
            del self._by_identity[each][operation_id]
            if not self._by_identity[each]:
                del self._by_identity[each]
