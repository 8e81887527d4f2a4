"""Is this call new? Three rules, in order: its idempotency key, its effect key, its content.

A call is answered with an earlier operation only if the caller named that operation by a key, or is
still waiting for it. An identical call that could be either a retry or a new request is refused.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from effectgate_journal.errors import Refused
from effectgate_journal.model import dedup_keys
from effectgate_journal.model.encryption import key_id_of
from effectgate_journal.model.operation import Operation, ProbeResult
from effectgate_journal.rules import post_restore
from effectgate_journal.rules.resending import may_land_until_ms, was_sent_after
from effectgate_journal.rules.resource_changes import changed_since
from effectgate_journal.rules.view import JournalView

_MOVED = "but it went to another address, account or path: the tool's target has moved since"
_LONGEST_CHAIN = 20
"""How far back through deliberate repeats an identical call is compared."""
RESOURCE_CHANGED = (
    "A later call may have changed the same resource, so do not assume that the earlier call's "
    "effect still holds"
)
_UNREADABLE = "whose arguments cannot be compared with these, since their data key was lost"


@dataclass(frozen=True, slots=True)
class Recheck:
    """What an earlier operation's probes say now."""

    operation_id: str
    results: tuple[ProbeResult, ...]

    @property
    def failed(self) -> bool:
        return any(each.verdict == "fail" for each in self.results)


@dataclass(frozen=True, slots=True)
class Candidate:
    """A call, with all that it takes to recognise it."""

    draft: Operation
    key: str | None
    repeat_window_ms: int

    alias: Operation
    """The draft with its digests in the other form, keyed or plain, since `redact` may change."""

    goes_elsewhere: Callable[[str], bool]
    """Whether the plan with this document sends to another address or account than the draft's."""

    recheck: Recheck | None = None

    changed_elsewhere: bool = False
    """Its tool's state may change without any gateway, so only probes can show a change."""

    acts_as_user: bool = False
    """Its target sees the user behind it, so another user's identical call is no answer to it."""

    picks_up: str | None = None
    """The same read, which its caller left, and whose target no mutation has reached since."""

    def is_call_of(self, earlier: Operation) -> bool:
        return earlier.call_digest in (self.draft.call_digest, self.alias.call_digest)

    def dedup_keys(self) -> Iterator[str]:
        """Those that the rules will most likely look up."""
        if self.key is not None:
            yield dedup_keys.idempotency_key(self.draft, self.key)
        for each in self.draft, self.alias:
            yield dedup_keys.identical_call(each)
            if each.effect_key is not None:
                yield dedup_keys.identity(each)


@dataclass(frozen=True, slots=True)
class Same:
    operation: Operation
    rule: str


@dataclass(frozen=True, slots=True)
class New:
    predecessor: Operation | None = None
    """The operation that it repeats or compensates."""

    earlier_identical: str | None = None

    outside_effect_key: bool = False
    """Its effect key stands for the undoing of an older operation, and not for this one's."""


class PossibleDuplicate(Refused):
    def __init__(self, earlier: Operation, *, needs_recheck: bool = False) -> None:
        super().__init__(
            "possible_duplicate",
            f"this call was not sent: operation {earlier.id} ({earlier.state}) is the same call. "
            f"Only if it is meant to happen again, propose it with repeat_of {earlier.id}",
            operation_id=earlier.id,
        )
        self.earlier = earlier
        self.needs_recheck = needs_recheck
        """It is a new call after all if the earlier one's probes fail now."""
        self.resource_changed = False

    def note_change(self) -> None:
        self.resource_changed = True
        self.args = (f"{self}. {RESOURCE_CHANGED}",)


def by_key(journal: JournalView, call: Candidate) -> Same | None:
    if call.key is None:
        return None
    earlier = _key_holder(journal, dedup_keys.idempotency_key(call.draft, call.key), call.draft)
    if earlier is None:
        return None
    if not call.is_call_of(earlier):
        raise Refused(
            "idempotency_key_reused",
            f"this key belongs to operation {earlier.id} ({earlier.state}), "
            f"{_difference(journal, call, earlier)}. "
            "Check that operation before doing anything else",
            operation_id=earlier.id,
        )
    if earlier.succeeded and not earlier.hinted_read and _went_elsewhere(journal, call, earlier):
        raise _conflict(earlier, _MOVED)
    return Same(earlier, "idempotency_key")


def _difference(journal: JournalView, call: Candidate, earlier: Operation) -> str:
    if earlier.tool == call.draft.tool and _has_lost_key(journal, earlier):
        return _UNREADABLE
    return "which has another tool or other arguments"


def _has_lost_key(journal: JournalView, earlier: Operation) -> bool:
    encrypted = earlier.encrypted_arguments
    return encrypted is not None and key_id_of(encrypted) != journal.data_key_id()


