"""Operator actions on one operation. Any replica may record one, and the owner then follows it."""

from abc import abstractmethod
from typing import Literal

from msgspec.structs import replace

from effectgate_journal.commands.command import Command
from effectgate_journal.commands.fingerprints import refuse_if_changed
from effectgate_journal.commands.handoffs import record_finding
from effectgate_journal.commands.outages import note_refuted
from effectgate_journal.errors import Refused
from effectgate_journal.model import events, task_events
from effectgate_journal.model import operation as values
from effectgate_journal.model.numbers import ReplicaNumber
from effectgate_journal.model.operation import Actor, Json, Operation, Reason, Stop
from effectgate_journal.model.states import State
from effectgate_journal.model.tasks import Observation
from effectgate_journal.rules import follow_ups
from effectgate_journal.rules.objections import is_unreviewed
from effectgate_journal.rules.resending import running_until_ms
from effectgate_journal.storage.transaction import Transaction

LONGEST_APPROVAL_MS = 7 * 24 * 3_600_000


class Action(Command[Operation], kw_only=True):
    """An action on an operation. It is refused if a halt names the subject."""

    operation_id: str
    actor: Actor
    notes: tuple[events.Note, ...] = ()
    fingerprint: str | None = None
    """If it is given, the action is refused unless the operation still has it."""

    def run(self, tx: Transaction) -> Operation:
        operation = tx.operation(self.operation_id)
        if halt := tx.revocation(self.actor, operation):
            raise Refused("halted", halt.as_reason.message)
        tx.note(operation, self.notes)
        refuse_if_changed(operation, self.fingerprint)
        return self.apply(tx, operation)

    @abstractmethod
    def apply(self, tx: Transaction, operation: Operation) -> Operation: ...


def _wrong_state(operation: Operation, why: str, retry_after_ms: int | None = None) -> Refused:
    message = f"operation {operation.id} is {operation.state}: {why}"
    return Refused("wrong_state", message, operation_id=operation.id, retry_after_ms=retry_after_ms)


def stop_by(tx: Transaction, operation: Operation, actor: Actor, stop: Stop) -> Operation:
    """Stop its sends. A proposer's own stop does not replace someone else's."""
    if is_unreviewed(tx, operation):  # even if the evidence came too late to hold it yet
        tx.index_objections(operation)
    if not operation.proposed_by(actor.subject):
        stop = replace(stop, by=actor.subject)
    elif operation.stop and operation.stop.by:
        return operation
    return tx.record(operation, events.Stopped(stop, actor.subject))


def _said(what: str, comment: str | None) -> str:
    return f"{what}: {comment}" if comment else what


class Approve(Action, kw_only=True):
    manifest_digest: str
    decision: Literal["approve", "reject"]
    lifetime_ms: int
    comment: str | None = None

    def apply(self, tx: Transaction, operation: Operation) -> Operation:
        subject = self.actor.subject
        if operation.proposed_by(subject):
            raise Refused("forbidden", "whoever proposes an operation cannot approve it")
        if self.manifest_digest != operation.manifest_digest:
            message = "that digest does not belong to this operation. Review its manifest again"
            raise Refused("manifest_mismatch", message, operation_id=operation.id)
        if operation.ending or operation.open_step is None:
            raise _wrong_state(operation, "it has nothing left to send")
        expires_ms = tx.now_ms + min(self.lifetime_ms, LONGEST_APPROVAL_MS)
        given = (self.actor, self.manifest_digest, self.decision, tx.now_ms, expires_ms)
        approval = values.Approval(*given, self.comment, skew=tx.cache.skew)
        operation = tx.record(operation, events.ApprovalGiven(approval))
        if self.decision == "reject" or operation.objection or operation.rejected:
            tx.index_objections(operation)
        if self.decision == "approve":
            return operation
        operation = tx.record(operation, events.ApprovalsVoided())
        reason = Reason("rejected", _said(f"rejected by {subject}", self.comment))
        return stop_by(tx, operation, self.actor, Stop(State.DENIED, (reason,)))


class Withdraw(Command[Operation]):
    urgent = True
    operation_id: str
    subject: str

    def run(self, tx: Transaction) -> Operation:
        operation = tx.operation(self.operation_id)
        given = (each for each in operation.approvals if each.decision == "approve")
        own = [each for each in given if each.approver.subject == self.subject]
        if not own:
            raise Refused("not_found", f"{self.subject} has not approved {operation.id}")
        if own[-1].withdrawn_ms is not None:
            return operation
        if operation.ending or operation.open_step is None:
            raise _wrong_state(operation, "it has nothing left to send")
        return tx.record(operation, events.ApprovalWithdrawn(self.subject))


