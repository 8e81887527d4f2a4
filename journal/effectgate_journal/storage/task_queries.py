"""Reading tasks together with those of their operations that have redacted arguments."""

from collections.abc import Collection

from msgspec.json import Decoder
from sqlalchemy import Connection, select

from effectgate_journal.model.operation import Operation
from effectgate_journal.model.tasks import Task
from effectgate_journal.storage import schema

_OPERATION, _TASK = Decoder(Operation), Decoder(Task)
_operations, _tasks = schema.operations.c, schema.tasks.c


def tasks_by_id(task_ids: Collection[str], connection: Connection) -> list[Task]:
    documents = connection.scalars(select(_tasks.document).where(_tasks.id.in_(task_ids)))
    return [_TASK.decode(each) for each in documents]


def redacting_operations(
    task_ids: Collection[str], tools: Collection[str], connection: Connection
) -> list[Operation]:
    """Those of these tasks that were admitted with `redact` paths, or are calls of these tools."""
    may_redact = _operations.tool.in_(tools) | _operations.document.contains('"redact":')
    query = select(_operations.document).where(_operations.task_id.in_(task_ids), may_redact)
    found = map(_OPERATION.decode, connection.scalars(query))
    return [each for each in found if each.redact or each.tool in tools]
