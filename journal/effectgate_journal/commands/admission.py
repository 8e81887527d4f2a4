"""Admitting a proposal: duplicates, halts and limits are judged in one transaction with it."""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from effectgate_journal.commands import answers, fleet
from effectgate_journal.commands.command import Command, Lease
from effectgate_journal.commands.dispatch import Intent, approval_wait, least_approvals, proceed
from effectgate_journal.errors import Refused
from effectgate_journal.model import dedup_keys, events
from effectgate_journal.model.holds import as_active, locks_of
from effectgate_journal.model.operation import Ending, Operation, Reason
from effectgate_journal.model.states import State
from effectgate_journal.rules import (
    duplicates,
    follow_ups,
    objections,
    post_restore,
    resource_changes,
    task_budgets,
)
from effectgate_journal.storage.transaction import Transaction

# Approvals and halts can keep operations waiting outside the queue. They are bounded too.
MOST_WAITING = 10_000


@dataclass(frozen=True, slots=True)
class Admission:
    operation: Operation
    replayed: bool = False


@dataclass(frozen=True, slots=True)
class Admit(Command[Admission]):
    """Enter an allowed proposal and, if nothing stands in its way, commit its first attempt."""

    call: duplicates.Candidate
    notes: tuple[events.Note, ...]
    lease: Lease
    intent: Intent | None
    """None leaves the first attempt to a decision of its own."""
    refusal_id: str | None
    """None leaves a refusal out of the journal."""
    reason: str | None = None
    """Why a compensation was asked for."""
    fits_in_memory: bool = True
    """False if the gateway can hold no more large arguments. A replay needs no memory."""

    @property
    def draft(self) -> Operation:
        return self.call.draft

    def dedup_keys(self) -> Iterable[str]:
        if self.draft.kind == "mutation":
            yield from self.call.dedup_keys()
            yield from dedup_keys.objections(self.draft)
            if self.draft.undoable:
                yield from resource_changes.last_change_keys(self.draft)

    def run(self, tx: Transaction) -> Admission:
        try:
            return self._admit(tx)
        except Refused as refusal:
            if isinstance(refusal, duplicates.PossibleDuplicate):
                if refusal.needs_recheck:
                    raise
                if resource_changes.changed_since(tx, refusal.earlier):
                    refusal.note_change()
                answers.give_answer(tx, refusal.earlier)  # the refusal carries it
            task_budgets.note_refusal(tx, self.draft, refusal)
            if self.refusal_id:
                _journal_refusal(tx, self.draft, self.refusal_id, refusal)
            raise

    def _admit(self, tx: Transaction) -> Admission:
        draft = self.draft
        if halt := tx.revocation(draft.proposer, draft):
            raise Refused("halted", halt.as_reason.message)
        found: duplicates.Same | duplicates.New = duplicates.New()
        if draft.kind == "mutation":
            found = duplicates.by_key(tx, self.call) or duplicates.by_content(tx, self.call)
        if isinstance(found, duplicates.Same):
            return Admission(self._replay(tx, found), replayed=True)
        if halt := tx.halt_on(draft):
            raise Refused("halted", halt.as_reason.message)
        if draft.kind == "mutation" and (imposed := tx.quarantine()):
            raise Refused("quarantined", imposed.as_reason.message)
        fleet.require_lease(tx, self.lease)
        draft = self._linked(tx, found)
        if draft.task_id:
            task_budgets.check_admission(tx, draft, draft.task_id)
        if draft.kind == "mutation":
            _check_former_spelling(tx, self.call.alias)
            _check_windows(tx, draft)
        if _too_many_wait(tx, draft, may_go=self.intent is not None and not draft.wait):
            raise Refused(
                "queue_full",
                f"too many operations are already waiting for service {draft.service}",
                retry_after_ms=1000,
            )
        if not self.fits_in_memory:
            message = "too many operations with large arguments are not settled yet"
            raise Refused("queue_full", message, retry_after_ms=1000)
        operation = tx.begin(draft)
        tx.note(operation, self.notes)
        post_restore.inherit_twin(tx, operation, self.call.alias)
        if operation.kind == "mutation" and not operation.hinted_read:
            tx.set_key(dedup_keys.identity(operation), operation.id)
        if operation.key_digest:
            tx.set_key(operation.key_digest, operation.id)
        if (recheck := self.call.recheck) and (earlier := tx.find(recheck.operation_id)):
            tx.record(earlier, events.Rechecked(draft.proposer.subject, recheck.results))
        if found.predecessor:
            relation: events.Relation = "compensation" if draft.compensates else "repeat"
            succeeded = events.Succeeded(operation.id, relation, self.reason, draft.forced)
            tx.record(tx.operation(found.predecessor.id), succeeded)
        if self.intent and operation.wait is None:
            operation = proceed(tx, operation, self.lease, self.intent)
        return Admission(operation)

    def _replay(self, tx: Transaction, same: duplicates.Same) -> Operation:
        operation, caller = same.operation, self.draft.proposer
        notes = self.notes
        if operation.manifest_digest != self.draft.manifest_digest:
            notes = tuple(_with_manifest(each, self.draft) for each in notes)
        tx.note(operation, (*notes, events.Replayed(caller.subject, same.rule)))
        if self.call.key is not None and same.rule != "idempotency_key":
            tx.set_key(dedup_keys.idempotency_key(self.draft, self.call.key), operation.id)
        if self.draft.compensates and same.rule == "effect_key":
            follow_ups.adopt_undoing(tx, tx.operation(self.draft.compensates), operation)
        if not operation.proposed_by(caller.subject):
            return tx.record(operation, events.Joined(caller.subject))
        return operation

    def _linked(self, tx: Transaction, new: duplicates.New) -> Operation:
        draft, original = objections.inherited(tx, self.draft), new.predecessor
        draft, key, group = objections.after_work_by_hand(draft, original), self.call.key, None
        if original and not original.may_have_effect:
            raise Refused(
                "wrong_state",
                f"operation {original.id} is {original.state} and has no effect on record",
                operation_id=original.id,
            )
        if original:
            follow_ups.check_admission(tx, draft, original)
        if original and not original.ending:
            if heirs := follow_ups.heirs(tx, original):
                rival_id = heirs[-1].id
                raise Refused(
                    "wrong_state",
                    f"operation {rival_id} has taken over from {original.id} and is not settled",
                    operation_id=rival_id,
                )
            group = original.group
        draft = replace(
            draft,
            owner=self.lease.replica,
            repeat_of=draft.repeat_of if original else None,
            effect_key=None if new.outside_effect_key else draft.effect_key,
            key_digest=None if key is None else dedup_keys.idempotency_key(draft, key),
            earlier_identical=new.earlier_identical,
            hold_group=group,
        )
        draft = _wary_of_restore(tx, draft, self.call)
        required = max(draft.approvals_required, least_approvals(draft))
        if not required:
            return draft
        wait, is_owed = approval_wait(0, required), draft.known_by_content
        return replace(draft, approvals_required=required, wait=wait, answer_owed=is_owed)


