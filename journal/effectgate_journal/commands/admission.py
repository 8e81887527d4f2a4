"""Admitting a proposal: duplicates, halts and limits are judged in one transaction with it."""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from effectgate_journal import claims, facts
from effectgate_journal.commands import (
    answers,
    budgets,
    caution,
    changes,
    duplicates,
    fleet,
    objections,
    succession,
)
from effectgate_journal.commands.command import Command, Lease
from effectgate_journal.commands.dispatch import Intent, approval_wait, least_approvals, proceed
from effectgate_journal.errors import Refused
from effectgate_journal.holds import locks_of, seat_of
from effectgate_journal.ledger import Ledger
from effectgate_journal.operation import Ending, Operation, Reason
from effectgate_journal.states import State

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
    notes: tuple[facts.Note, ...]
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

    def claims(self) -> Iterable[str]:
        if self.draft.kind == "mutation":
            yield from self.call.claims()
            yield from claims.objections(self.draft)
            if self.draft.undoable:
                yield from changes.last_change_claims(self.draft)

    def run(self, ledger: Ledger) -> Admission:
        try:
            return self._admit(ledger)
        except Refused as refusal:
            if isinstance(refusal, duplicates.PossibleDuplicate):
                if refusal.needs_recheck:
                    raise
                if changes.changed_since(ledger, refusal.earlier):
                    refusal.note_change()
                answers.give_answer(ledger, refusal.earlier)  # the refusal carries it
            budgets.note_refusal(ledger, self.draft, refusal)
            if self.refusal_id:
                _journal_refusal(ledger, self.draft, self.refusal_id, refusal)
            raise

    def _admit(self, ledger: Ledger) -> Admission:
        draft = self.draft
        if halt := ledger.revocation(draft.proposer, draft):
            raise Refused("halted", halt.as_reason.message)
        found: duplicates.Same | duplicates.New = duplicates.New()
        if draft.kind == "mutation":
            found = duplicates.by_key(ledger, self.call) or duplicates.by_content(ledger, self.call)
        if isinstance(found, duplicates.Same):
            return Admission(self._replay(ledger, found), replayed=True)
        if halt := ledger.halt_on(draft):
            raise Refused("halted", halt.as_reason.message)
        if draft.kind == "mutation" and (imposed := ledger.quarantine()):
            raise Refused("quarantined", imposed.as_reason.message)
        fleet.require_lease(ledger, self.lease)
        draft = self._linked(ledger, found)
        if draft.task_id:
            budgets.check_admission(ledger, draft, draft.task_id)
        if draft.kind == "mutation":
            _check_former_spelling(ledger, self.call.alias)
            _check_windows(ledger, draft)
        if _too_many_wait(ledger, draft, may_go=self.intent is not None and not draft.wait):
            raise Refused(
                "queue_full",
                f"too many operations are already waiting for service {draft.service}",
                retry_after_ms=1000,
            )
        if not self.fits_in_memory:
            message = "too many operations with large arguments are not settled yet"
            raise Refused("queue_full", message, retry_after_ms=1000)
        operation = ledger.begin(draft)
        ledger.note(operation, self.notes)
        caution.inherit_twin(ledger, operation, self.call.alias)
        if operation.kind == "mutation" and not operation.hinted_read:
            ledger.claim(claims.identity(operation), operation.id)
        if operation.key_claim:
            ledger.claim(operation.key_claim, operation.id)
        if (recheck := self.call.recheck) and (earlier := ledger.find(recheck.operation_id)):
            ledger.record(earlier, facts.Rechecked(draft.proposer.subject, recheck.results))
        if found.predecessor:
            relation: facts.Relation = "compensation" if draft.compensates else "repeat"
            succeeded = facts.Succeeded(operation.id, relation, self.reason, draft.forced)
            ledger.record(ledger.operation(found.predecessor.id), succeeded)
        if self.intent and operation.wait is None:
            operation = proceed(ledger, operation, self.lease, self.intent)
        return Admission(operation)

    def _replay(self, ledger: Ledger, same: duplicates.Same) -> Operation:
        operation, caller = same.operation, self.draft.proposer
        notes = self.notes
        if operation.manifest_digest != self.draft.manifest_digest:
            notes = tuple(_with_manifest(each, self.draft) for each in notes)
        ledger.note(operation, (*notes, facts.Replayed(caller.subject, same.rule)))
        if self.call.key is not None and same.rule != "idempotency_key":
            ledger.claim(claims.idempotency_key(self.draft, self.call.key), operation.id)
        if self.draft.compensates and same.rule == "effect_key":
            succession.adopt_undoing(ledger, ledger.operation(self.draft.compensates), operation)
        if not operation.proposed_by(caller.subject):
            return ledger.record(operation, facts.Joined(caller.subject))
        return operation

    def _linked(self, ledger: Ledger, new: duplicates.New) -> Operation:
        draft, original = objections.inherited(ledger, self.draft), new.predecessor
        draft, key, group = objections.after_work_by_hand(draft, original), self.call.key, None
        if original and not original.may_have_effect:
            raise Refused(
                "wrong_state",
                f"operation {original.id} is {original.state} and has no effect on record",
                operation_id=original.id,
            )
        if original:
            succession.check_admission(ledger, draft, original)
        if original and not original.ending:
            if heirs := succession.heirs(ledger, original):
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
            key_claim=None if key is None else claims.idempotency_key(draft, key),
            earlier_lookalike=new.earlier_lookalike,
            hold_group=group,
        )
        draft = _wary_of_restore(ledger, draft, self.call)
        required = max(draft.approvals_required, least_approvals(draft))
        if not required:
            return draft
        wait, is_owed = approval_wait(0, required), draft.known_by_content
        return replace(draft, approvals_required=required, wait=wait, answer_owed=is_owed)


