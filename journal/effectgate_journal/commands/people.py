"""What people do to an operation. Any replica may record these; the owner acts on them."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Literal

from effectgate_journal import facts
from effectgate_journal.commands.command import Command
from effectgate_journal.commands.succession import heirs
from effectgate_journal.errors import Refused
from effectgate_journal.ledger import Ledger
from effectgate_journal.operation import Actor, Approval, Json, Operation, Reason, Stop
from effectgate_journal.resending import live_until_ms
from effectgate_journal.states import State

LONGEST_APPROVAL_MS = 7 * 24 * 3_600_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Act(Command[Operation]):
    """Something that a subject under a halt may not do."""

    operation_id: str
    actor: Actor
    notes: tuple[facts.Note, ...] = ()

    def run(self, ledger: Ledger) -> Operation:
        operation = ledger.operation(self.operation_id)
        if halt := ledger.revocation(self.actor, operation):
            raise Refused("halted", halt.as_reason.message)
        ledger.note(operation, self.notes)
        return self.act(ledger, operation)

    @abstractmethod
    def act(self, ledger: Ledger, operation: Operation) -> Operation: ...


def _wrong_state(operation: Operation, why: str, retry_after_ms: int | None = None) -> Refused:
    return Refused(
        "wrong_state",
        f"operation {operation.id} is {operation.state}: {why}",
        operation_id=operation.id,
        retry_after_ms=retry_after_ms,
    )


def _said(what: str, comment: str | None) -> str:
    return f"{what}: {comment}" if comment else what


@dataclass(frozen=True, slots=True, kw_only=True)
class Approve(Act):
    manifest_digest: str
    decision: Literal["approve", "reject"]
    lifetime_ms: int
    comment: str | None = None

    def act(self, ledger: Ledger, operation: Operation) -> Operation:
        subject = self.actor.subject
        if operation.proposed_by(subject):
            raise Refused("forbidden", "whoever proposes an operation cannot approve it")
        if self.manifest_digest != operation.manifest_digest:
            raise Refused(
                "manifest_mismatch",
                "that digest is not this operation's: review its manifest again",
                operation_id=operation.id,
            )
        if operation.ending or operation.open_step is None:
            raise _wrong_state(operation, "it has nothing left to send")
        expires_ms = ledger.now_ms + min(self.lifetime_ms, LONGEST_APPROVAL_MS)
        approval = Approval(
            self.actor, self.manifest_digest, self.decision, ledger.now_ms, expires_ms, self.comment
        )
        operation = ledger.record(operation, facts.ApprovalGiven(approval))
        if self.decision == "approve":
            return operation
        reason = Reason("rejected", _said(f"rejected by {subject}", self.comment))
        return ledger.record(operation, facts.Stopped(Stop(State.DENIED, (reason,)), subject))


@dataclass(frozen=True, slots=True)
class Withdraw(Command[Operation]):
    urgent = True
    operation_id: str
    subject: str

    def run(self, ledger: Ledger) -> Operation:
        operation = ledger.operation(self.operation_id)
        own = [
            each
            for each in operation.approvals
            if each.approver.subject == self.subject and each.decision == "approve"
        ]
        if not own:
            raise Refused("not_found", f"{self.subject} has not approved {operation.id}")
        if own[-1].withdrawn_ms is not None:
            return operation
        if operation.ending or operation.open_step is None:
            raise _wrong_state(operation, "it has nothing left to send")
        return ledger.record(operation, facts.ApprovalWithdrawn(self.subject))


@dataclass(frozen=True, slots=True, kw_only=True)
class Review(Act):
    """Someone has read what its task has learnt since the proposal, and lets it go on."""

    evidence_revision: int
    comment: str | None = None

    def act(self, ledger: Ledger, operation: Operation) -> Operation:
        if operation.proposed_by(self.actor.subject):
            raise Refused("forbidden", "whoever proposes an operation cannot review it")
        if operation.ending or operation.task_id is None:
            raise _wrong_state(operation, "only an unsettled operation of a task is reviewed")
        latest = ledger.task(operation.task_id).evidence_revision
        if self.evidence_revision != latest:
            raise _wrong_state(operation, f"its task's evidence is at revision {latest}: read that")
        return ledger.record(operation, facts.Reviewed(self.actor.subject, latest, self.comment))


@dataclass(frozen=True, slots=True, kw_only=True)
class Cancel(Act):
    urgent = True
    reason: str | None = None

    def act(self, ledger: Ledger, operation: Operation) -> Operation:
        if operation.state is State.CANCELLED:
            return operation
        if operation.ending:
            raise _wrong_state(operation, "it has already ended, and cancelling undoes nothing")
        subject = self.actor.subject
        reason = Reason("cancelled", _said(f"cancelled by {subject}", self.reason))
        return ledger.record(operation, facts.Stopped(Stop(State.CANCELLED, (reason,)), subject))


@dataclass(frozen=True, slots=True, kw_only=True)
class Resume(Act):
    """Look again. Only an operator's resume lifts a stop or renews the attempts."""

    as_operator: bool
    seen_stop: Stop | None
    """The stop when the request arrived. A cancel or rejection that came later is not lifted."""
    reason: str | None = None

    def act(self, ledger: Ledger, operation: Operation) -> Operation:
        if operation.ending:
            return operation
        step, stop = operation.open_step, operation.stop
        given_up = operation.handoff is not None or stop is not None
        renews = (
            self.as_operator
            and given_up
            and step is not None
            and not step.in_flight
            and not (operation.released or heirs(ledger, operation))
        )
        if renews and stop and stop != self.seen_stop and not stop.this_step_only:
            raise _wrong_state(operation, "it was stopped meanwhile; look again")
        return ledger.record(operation, facts.Resumed(self.actor.subject, self.reason, renews))