@dataclass(frozen=True, slots=True)
class Deny(Command[Operation]):
    """Journal a denial under an id of its own. It uses up no key."""

    call: duplicates.Candidate
    notes: tuple[events.Note, ...]
    reasons: tuple[Reason, ...]
    refusal_id: str

    @property
    def draft(self) -> Operation:
        return self.call.draft

    def run(self, tx: Transaction) -> Operation:
        try:
            replayed = self._replayed(tx)
            if replayed:
                tx.note(replayed, (_with_manifest(each, self.draft) for each in self.notes))
                raise Refused(
                    "forbidden",
                    "this call was made before and may have had its effect, "
                    "but it is not allowed now",
                )
        except Refused as refusal:
            _journal_refusal(tx, self.draft, self.refusal_id, refusal)
            if refusal.code == "forbidden":
                # A policy may quote arguments, and only an operation's own events are redacted.
                refusal.args = (f"{refusal}: {'; '.join(each.message for each in self.reasons)}",)
            raise
        draft = replace(self.draft, ending=Ending(State.DENIED, self.reasons))
        operation = tx.begin(_wary_of_restore(tx, draft, self.call))
        tx.note(operation, self.notes)
        return operation

    def _replayed(self, tx: Transaction) -> Operation | None:
        """The operation that this call would replay. Calling it `denied` would deny its effect."""
        if self.draft.kind == "read":
            return None
        if same := duplicates.by_key(tx, self.call):
            return same.operation
        try:
            found = duplicates.by_content(tx, self.call)
        except duplicates.PossibleDuplicate as duplicate:
            return duplicate.earlier if self.call.key is None else None
        except Refused:
            return None  # a caller who is denied learns nothing of conflicts
        return found.operation if isinstance(found, duplicates.Same) else None