def by_content(journal: JournalView, call: Candidate) -> Same | New:
    found = _by_content(journal, call)
    if isinstance(found, Same) and found.rule in ("lookalike", "repeat"):
        earlier = found.operation
        if call.acts_as_user and earlier.proposer.delegation != call.draft.proposer.delegation:
            raise PossibleDuplicate(earlier)
        if earlier.known_by_content and post_restore.may_have_been_answered(journal, earlier):
            raise PossibleDuplicate(earlier)
    return found


def _by_content(journal: JournalView, call: Candidate) -> Same | New:
    draft = call.draft
    if draft.hinted_read:
        return New()
    predecessor = journal.operation(draft.predecessor) if draft.predecessor else None
    if predecessor:
        if successor := _successor(journal, predecessor, call):
            if draft.repeat_of and not _may_be_a_retry(journal, successor, call):
                raise PossibleDuplicate(successor)
            return Same(successor, "compensation" if draft.compensates else "repeat")
        if draft.repeat_of and predecessor.ended_with_nothing:
            predecessor = None  # there is no effect to repeat, so it is a call like any other

    if holder := _holder_of_effect_key(journal, call):
        if draft.compensates and predecessor and _is_no_undoing(holder, predecessor, draft.forced):
            return New(predecessor, outside_effect_key=True)
        return _same_effect(journal, call, holder)
    # Under an effect key, this finds only a call that was made before the tool had one.
    return _by_identical_call(journal, call, predecessor)


def repeat_window_end_ms(journal: JournalView, settled: Operation, window_ms: int) -> int:
    return journal.cache.skew.latest((settled.settled_ms or 0) + window_ms, settled.skew)


def _by_identical_call(
    journal: JournalView, call: Candidate, predecessor: Operation | None
) -> Same | New:
    latest_id = _latest_identical(journal, call)
    latest = journal.find(latest_id) if latest_id else None
    is_bare = call.key is None and not call.draft.predecessor
    if latest and is_bare and _is_awaited(journal, latest):
        return Same(latest, "lookalike")

    chain = list(_identical_calls(journal, latest))
    forgotten_id = latest_id if latest_id and latest_id.startswith(dedup_keys.FORGOTTEN) else None
    new = New(predecessor, chain[0].id if chain else forgotten_id)
    if not chain or call.draft.compensates:
        return new
    if predecessor and (chain[0].ending or chain[0].id == predecessor.id):
        return new

    unfinished = next((each for each in chain if not each.ending), None)
    if unfinished and call.key is None and not predecessor:
        return Same(unfinished, "lookalike")
    is_owed = _is_unanswered(journal, chain[0]) and _is_awaited(journal, chain[0])
    if waited_for := unfinished or (chain[0] if is_owed else None):
        raise PossibleDuplicate(waited_for)

    counting = (each for each in chain if _still_counts(journal, each, call))
    earlier = chain[0] if _is_unanswered(journal, chain[0]) else next(counting, None)
    if earlier is None:
        return new
    if not _may_be_overwritten(journal, earlier, call):
        raise PossibleDuplicate(earlier)
    recheck = call.recheck
    if recheck and recheck.operation_id == earlier.id and recheck.failed:
        return new
    raise PossibleDuplicate(earlier, needs_recheck=recheck is None)


def _key_holder(journal: JournalView, digest: str, draft: Operation) -> Operation | None:
    operation_id = journal.key_holder(digest)
    if operation_id is None:
        return None
    if operation := journal.find(operation_id):
        return journal.with_undoing(operation)
    fate = "is no longer in the journal"
    if operation_id.startswith(dedup_keys.FORGOTTEN):
        operation_id = operation_id.removeprefix(dedup_keys.FORGOTTEN)
        fate = "was lost in a restore"
        latest = journal.cache.quarantine
        if operation_id == draft.id and latest and latest.lasts_at(journal.now):
            # Under its own id, it is looked for before it is sent.
            return None
    raise Refused(
        "key_expired",
        f"this call was made before, as operation {operation_id}, which {fate}",
        operation_id=operation_id,
    )


def _successor(journal: JournalView, original: Operation, call: Candidate) -> Operation | None:
    if call.draft.repeat_of and not call.is_call_of(original):
        raise Refused(
            "invalid_arguments",
            f"repeat_of names {original.id}, {_difference(journal, call, original)}",
            operation_id=original.id,
        )
    successor_id = original.compensation if call.draft.compensates else original.repeated_by
    if successor_id is None:
        return None
    successor = journal.find(successor_id)
    if successor is None:
        raise Refused(
            "key_expired",
            f"that was done before, as operation {successor_id}, which is no longer in the journal",
            operation_id=successor_id,
        )
    return None if successor.ended_with_nothing else successor


