"""Remembers the reads whose callers left this replica without an answer.

It only says where to look, so that other reads cost no query. The journal decides whether the same
call again gets that operation. If the call goes to another replica, it is simply read again.
"""

from typing import NamedTuple

from effectgate_journal.model.numbers import OperationNumber
from effectgate_journal.model.operation import Operation

_MOST_REMEMBERED = 10_000


class LeftRead(NamedTuple):
    id: str
    number: OperationNumber


class LeftReads:
    def __init__(self) -> None:
        self._by_call: dict[tuple[str | None, ...], LeftRead] = {}

    def add(self, operation: Operation) -> None:
        self.take(operation)
        self._by_call[_call(operation)] = LeftRead(operation.id, operation.number)
        if len(self._by_call) > _MOST_REMEMBERED:
            del self._by_call[next(iter(self._by_call))]

    def take(self, draft: Operation) -> LeftRead | None:
        """Each is given out once, so that two calls made together do not share one answer."""
        return self._by_call.pop(_call(draft), None) if self._by_call else None


def _call(op: Operation) -> tuple[str | None, ...]:
    proposer = op.proposer
    return op.tenant, proposer.subject, proposer.delegation, proposer.task_id, op.call_digest
