"""Recording a proposal as a new operation, a replay or a refusal, as `rules.admission` decides."""

from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from effectgate_journal.commands import answers
from effectgate_journal.commands.command import Command
from effectgate_journal.commands.dispatch import start_attempt
from effectgate_journal.commands.tasks import exhaust
from effectgate_journal.errors import Refused, ValuesNeeded
from effectgate_journal.model import dedup_keys, events, task_events
from effectgate_journal.model.lease import Lease
from effectgate_journal.model.operation import Actor, Ending, Operation, Reason
from effectgate_journal.model.states import State
from effectgate_journal.rules import admission, duplicates, post_restore, resource_changes
from effectgate_journal.rules.attempt import Intent
from effectgate_journal.rules.resending import was_sent_after
from effectgate_journal.storage.transaction import Transaction

_LEAVES_UNDONE = ("limit_exceeded", "queue_full", "halted", "quarantined", "effect_conflict")
_MOST_REFUSED = 1000


@dataclass(frozen=True, slots=True)
class Admission:
    operation: Operation
    replayed: bool = False


class Admit(Command[Admission]):
    """Record an allowed proposal and, if nothing stands in its way, commit its first attempt."""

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
    why_approval: tuple[Reason, ...] = ()

    def dedup_keys(self) -> Iterable[str]:
        if (draft := self.call.draft).kind == "mutation":
            yield from self.call.dedup_keys()
            yield from dedup_keys.objections(draft)
            if draft.undoable:
                yield from resource_changes.last_change_keys(draft)

    def run(self, tx: Transaction) -> Admission:
        try:
            return self._admit(tx)
        except ValuesNeeded:
            raise  # the call is made again, so it has not been refused
        except Refused as refusal:
            draft = self.call.draft
            if isinstance(refusal, duplicates.PossibleDuplicate):
                if refusal.needs_recheck:
                    raise
                if resource_changes.changed_since(tx, refusal.earlier):
                    refusal.note_change()
                answers.give_answer(tx, refusal.earlier)  # the refusal carries it
                if not refusal.earlier.is_known_in(draft.proposer.task_id):  # to name in a repeat
                    _join(tx, tx.operation(refusal.earlier.id), draft.proposer)
            if isinstance(refusal, admission.BudgetExhausted) and draft.task_id:
                exhaust(tx, tx.task(draft.task_id), refusal.reason)
            _tell_the_task(tx, draft, refusal)
            if self.refusal_id:
                _journal_refusal(tx, draft, self.refusal_id, refusal)
            raise

    def _admit(self, tx: Transaction) -> Admission:
        proposal = admission.Proposal(
            self.call, self.lease, bool(self.intent), self.fits_in_memory, self.why_approval
        )
        found = admission.admit(tx, proposal)
        if isinstance(found, duplicates.Same):
            return Admission(self._replay(tx, found), replayed=True)
        draft = found.draft
        operation = tx.begin(draft)
        tx.note(operation, self.notes)
        _inherit_forgotten_key(tx, operation, self.call.alias)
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
            operation = start_attempt(tx, operation, self.lease, self.intent)
        return Admission(operation)

    def _replay(self, tx: Transaction, same: duplicates.Same) -> Operation:
        operation, draft = same.operation, self.call.draft
        caller, notes = draft.proposer, self.notes
        if operation.manifest_digest != draft.manifest_digest:
            notes = tuple(_with_manifest(each, draft) for each in notes)
        tx.note(operation, (*notes, events.Replayed(caller.subject, same.rule)))
        if self.call.key is not None and same.rule != "idempotency_key":
            tx.set_key(dedup_keys.idempotency_key(draft, self.call.key), operation.id)
        if draft.compensates and same.rule == "effect_key":
            _adopt_undoing(tx, tx.operation(draft.compensates), operation)
        return _join(tx, operation, caller)