def _may_be_a_retry(journal: JournalView, repeat: Operation, call: Candidate) -> bool:
    """Asking again for a repeat is a retry only while its caller waits for that repeat."""
    if not repeat.ending or not repeat.known_by_content:
        return True
    return call.key is None and _is_awaited(journal, repeat)  # a new key stands for a new effect


def _is_awaited(journal: JournalView, earlier: Operation) -> bool:
    """A caller who has gone on to change the resource again is waiting no longer."""
    if not (earlier.answer_owed and earlier.ending and earlier.may_have_effect):
        return earlier.answer_owed
    later_id = changed_since(journal, earlier)
    later = journal.find(later_id) if later_id else None
    if later is None or not later.proposed_by(earlier.proposer.subject):
        return True
    return not journal.had_ended(earlier, later)  # else the two were asked for together


def _is_unanswered(journal: JournalView, earlier: Operation) -> bool:
    """Its caller may not know that it took effect, so it counts past the repeat window."""
    return earlier.answer_owed and not _was_compensated(journal, earlier)


def _holder_of_effect_key(journal: JournalView, call: Candidate) -> Operation | None:
    if call.draft.effect_key is None:
        return None
    for tool in (call.draft.tool, *journal.cache.renamed_tools.get(call.draft.tool, ())):
        for form in call.draft, call.alias:
            named = form if tool == form.tool else replace(form, tool=tool)
            earlier = _key_holder(journal, dedup_keys.identity(named), call.draft)
            if earlier and not (earlier.ended_with_nothing or earlier.compensated_by):
                return earlier
    return None


def _is_no_undoing(holder: Operation, original: Operation, forced: bool) -> bool:
    """Whether the holder's effect cannot be the undoing of the original.

    Where their order is uncertain, it takes an operator to say so, by forcing the compensation.
    """
    if holder.compensates not in (None, original.id) or holder.number <= original.number:
        return True
    if forced and holder.ending:
        return not was_sent_after(holder, original)
    return was_sent_after(original, holder)


def _same_effect(journal: JournalView, call: Candidate, holder: Operation) -> Same:
    if holder.tool != call.draft.tool:
        conflict = f"under the tool's former name, {holder.tool}"
    elif not call.is_call_of(holder):
        conflict = _UNREADABLE if _has_lost_key(journal, holder) else "with other arguments"
    elif holder.undone:
        conflict = f"and {holder.undone_by} may have undone it, but that is not verified"
    elif _went_elsewhere(journal, call, holder):
        conflict = _MOVED
    else:
        return Same(holder, "effect_key")
    raise _conflict(holder, conflict)


def _conflict(holder: Operation, conflict: str) -> Refused:
    return Refused(
        "effect_conflict",
        f"operation {holder.id} ({holder.state}) already has this effect key, {conflict}. "
        "This call was not sent",
        operation_id=holder.id,
    )


def _went_elsewhere(journal: JournalView, call: Candidate, earlier: Operation) -> bool:
    if earlier.revision == call.draft.revision:
        return False
    document = journal.plan_document(earlier.revision)
    return document is None or call.goes_elsewhere(document)


def _latest_identical(journal: JournalView, call: Candidate) -> str | None:
    digests = map(dedup_keys.identical_call, (call.draft, call.alias))
    ids = [each for each in map(journal.key_holder, digests) if each]
    if len(ids) < 2:
        return ids[0] if ids else None
    return max(ids, key=lambda each: found.number if (found := journal.find(each)) else 0)


def _identical_calls(journal: JournalView, operation: Operation | None) -> Iterator[Operation]:
    """Those that had, or may yet have, an effect, from the latest back."""
    for _ in range(_LONGEST_CHAIN):
        if operation is None:
            return
        if not operation.ended_with_nothing:
            yield operation
            if operation.predecessor is None:
                return  # only a repeat or a compensation is let in past one that still counts
        earlier_id = operation.earlier_identical
        operation = journal.find(earlier_id) if earlier_id else None


def _still_counts(journal: JournalView, earlier: Operation, call: Candidate) -> bool:
    """It settled inside the repeat window, and has not been compensated."""
    window_ms = call.repeat_window_ms
    if window_ms == 0 or journal.now_ms >= repeat_window_end_ms(journal, earlier, window_ms):
        return False
    return not _was_compensated(journal, earlier)


def _was_compensated(journal: JournalView, earlier: Operation) -> bool:
    undoing = journal.find(earlier.undone_by) if earlier.undone_by else None
    return bool(earlier.compensated_by or (undoing and undoing.succeeded))


def _may_be_overwritten(journal: JournalView, earlier: Operation, call: Candidate) -> bool:
    if not earlier.probe_names or journal.now_ms < may_land_until_ms(earlier, journal.cache.skew):
        return False
    return call.changed_elsewhere or changed_since(journal, earlier) is not None
