"""What a replica reports about an operation. Each raises `Fenced` if it is not the owner."""

from msgspec.structs import replace

from effectgate_journal.commands import outages
from effectgate_journal.commands.command import Command, owned, unchanged
from effectgate_journal.commands.dispatch import waiting
from effectgate_journal.commands.handoffs import keep_accepted, record_finding
from effectgate_journal.commands.scopes import vouch
from effectgate_journal.model import events
from effectgate_journal.model.numbers import ReplicaNumber
from effectgate_journal.model.operation import Fault, Lookup, Operation, Stop
from effectgate_journal.model.scopes import Trusted
from effectgate_journal.rules import breaker
from effectgate_journal.storage.transaction import Transaction


class FinishAttempt(Command[Operation]):
    """Record an attempt's outcome. Submitting it twice records it once."""

    operation_id: str
    replica: ReplicaNumber
    finished: events.AttemptFinished
    stop: Stop | None = None
    shows_health: bool = False
    """The target did the work or refused it for good."""
    vouched: tuple[Trusted, ...] = ()

    def run(self, tx: Transaction) -> Operation:
        operation = owned(tx, self.operation_id, self.replica)
        step = operation.open_step
        if not (step and step.in_flight and step.attempts[-1].id == self.finished.attempt_id):
            return operation
        operation = tx.record(operation, self.finished)
        if self.vouched:
            vouch(tx, operation, self.vouched)
        if self.stop and not operation.ending:
            operation = tx.record(operation, events.Stopped(self.stop))
        if self.finished.fault:
            return outages.note_failure(tx, operation, self.finished.fault)
        if self.shows_health:
            outages.note_answer(tx, operation)
        return operation


class RecordUnreachable(Command[Operation | None]):
    """A read before the send failed. Under an open breaker, the operation waits in the queue.

    It comes back still on trial if the read was only a test, and a real call is overdue.
    """

    seen: Operation
    replica: ReplicaNumber
    fault: Fault
    otherwise: events.Stopped | None
    notes: tuple[events.Note, ...]

    def run(self, tx: Transaction) -> Operation | None:
        if (op := unchanged(tx, self.seen, self.replica)) is None:
            return None
        tx.note(op, self.notes)
        opened = tx.traffic(op.service).breaker
        if self.otherwise is None and opened and breaker.is_call_overdue(opened, tx.now_ms):
            return op
        op = outages.note_failure(tx, op, self.fault)
        if op.kind == "mutation" and tx.traffic(op.service).holds(op.tenant):
            return tx.record(op, waiting(tx, op, breaker.wait(op.service), op.approvals_required))
        return tx.record(op, self.otherwise or events.TurnGiven(op.turn_ms))


class RecordLookup(Command[Operation]):
    operation_id: str
    replica: ReplicaNumber
    looked_up: events.LookedUp

    def run(self, tx: Transaction) -> Operation:
        operation = owned(tx, self.operation_id, self.replica)
        step = operation.open_step
        if operation.ending or step is None or step.name != self.looked_up.step:
            return operation
        lookup = self.looked_up.lookup
        awaited = step.unknown_attempts or (operation.wait and operation.wait.on == "lookup")
        # An effect that was seen counts even if an operator has ruled it out meanwhile.
        if not (awaited or lookup.finding == "applied"):
            return operation
        last = step.last_lookup
        # Its words may have been masked as they were stored.
        same = last and replace(lookup, detail=last.detail, observed=last.observed) == last
        finding = operation.finding
        is_needed = self.looked_up.checks_finding and finding and not finding.checked
        if step.lookups and same and not is_needed:  # it was submitted twice
            return operation
        return self._record(tx, operation, lookup, last)

    def _record(
        self, tx: Transaction, before: Operation, lookup: Lookup, last: Lookup | None
    ) -> Operation:
        step, event = before.steps[before.open_index], self.looked_up
        if lookup.unreachable:
            is_excused = tx.traffic(before.service).holds(before.tenant)
            if is_excused and step.attempts and step.paused_since_ms is None:
                sent_ms = max(step.attempts[-1].started_ms, step.began_ms)
                since_ms = max(last.ended_ms, sent_ms) if last else sent_ms
                event = replace(event, credit_ms=max(lookup.ended_ms - since_ms, 0))
            return tx.record(before, event)
        operation = tx.record(before, event)
        if lookup.finding == "applied":
            outages.note_answer(tx, operation)
        if last and last.unreachable:
            outages.note_reached(tx, operation)
        if operation.keeps_looking and not operation.finding:
            return tx.record(operation, events.ReachedAgain())
        if operation.open_step and not operation.ending and before.accepted_by:
            keep_accepted(tx, operation, before)  # it was accepted while the lookup ran
        return tx.operation(operation.id)


class RecordProbes(Command[Operation]):
    """Record a round, with the verdict that it led to if it was the last."""

    seen: Operation
    replica: ReplicaNumber
    probed: events.Probed
    verified: bool = False
    refuted: bool = False
    handoff: events.HandedOff | None = None

    def run(self, tx: Transaction) -> Operation:
        operation = owned(tx, self.seen.id, self.replica)
        if operation.ending:
            return operation
        run, probed = operation.validation, replace(self.probed, skew=tx.cache.skew)
        if run != self.seen.validation:
            # It was recorded before, or a new run has begun: the verdict lapses, not the evidence.
            is_new = _latest_result(operation) == _latest_result(self.seen)
            if is_new and any(each.verdict != "pass" for each in self.probed.results):
                return tx.record(operation, probed)
            return operation
        # Across a jump of the clock, nobody can tell for how long the probes have passed.
        jumped = run is not None and run.passing_since_ms is not None and run.skew != probed.skew
        operation = tx.record(operation, replace(probed, after_gap=probed.after_gap or jumped))
        if self.verified and not jumped:
            return tx.record(operation, events.Verified())
        if self.refuted:
            if not operation.refuted:
                outages.note_refuted(tx, operation)
            operation = tx.record(operation, events.Refuted())
        if self.handoff:
            operation = outages.hand_off(tx, operation, self.handoff)
        return operation


def _latest_result(operation: Operation) -> tuple[int, int]:
    return len(operation.probes), operation.probes[-1].at_ms if operation.probes else 0


class Conclude(Command[Operation | None]):
    """Record what the driver concluded from the operation as it saw it, if that is still so."""

    seen: Operation
    replica: ReplicaNumber
    changes: tuple[events.Change, ...]
    notes: tuple[events.Note, ...] = ()

    def run(self, tx: Transaction) -> Operation | None:
        operation = unchanged(tx, self.seen, self.replica)
        if operation:
            tx.note(operation, self.notes)
            for change in self.changes:
                if isinstance(change, events.Resolved):
                    operation = record_finding(tx, operation, change)
                elif isinstance(change, events.HandedOff):
                    operation = outages.hand_off(tx, operation, change)
                else:
                    operation = tx.record(operation, change)
        return operation
