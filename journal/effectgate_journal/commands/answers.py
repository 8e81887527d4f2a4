"""Whether a proposer is still owed the final answer, which decides what an identical call gets.

Nothing is recorded for a caller that waits and gets its answer. An answer becomes owed only while
the operation is unsettled, so that a late record cannot undo an answer that was given.
"""

from effectgate_journal.commands.command import Command
from effectgate_journal.model import events
from effectgate_journal.model.operation import Operation
from effectgate_journal.storage.transaction import Transaction


def could_owe_answer(operation: Operation) -> bool:
    is_due = not (operation.ending or operation.answer_owed or operation.reopened)
    return is_due and operation.compensates is None


def owe_answer(tx: Transaction, operation: Operation) -> Operation:
    return tx.record(operation, events.AnswerOwed()) if could_owe_answer(operation) else operation


def give_answer(tx: Transaction, operation: Operation) -> Operation:
    is_due = operation.ending and operation.answer_owed
    return tx.record(operation, events.AnswerGiven()) if is_due else operation


class OweAnswer(Command[Operation | None]):
    operation_id: str

    def run(self, tx: Transaction) -> Operation | None:
        operation = tx.find(self.operation_id)
        return operation and owe_answer(tx, operation)


class GiveAnswer(Command[Operation]):
    operation_id: str

    def run(self, tx: Transaction) -> Operation:
        return give_answer(tx, tx.operation(self.operation_id))