class Review(Action, kw_only=True):
    """Someone has read what its task has learnt since the proposal, and lets it go on."""

    evidence_revision: int
    comment: str | None = None

    def apply(self, tx: Transaction, operation: Operation) -> Operation:
        if operation.proposed_by(self.actor.subject):
            raise Refused("forbidden", "whoever proposes an operation cannot review it")
        if operation.ending or operation.task_id is None:
            raise _wrong_state(operation, "only an unsettled operation of a task can be reviewed")
        latest = tx.task(operation.task_id).evidence_revision
        if self.evidence_revision != latest:
            why = f"its task's evidence is now at revision {latest}. Read it"
            raise _wrong_state(operation, why)
        return tx.record(operation, events.Reviewed(self.actor.subject, latest, self.comment))


class Cancel(Action, kw_only=True):
    urgent = True
    reason: str | None = None

    only_if_unsent: bool = False
    """Leave it alone if anything may have reached its target."""

    def apply(self, tx: Transaction, operation: Operation) -> Operation:
        if operation.state is State.CANCELLED:
            return operation
        if self.only_if_unsent and (operation.ending or operation.may_have_effect):
            return operation
        follow_ups.refuse_if_accepted(operation, self.actor)
        if operation.ending:
            raise _wrong_state(operation, "it has already ended, and cancelling undoes nothing")
        subject = self.actor.subject
        reason = Reason("cancelled", _said(f"cancelled by {subject}", self.reason))
        return stop_by(tx, operation, self.actor, Stop(State.CANCELLED, (reason,)))


class Resume(Action, kw_only=True):
    """Make the owner try again. Only an operator's resume lifts a stop or renews the attempts."""

    as_operator: bool
    seen_stop: Stop | None
    """The stop when the request arrived. A cancel or rejection that came later is not lifted."""
    reason: str | None = None

    def apply(self, tx: Transaction, operation: Operation) -> Operation:
        if operation.ending:
            return operation
        follow_ups.refuse_if_accepted(operation, self.actor)
        step, stop = operation.open_step, operation.stop
        given_up = operation.handoff is not None or stop is not None
        renews = (
            self.as_operator
            and given_up
            and step is not None
            and not step.in_flight
            and not (operation.released or follow_ups.unsettled_follow_ups(tx, operation))
        )
        if renews and stop and stop != self.seen_stop and not stop.this_step_only:
            raise _wrong_state(operation, "it was stopped meanwhile. Look at it again first")
        if renews and stop and stop.reasons[0].code == "rejected" and not operation.rejected:
            operation = tx.record(operation, events.ApprovalsVoided())  # as format 1 stored it
        return tx.record(operation, events.Resumed(self.actor.subject, self.reason, renews))


class Revalidate(Action, kw_only=True):
    reason: str | None = None

    def apply(self, tx: Transaction, operation: Operation) -> Operation:
        if operation.ending or operation.open_step is not None:
            why = "only an applied, unverified operation can be revalidated"
            raise _wrong_state(operation, why)
        follow_ups.refuse_if_accepted(operation, self.actor)
        return tx.record(operation, events.Revalidating(self.actor.subject, self.reason))


class Reverify(Action, kw_only=True):
    """Record what the probes of a verified operation say now, and reopen it if one fails."""

    results: tuple[values.ProbeResult, ...]
    replica: ReplicaNumber

    def apply(self, tx: Transaction, operation: Operation) -> Operation:
        if operation.state is not State.OUTCOME_VERIFIED or operation.undone:
            raise _wrong_state(operation, "it changed while its probes ran. Look at it again")
        operation = tx.record(operation, events.Rechecked(self.actor.subject, self.results))
        by_verdict = {each.verdict: each for each in reversed(self.results)}
        if failed := by_verdict.get("fail"):
            message = f"it was verified, but probe {failed.name} now fails: {failed.detail}"
            reason = Reason("validation_failed", message)
            operation = tx.record(operation, events.Reopened(self.replica, reason))
            self._tell_its_task(tx, operation)
            note_refuted(tx, operation)
        elif unsure := by_verdict.get("inconclusive"):
            why = f"probe {unsure.name} could not tell whether that still holds"
            raise _wrong_state(operation, why, retry_after_ms=1000)
        return operation

    def _tell_its_task(self, tx: Transaction, operation: Operation) -> None:
        """Record the failure as new evidence, which voids a claim that rested on it."""
        if operation.task_id and tx.find_task(operation.task_id):
            seen = Observation(
                f"reopened:{operation.id}:{operation.version}",
                self.actor.subject,
                source="probes",
                contradicts=(operation.id,),
                material=True,
                recorded_ms=tx.now_ms,
                moved_revision=True,
            )
            tx.record_of_task(task_events.Observed(operation.task_id, seen))


class AcceptHandoff(Action, kw_only=True):
    reason: str | None = None

    def apply(self, tx: Transaction, operation: Operation) -> Operation:
        if operation.handoff is None:
            raise _wrong_state(operation, "it has not been handed off")
        later = follow_ups.unsettled_follow_ups(tx, operation)
        for follow_up in [tx.operation(active.id) for active in later]:
            if follow_up.state is State.IN_FLIGHT:
                why = f"{follow_up.id}, which repeats or undoes it, is being sent"
                raise _wrong_state(operation, f"{why}. Look at that first", retry_after_ms=1000)
            if follow_up.open_step and "operator" not in follow_up.proposer.roles:
                reason = Reason("cancelled", f"{self.actor.subject} has accepted {operation.id}")
                stop_by(tx, follow_up, self.actor, Stop(State.CANCELLED, (reason,)))
        operation = tx.operation(operation.id)
        if operation.ending:
            return operation
        return tx.record(operation, events.HandoffAccepted(self.actor.subject, self.reason))


