"""Recording a target's request for input, its caller's answers, and what became of them.

Any replica can take an answer. Only the one that holds the attempt can pass it on. Each command is
harmless if it runs twice.
"""

from effectgate_journal.commands.command import Command, owned
from effectgate_journal.errors import Refused
from effectgate_journal.model import events
from effectgate_journal.model.lease import Lease
from effectgate_journal.model.numbers import ReplicaNumber
from effectgate_journal.model.operation import Actor, Answer, Operation, Question, Reason
from effectgate_journal.rules.attempt import Intent, Send
from effectgate_journal.rules.inputs import objection_to_answer
from effectgate_journal.storage.transaction import Transaction

_NO_ANSWER = Reason("no_answer", "the caller's client could not answer")


class RequestInput(Command[Operation]):
    """Open a question, unless its attempt is over. Raises `Fenced`."""

    operation_id: str
    replica: ReplicaNumber
    question: Question

    def run(self, tx: Transaction) -> Operation:
        op = owned(tx, self.operation_id, self.replica)
        if op.questions_asked < self.question.number and op.is_running(self.question.attempt_id):
            return tx.record(op, events.InputRequested(self.question))
        return op


class AnswerInput(Command[bool]):
    """Take the first answer to each request. Returns whether it took anything."""

    operation_id: str
    number: int
    actor: Actor
    answers: tuple[Answer, ...] | None
    """None ends the question unanswered."""

    def run(self, tx: Transaction) -> bool:
        op = tx.operation(self.operation_id)
        question, by = op.question, self.actor.subject
        if question is None or question.number != self.number or not question.unanswered:
            return False
        if self.answers is None:
            tx.record(op, events.InputDropped(self.number, _NO_ANSWER, by))
            return True
        if halt := tx.revocation(self.actor, op):
            raise Refused("halted", halt.as_reason.message, operation_id=op.id)
        if new := tuple(each for each in self.answers if each.index in question.unanswered):
            tx.record(op, events.InputAnswered(self.number, by, new))
        return bool(new)


class ReleaseInput(Command[Operation | Reason]):
    """Let the answers go to the target, or return what stands against that. Raises `Fenced`."""

    operation_id: str
    number: int
    lease: Lease
    intent: Intent
    notes: tuple[events.Note, ...]

    def run(self, tx: Transaction) -> Operation | Reason:
        op = owned(tx, self.operation_id, self.lease.replica)
        tx.require_lease(self.lease)
        question, step = op.question, op.open_step
        if not (step and question and question.number == self.number) or question.unanswered:
            return Reason("question_closed", "the request for input is no longer open")
        tx.note(op, self.notes)
        send = Send(tx, op, step, self.intent)
        if objection := objection_to_answer(tx, send):
            tx.record(op, events.InputDropped(self.number, objection))
            return objection
        return tx.record(op, events.InputReleased(self.number, send.approvers))


class ConfirmAttempt(Command[Operation | Reason]):
    """As `ReleaseInput`, for an attempt that goes on with no question of its own."""

    operation_id: str
    lease: Lease
    intent: Intent
    notes: tuple[events.Note, ...]

    def run(self, tx: Transaction) -> Operation | Reason:
        op = owned(tx, self.operation_id, self.lease.replica)
        tx.require_lease(self.lease)
        if not (op.open_step and op.is_running(self.intent.attempt_id)):
            return Reason("attempt_lost", "the attempt is over")
        tx.note(op, self.notes)
        return objection_to_answer(tx, Send(tx, op, op.open_step, self.intent)) or op


class DropInput(Command[None]):
    """End a question with nothing passed on, if it is still open."""

    operation_id: str
    dropped: events.InputDropped
    notes: tuple[events.Note, ...] = ()

    def run(self, tx: Transaction) -> None:
        op = tx.find(self.operation_id)
        if op and op.question and op.question.number == self.dropped.number:
            tx.note(op, self.notes)
            tx.record(op, self.dropped)
