"""Verifying a whole live journal or backup."""

from collections.abc import Callable, Set

from sqlalchemy import Connection, func, select

from effectgate_journal.audit import state
from effectgate_journal.audit.events import ChainCheck
from effectgate_journal.audit.findings import Findings
from effectgate_journal.audit.scopes import check_scopes
from effectgate_journal.audit.value_windows import ValueWindowCheck
from effectgate_journal.audit.windows import WindowCheck
from effectgate_journal.commands.restoring import explains
from effectgate_journal.model.operation import Operation
from effectgate_journal.storage import queries, records, schema
from effectgate_journal.storage.witness import Mark


def size(connection: Connection) -> int:
    """About how many times `check` will call `advance`."""
    operations = connection.scalar(select(func.count()).select_from(schema.operations))
    return queries.event_count(connection) + (operations or 0)


def check(
    connection: Connection,
    trusted: Set[str],
    mark: Mark | None,
    revision_of: Callable[[str], str | None],
    advance: Callable[[], None],
) -> Findings:
    """`mark` must have been read before the connection's snapshot began."""
    chain = ChainCheck(queries.setting("deployment", connection) or "", trusted)
    for record in records.stored(connection):
        chain.take(record)
        advance()
    found = chain.finish()
    windows, value_windows = WindowCheck(connection), ValueWindowCheck(connection)

    def count(operation: Operation) -> None:
        windows.take(operation)
        value_windows.take(operation)

    state.check_operations(connection, found, count, advance)
    windows.finish(found)
    value_windows.finish(found)
    pruning = chain.last_pruning
    state.check_tombstones(connection, found, pruning.tombstones_digest if pruning else "")
    state.check_tasks(connection, found)
    check_scopes(connection, found)
    state.check_controls(connection, found)
    state.check_revisions(connection, found, revision_of)
    if mark and contradicts(mark, connection):
        if mark.seq > found.last_seq:
            where = f"events {found.last_seq + 1} to {mark.seq}"
            found.add("truncated", where, "the witness saw them, and they are not there")
        else:
            found.add("edited", f"event {mark.seq}", "it is not the one that the witness saw")
    return found


def contradicts(mark: Mark, connection: Connection) -> bool:
    return not mark.is_in(connection) and not explains(queries.quarantine(connection), mark)