@dataclass(frozen=True, slots=True, kw_only=True)
class Revalidate(Act):
    reason: str | None = None

    def act(self, ledger: Ledger, operation: Operation) -> Operation:
        if operation.ending or operation.open_step is not None:
            raise _wrong_state(operation, "only an applied, unverified operation is probed again")
        return ledger.record(operation, facts.Revalidating(self.actor.subject, self.reason))


@dataclass(frozen=True, slots=True, kw_only=True)
class AcceptHandoff(Act):
    reason: str | None = None

    def act(self, ledger: Ledger, operation: Operation) -> Operation:
        if operation.handoff is None:
            raise _wrong_state(operation, "it has not been handed off")
        return ledger.record(operation, facts.HandoffAccepted(self.actor.subject, self.reason))


@dataclass(frozen=True, slots=True, kw_only=True)
class Resolve(Act):
    finding: Literal["applied", "not_applied", "close"]
    evidence: str
    step_index: int
    """The step that was open when the operator's request arrived."""
    attempt_id: str | None
    """The last attempt that the operator knew of. The evidence cannot be about a later one."""
    result: Json = None

    def act(self, ledger: Ledger, operation: Operation) -> Operation:
        if operation.ending:
            raise _wrong_state(operation, "it has already ended")
        step = operation.open_step
        left_ms = (live_until_ms(step) if step else 0) - ledger.now_ms
        if (step and step.in_flight) or (left_ms > 0 and self.finding != "close"):
            raise _wrong_state(
                operation,
                f"its request may still be running for {max(left_ms, 0) / 1000:.1f}s",
                retry_after_ms=max(left_ms, 1),
            )
        if self.finding != "close" and (why := self._misfit(operation)):
            raise _wrong_state(operation, why)
        finding = facts.Resolved(self.actor.subject, self.finding, self.evidence, self.result)
        return ledger.record(operation, finding)

    def _misfit(self, operation: Operation) -> str | None:
        step = operation.open_step
        if step is None:
            return "every step has applied; revalidate or close it"
        if operation.open_index != self.step_index:
            return f"it has moved on to step {step.name}"
        if not operation.may_have_effect:
            return "nothing was applied; cancel it instead"
        ids = [each.id for each in step.attempts]
        if self.attempt_id is not None and self.attempt_id not in ids:
            return f"that is not an attempt of its open step, {step.name}"
        if self.finding == "applied":
            # Or a finding that is sent twice would pass over the next step as well.
            if not (step.doubts or operation.stop or operation.handoff):
                return f"step {step.name} is still to be sent; if it was done by hand, cancel first"
        elif not step.doubts:
            return f"step {step.name} is not in doubt"
        elif self.attempt_id not in ids[ids.index(step.doubts[-1].id) :]:
            return f"step {step.name} was sent meanwhile, as {step.doubts[-1].id}; look again"
        return None


def attempt_in_doubt(operation: Operation) -> str | None:
    """The id of the open step's latest attempt whose effect is unknown."""
    step = operation.open_step
    return step.doubts[-1].id if step and step.doubts else None


@dataclass(frozen=True, slots=True)
class RenewProposer(Command[Operation]):
    """Replace the proposer's recorded claims with those of a token that lasts longer."""

    operation_id: str
    actor: Actor

    def run(self, ledger: Ledger) -> Operation:
        operation = ledger.operation(self.operation_id)
        if operation.ending or not renews(self.actor, operation.proposer):
            return operation
        return ledger.record(operation, facts.ProposerRenewed(self.actor))


def renews(new: Actor, old: Actor) -> bool:
    same = (new.issuer, new.tenant, new.subject) == (old.issuer, old.tenant, old.subject)
    return same and (new.expires_ms or 0) > (old.expires_ms or 0)