def _join(tx: Transaction, operation: Operation, caller: Actor) -> Operation:
    """Let a caller that has made the same call see the operation."""
    from_task = None if operation.is_known_in(caller.task_id) else caller.task_id
    if from_task or not operation.proposed_by(caller.subject):
        return tx.record(operation, events.Joined(caller.subject, from_task))
    return operation


class Deny(Command[Operation]):
    """Journal a denial under an id of its own. It uses up no key."""

    call: duplicates.Candidate
    notes: tuple[events.Note, ...]
    reasons: tuple[Reason, ...]
    refusal_id: str

    def run(self, tx: Transaction) -> Operation:
        call = self.call
        try:
            if replayed := self._replayed(tx):
                tx.note(replayed, (_with_manifest(each, call.draft) for each in self.notes))
                made = "this call was made before and may have had its effect"
                raise Refused("forbidden", f"{made}, but it is not allowed now")
        except Refused as refusal:
            _journal_refusal(tx, call.draft, self.refusal_id, refusal)
            if refusal.code == "forbidden":
                # A policy may quote arguments, and only an operation's own events are redacted.
                refusal.args = (f"{refusal}: {'; '.join(each.message for each in self.reasons)}",)
            raise
        draft = replace(call.draft, ending=Ending(State.DENIED, self.reasons))
        operation = tx.begin(post_restore.marked_if_it_may_repeat(tx, draft, call.alias, call.key))
        tx.note(operation, self.notes)
        return operation

    def _replayed(self, tx: Transaction) -> Operation | None:
        """The operation that this call would replay. Calling it `denied` would deny its effect."""
        if self.call.draft.kind == "read":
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


def _with_manifest(note: events.Note, draft: Operation) -> events.Note:
    """A decision filed under another operation says which manifest it was really about."""
    if isinstance(note, events.Decided):
        return replace(
            note,
            tool_revision=draft.revision,
            resource=draft.resource,
            other_resources=draft.other_resources,
        )
    return note


def _journal_refusal(tx: Transaction, draft: Operation, refusal_id: str, refusal: Refused) -> None:
    reason = Reason(refusal.code, str(refusal))
    subject = draft.proposer.subject
    note = events.RequestRefused(refusal_id, subject, reason, draft.tool, refusal.operation_id)
    tx.announce(note, draft.tenant)
    refusal.refusal_id = refusal_id


def _tell_the_task(tx: Transaction, draft: Operation, refusal: Refused) -> None:
    """A refusal leaves no operation, so the task must remember that this work was not done."""
    is_work = draft.kind == "mutation" and not (draft.hinted_read or draft.compensates)
    if not (draft.task_id and is_work and refusal.code in _LEAVES_UNDONE):
        return
    task = tx.task(draft.task_id)
    # Past the most, one entry that no later call can make good stands for the rest.
    digest = draft.call_digest if len(task.refused) < _MOST_REFUSED else ""
    if task.state == "open" and task.refused.keys().isdisjoint((digest, draft.call_digest)):
        tx.record_of_task(task_events.CallRefused(task.id, digest, draft.tool, refusal.code))


def _adopt_undoing(tx: Transaction, original: Operation, undoing: Operation) -> None:
    """The call that undoes it was made by itself, under the same effect key."""
    if undoing.state is not State.OUTCOME_VERIFIED or not was_sent_after(undoing, original):
        message = (
            f"operation {undoing.id} ({undoing.state}) already has this effect key, and it is "
            f"not certain that it has undone {original.id} ({original.state})"
        )
        raise Refused("effect_conflict", message, operation_id=undoing.id)
    original = tx.record(original, events.Succeeded(undoing.id, "compensation"))
    tx.record(original, events.Compensated(undoing.id))


def _inherit_forgotten_key(tx: Transaction, draft: Operation, alias: Operation) -> None:
    """A change to `redact` changes a call's digest, and must not hide the same forgotten call."""
    if tx.cache.quarantine:
        former, own = (post_restore.forgotten_key(dedup_keys.identity(e)) for e in (alias, draft))
        if forgotten := tx.key_holder(former):
            tx.set_key(own, forgotten)
