"""An operation or a task as its table's row: its document, and the columns it is found by."""

from msgspec.json import Encoder

from effectgate_journal.model.holds import ActiveOperation
from effectgate_journal.model.operation import Operation
from effectgate_journal.model.tasks import Task
from effectgate_journal.storage.database import Row

_encode = Encoder().encode


def operation_row(op: Operation, active: ActiveOperation | None) -> Row:
    return (
        op.number,
        op.id,
        op.tenant,
        op.proposer.subject,
        op.tool,
        op.service,
        op.task_id,
        op.state.value,
        op.created_ms,
        op.settled_ms,
        _encode(active).decode() if active else None,
        _encode(op).decode(),
    )


def task_row(task: Task) -> Row:
    return (
        task.number,
        task.id,
        task.tenant,
        task.kind,
        task.state,
        task.updated_ms,
        task.due_ms if task.state == "open" else None,
        _encode(task).decode(),
    )