class Resolve(Action, kw_only=True):
    finding: Literal["applied", "not_applied", "close"]
    evidence: str
    step_index: int
    """The step that was open when the operator's request arrived."""

    attempt_id: str | None
    """The last attempt that the operator knew of. The evidence cannot be about a later one."""

    result: Json = None
    encrypted_result: str | None = None

    force: bool = False
    """Do not wait until the request can no longer land."""

    has_lookup: bool = False
    """Then `not_applied` is only filed, and its owner concludes it after one more lookup."""

    def apply(self, tx: Transaction, operation: Operation) -> Operation:
        if operation.ending:
            raise _wrong_state(operation, "it has already ended")
        step, by = operation.open_step, self.actor.subject
        left_ms = (running_until_ms(step, tx.cache.skew) if step else 0) - tx.now_ms
        is_early = left_ms > 0 and self.finding == "applied" and not self.force
        if (step and step.in_flight) or is_early:
            running = f"its request may still be running for {max(left_ms, 0) / 1000:.1f}s"
            raise _wrong_state(operation, running, retry_after_ms=max(left_ms, 1))
        if self.finding != "close" and (why := self._why_not(operation)):
            raise _wrong_state(operation, why)
        if self.finding == "not_applied":
            if not self.force:
                follow_ups.refuse_if_it_may_land(tx, operation)
            if self.has_lookup and operation.owner is not None:
                filed = events.FindingFiled(values.Finding(by, self.evidence, self.force))
                return tx.record(operation, filed)
        result = (self.result, self.force, self.encrypted_result, operation.accepted_by)
        resolved = events.Resolved(by, self.finding, self.evidence, *result)
        return record_finding(tx, operation, resolved)

    def _why_not(self, operation: Operation) -> str | None:
        step = operation.open_step
        if step is None:
            return "every step has applied. Revalidate it or close it"
        if operation.hinted_read:
            return "a hinted read needs no finding, because the gateway closes it"
        if operation.open_index != self.step_index:
            return f"it has moved on to step {step.name}"
        if not operation.may_have_effect:
            return "it has no effect on record. Cancel it instead"
        ids = [each.id for each in step.attempts]
        if self.attempt_id is not None and self.attempt_id not in ids:
            return f"that is not an attempt of its open step, {step.name}"
        if self.attempt_id is None and (unseen := _ambiguity(operation, self.finding)):
            return unseen
        if self.finding == "applied":
            # Or a finding that is sent twice would pass over the next step as well.
            if not (step.unknown_attempts or operation.stop or operation.handoff):
                return f"step {step.name} is still to be sent. If it was done by hand, cancel first"
        elif not step.unknown_attempts:
            return f"step {step.name} has no unknown outcome"
        elif self.attempt_id not in (None, *ids[ids.index(step.unknown_attempts[-1].id) :]):
            latest = step.unknown_attempts[-1].id
            return f"step {step.name} was sent meanwhile, as {latest}. Look at it again"
        return None


def _ambiguity(operation: Operation, finding: str) -> str | None:
    """Why a finding that names no attempt might be about another than the latest unknown one."""
    step = operation.steps[operation.open_index]
    # That a step applied is true whichever of its attempts was seen to.
    steps = [each for each in operation.steps if each is not step or finding == "not_applied"]
    others = [a for each in steps for a in each.attempts if a.outcome == "unknown"]
    # A forgotten operation that is made again has the same id, and none of its earlier attempts.
    may_be_remade = operation.may_repeat_forgotten and operation.key_digest is not None
    is_unsure = may_be_remade and finding == "not_applied"
    if not step.unknown_attempts or (
        not is_unsure and all(each is step.unknown_attempts[-1] for each in others)
    ):
        return None
    has = "may have" if len(others) < 2 else "has"
    return (
        f"more than one of its requests {has} had an unknown outcome. The latest is "
        f"{step.unknown_attempts[-1].id} of step {step.name}. Name the last attempt that you "
        "saw, with --attempt or `attempt_id`"
    )


class RenewProposer(Command[Operation]):
    """Replace the proposer's recorded claims with those of a token that lasts longer."""

    operation_id: str
    actor: Actor

    def run(self, tx: Transaction) -> Operation:
        operation = tx.operation(self.operation_id)
        if operation.ending or not renews(self.actor, operation.proposer):
            return operation
        return tx.record(operation, events.ProposerRenewed(self.actor))


def renews(new: Actor, old: Actor) -> bool:
    same = (new.issuer, new.tenant, new.subject) == (old.issuer, old.tenant, old.subject)
    return same and new.task_id == old.task_id and (new.expires_ms or 0) > (old.expires_ms or 0)