@dataclass(frozen=True, slots=True)
class Refuse(Command[None]):
    """Journal a request that was turned away before it reached the journal's own checks."""

    tenant: str
    refusal: events.RequestRefused
    notes: tuple[events.Note, ...] = ()

    def run(self, tx: Transaction) -> None:
        if self.notes and self.refusal.about:
            tx.note(tx.operation(self.refusal.about), (*self.notes, self.refusal))
        else:
            tx.announce(self.refusal, self.tenant)


def _wary_of_restore(tx: Transaction, draft: Operation, call: duplicates.Candidate) -> Operation:
    may_repeat = post_restore.may_repeat_forgotten(tx, draft, call.alias, call.key)
    if not may_repeat:
        return draft
    return replace(draft, may_repeat_forgotten=True, after_lost_key=post_restore.only_lost_key(tx))


def _with_manifest(note: events.Note, draft: Operation) -> events.Note:
    """A decision filed under another operation says which manifest it was really about."""
    if isinstance(note, events.Decided):
        return replace(note, tool_revision=draft.revision, resource=draft.resource)
    return note


def _journal_refusal(tx: Transaction, draft: Operation, refusal_id: str, refusal: Refused) -> None:
    reason = Reason(refusal.code, str(refusal))
    subject = draft.proposer.subject
    note = events.RequestRefused(refusal_id, subject, reason, draft.tool, refusal.operation_id)
    tx.announce(note, draft.tenant)
    refusal.refusal_id = refusal_id


def _check_former_spelling(tx: Transaction, alias: Operation) -> None:
    """A change to `redact` can change a resource's digest, and with it the lock that it takes."""
    for lock in locks_of(alias):
        if tx.cache.resources.holders(lock):
            message = "an operation from before `redact` was changed still holds this resource"
            raise Refused("wrong_state", message, retry_after_ms=1000)


def _check_windows(tx: Transaction, draft: Operation) -> None:
    service, active = draft.service, as_active(draft)
    limits, holds = tx.limits(service), tx.cache.holds[service]
    usage = tx.cache.usage(service)
    for window in limits.windows:
        if not usage.admits(tx.connection, window, holds, active, tx.now_ms):
            raise Refused(
                "limit_exceeded",
                f"this would exceed service {service}'s limit: {window.measure} "
                f"{window.limit} per {window.per_ms / 1000:g}s",
                retry_after_ms=usage.frees_in_ms(tx.connection, window, tx.now_ms),
            )


def _too_many_wait(tx: Transaction, draft: Operation, *, may_go: bool) -> bool:
    """One that may not go yet waits outside the queue, and may join it later."""
    if draft.kind == "read":
        reads = (e for e in tx.cache.unsettled.values() if e.read and e.service == draft.service)
        return not may_go and sum(1 for _ in reads) >= MOST_WAITING
    limits, holds = tx.limits(draft.service), tx.cache.holds[draft.service]
    if not may_go and holds.count - holds.holding >= MOST_WAITING + len(holds.queue):
        return True
    if draft.wait or len(holds.queue) < limits.max_queued:
        return False
    return holds.obstacle(as_active(draft), limits) is not None
