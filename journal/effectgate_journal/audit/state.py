"""Rebuilding each operation, task and control from its events, to compare with what is stored."""

from collections.abc import Callable, Iterable, Iterator
from heapq import merge
from itertools import groupby
from operator import itemgetter
from typing import Any

from msgspec import DecodeError
from msgspec.json import decode
from sqlalchemy import Connection, Row, select

from effectgate_journal.audit.findings import Findings
from effectgate_journal.errors import IllegalTransition
from effectgate_journal.model import dedup_keys, events, reducer, task_events
from effectgate_journal.model.holds import as_active
from effectgate_journal.model.operation import NO_SKEW, Operation
from effectgate_journal.model.tasks import Task
from effectgate_journal.storage import queries, schema
from effectgate_journal.storage.cache import CONTROL_EVENTS
from effectgate_journal.storage.records import PAGE, streamed, with_tombstone
from effectgate_journal.storage.rows import operation_row, task_row

_events = schema.events.c
_UNREADABLE = (DecodeError, IllegalTransition, IndexError, TypeError)
_UNEXPLAINED = "its events do not explain what is stored"
_OF_TASKS = [str(each.__struct_config__.tag) for each in task_events.TaskEvent.__subclasses__()]


def check_operations(
    connection: Connection,
    found: Findings,
    explained: Callable[[Operation], None],
    advance: Callable[[], None],
) -> None:
    keys: dict[str, str] = {}
    for stored, recorded in _with_events(connection):
        where = f"operation {stored.id if stored else recorded[0].operation_id}"
        operation = _rebuilt(recorded)
        if stored is None:
            found.add("state", where, "it has events, and is not stored")
        elif operation is None or not _is_row(stored, operation):
            found.add("state", where, _UNEXPLAINED)
        else:
            keys.update(dict.fromkeys(dedup_keys.permanent_keys(operation), operation.id))
            explained(operation)
        if len(keys) >= PAGE:
            _check_keys(connection, keys, found)
        advance()
    _check_keys(connection, keys, found)
    detached = _events.operation_id.is_not(None) & _events.operation_number.is_(None)
    for seq in streamed(connection, select(_events.seq).where(detached)):
        found.add("state", f"event {seq[0]}", "it is no longer listed with its operation")


def _with_events(connection: Connection) -> Iterator[tuple[Row[Any] | None, list[Row[Any]]]]:
    """Each operation's row with its events. Either may be missing."""
    rows = streamed(connection, select(schema.operations).order_by(schema.operations.c.number))
    query = select(schema.events).where(_events.operation_number.is_not(None))
    events = streamed(connection, query.order_by(_events.operation_number, _events.seq))
    recorded = ((each.operation_number, None, each) for each in events)
    merged = merge(((each.number, each, None) for each in rows), recorded, key=itemgetter(0))
    for _, group in groupby(merged, itemgetter(0)):
        found = list(group)
        yield found[0][1], [event for *_, event in found if event]


def _rebuilt(recorded: list[Row[Any]]) -> Operation | None:
    try:
        events = [queries.event_of(each) for each in recorded]
        operation = reducer.rebuild(events)
    except _UNREADABLE:
        return None
    return operation if operation and all(e.operation_id == operation.id for e in events) else None


def _is_row(stored: Row[Any], value: Operation | Task) -> bool:
    if isinstance(value, Task):
        expected = task_row(value)
    else:
        expected = operation_row(value, None if value.ending else as_active(value))
    if tuple(stored) == expected:
        return True
    try:  # another release may have written the same document in other bytes
        kept, told = (decode(each, type=type(value)) for each in (stored[-1], expected[-1]))
    except _UNREADABLE:
        return False
    return stored[:-1] == expected[:-1] and kept == told


def _check_keys(connection: Connection, keys: dict[str, str], found: Findings) -> None:
    query = select(schema.dedup_keys).where(schema.dedup_keys.c.digest.in_(keys))
    held: dict[str, str] = dict(connection.execute(query).all())
    for digest, operation_id in keys.items():
        if held.get(digest) != operation_id:
            where = f"operation {operation_id}"
            found.add("state", where, "a key is gone, so it could be repeated")
    keys.clear()