@dataclass(frozen=True, slots=True)
class Deny(Command[Operation]):
    """Journal a denial under an id of its own. It uses up no key."""

    call: duplicates.Candidate
    notes: tuple[facts.Note, ...]
    reasons: tuple[Reason, ...]
    refusal_id: str

    @property
    def draft(self) -> Operation:
        return self.call.draft

    def run(self, ledger: Ledger) -> Operation:
        try:
            replayed = self._replayed(ledger)
            if replayed:
                ledger.note(replayed, (_with_manifest(each, self.draft) for each in self.notes))
                raise Refused(
                    "forbidden",
                    "this call was made before and may have had its effect, "
                    "but it is not allowed now",
                )
        except Refused as refusal:
            _journal_refusal(ledger, self.draft, self.refusal_id, refusal)
            if refusal.code == "forbidden":
                # A policy may quote arguments, and only an operation's own events are redacted.
                refusal.args = (f"{refusal}: {'; '.join(each.message for each in self.reasons)}",)
            raise
        draft = replace(self.draft, ending=Ending(State.DENIED, self.reasons))
        operation = ledger.begin(_wary_of_restore(ledger, draft, self.call))
        ledger.note(operation, self.notes)
        return operation

    def _replayed(self, ledger: Ledger) -> Operation | None:
        """The operation that this call would replay. Calling it `denied` would deny its effect."""
        if self.draft.kind == "read":
            return None
        if same := duplicates.by_key(ledger, self.call):
            return same.operation
        try:
            found = duplicates.by_content(ledger, self.call)
        except duplicates.PossibleDuplicate as duplicate:
            return duplicate.earlier if self.call.key is None else None
        except Refused:
            return None  # a caller who is denied learns nothing of conflicts
        return found.operation if isinstance(found, duplicates.Same) else None


@dataclass(frozen=True, slots=True)
class Refuse(Command[None]):
    """Journal a request that was turned away before it reached the journal's own checks."""

    tenant: str
    refusal: facts.RequestRefused
    notes: tuple[facts.Note, ...] = ()

    def run(self, ledger: Ledger) -> None:
        if self.notes and self.refusal.about:
            ledger.note(ledger.operation(self.refusal.about), (*self.notes, self.refusal))
        else:
            ledger.announce(self.refusal, self.tenant)


def _wary_of_restore(ledger: Ledger, draft: Operation, call: duplicates.Candidate) -> Operation:
    may_repeat = caution.may_repeat_forgotten(ledger, draft, call.alias, call.key)
    if not may_repeat:
        return draft
    return replace(draft, may_repeat_forgotten=True, after_lost_key=caution.only_lost_key(ledger))


def _with_manifest(note: facts.Note, draft: Operation) -> facts.Note:
    """A decision filed under another operation says which manifest it was really about."""
    if isinstance(note, facts.Decided):
        return replace(note, tool_revision=draft.revision, resource=draft.resource)
    return note


def _journal_refusal(ledger: Ledger, draft: Operation, refusal_id: str, refusal: Refused) -> None:
    reason = Reason(refusal.code, str(refusal))
    subject = draft.proposer.subject
    note = facts.RequestRefused(refusal_id, subject, reason, draft.tool, refusal.operation_id)
    ledger.announce(note, draft.tenant)
    refusal.refusal_id = refusal_id


def _check_former_spelling(ledger: Ledger, alias: Operation) -> None:
    """A change to `redact` can change a resource's digest, and with it the lock that it takes."""
    for lock in locks_of(alias):
        if ledger.mirror.resources.holders(lock):
            message = "an operation from before `redact` was changed still holds this resource"
            raise Refused("wrong_state", message, retry_after_ms=1000)


def _check_windows(ledger: Ledger, draft: Operation) -> None:
    service, seat = draft.service, seat_of(draft)
    limits, holds = ledger.limits(service), ledger.mirror.holds[service]
    usage = ledger.mirror.usage(service)
    for window in limits.windows:
        if not usage.admits(ledger.connection, window, holds, seat, ledger.now_ms):
            raise Refused(
                "limit_exceeded",
                f"this would exceed service {service}'s limit: {window.measure} "
                f"{window.limit} per {window.per_ms / 1000:g}s",
                retry_after_ms=usage.frees_in_ms(ledger.connection, window, ledger.now_ms),
            )


def _too_many_wait(ledger: Ledger, draft: Operation, *, may_go: bool) -> bool:
    """One that may not go yet waits outside the queue, and may join it later."""
    if draft.kind == "read":
        reads = (e for e in ledger.mirror.seats.values() if e.read and e.service == draft.service)
        return not may_go and sum(1 for _ in reads) >= MOST_WAITING
    limits, holds = ledger.limits(draft.service), ledger.mirror.holds[draft.service]
    if not may_go and holds.count - holds.holding >= MOST_WAITING + len(holds.queue):
        return True
    if draft.wait or len(holds.queue) < limits.max_queued:
        return False
    return holds.obstacle(seat_of(draft), limits) is not None