def check_tombstones(connection: Connection, found: Findings, signed_digest: str) -> None:
    listed, held, digest, lost = schema.tombstones.c, schema.dedup_keys.c, "", 0
    query = select(listed.digest, listed.holder_id, held.holder_id.label("now_held_by"))
    query = query.outerjoin_from(schema.tombstones, schema.dedup_keys, held.digest == listed.digest)
    for row in streamed(connection, query.order_by(listed.number)):
        digest = with_tombstone(digest, row.digest, row.holder_id)
        lost += row.holder_id != row.now_held_by
    if lost or digest != signed_digest:
        found.add("state", "tombstones", "they changed after pruning, so a call could be repeated")


def check_tasks(connection: Connection, found: Findings) -> None:
    for stored in streamed(connection, select(schema.tasks)):
        query = select(schema.events).where(_events.task_id == stored.id).order_by(_events.seq)
        try:
            task = _rebuilt_task(map(queries.event_of, connection.execute(query)))
        except _UNREADABLE:
            task = None
        if task is None or not _is_row(stored, task):
            found.add("state", f"task {stored.id}", _UNEXPLAINED)
        elif task.key_digest and queries.key_holder(task.key_digest, connection) != task.id:
            found.add("state", f"task {task.id}", "its key is gone, so it could be opened again")
    known = select(schema.tasks.c.id).where(schema.tasks.c.id == _events.task_id).exists()
    orphans = select(_events.seq).where(_events.type.in_(_OF_TASKS), ~known)
    for row in streamed(connection, orphans):
        found.add("state", f"event {row.seq}", "it belongs to no task that is stored")


def _rebuilt_task(recorded: Iterable[events.StoredEvent]) -> Task | None:
    task = None
    for stored in recorded:
        if isinstance(event := stored.event, task_events.Opened):
            task = event.task
        elif task and isinstance(event, task_events.Change) and event.task_id == task.id:
            task = task_events.apply(task, event, stored.at_ms)
        else:
            return None
    return task


def check_controls(connection: Connection, found: Findings) -> None:
    try:
        told, stored = _controls_rebuilt(connection), _controls_stored(connection)
    except DecodeError:
        return found.add("state", "halts, limits and quarantine", "one of them cannot be read")
    for name in sorted(told.keys() | stored.keys()):
        if told.get(name) != stored.get(name):
            found.add("state", name, _UNEXPLAINED)
    return None


def _controls_rebuilt(connection: Connection) -> dict[str, object]:
    controls: dict[str, object] = {"clock": NO_SKEW}
    query = select(schema.events).where(_events.type.in_(CONTROL_EVENTS)).order_by(_events.seq)
    for row in streamed(connection, query):
        match event := queries.event_of(row).event:
            case events.Halted():
                controls[f"halt {event.halt.id}"] = event.halt
            case events.HaltLifted():
                controls.pop(f"halt {event.halt_id}", None)
            case events.LimitsSet():
                controls[f"service {event.service}"] = (event.version, event.limits)
            case events.GroupingsSet():
                controls[f"`by` of service {event.service}"] = event.groupings or None
            case events.Quarantined() | events.QuarantineReleased():
                controls["quarantine"] = event.quarantine
            case events.ClockJumped():
                controls["clock"] = event.skew
            case events.ToolRenamed():
                controls[f"tool {event.tool}, once {event.former}"] = True
                controls[f"tool {event.former}, once {event.tool}"] = True
    return controls


def _controls_stored(connection: Connection) -> dict[str, object]:
    controls: dict[str, object] = {f"halt {each.id}": each for each in queries.halts(connection)}
    controls |= {f"service {name}": each for name, each in queries.limits(connection).items()}
    for name, groupings in queries.groupings(connection).items():
        controls[f"`by` of service {name}"] = groupings
    for tool, others in queries.renamed_tools(connection).items():
        controls |= {f"tool {tool}, once {other}": True for other in others}
    controls["quarantine"] = queries.quarantine(connection)
    return controls | {"clock": queries.skew(connection)}


def check_revisions(
    connection: Connection, found: Findings, revision_of: Callable[[str], str | None]
) -> None:
    for row in streamed(connection, select(schema.revisions)):
        if revision_of(row.document) != row.revision:
            found.add("state", f"revision {row.revision}", "its plan was changed")
