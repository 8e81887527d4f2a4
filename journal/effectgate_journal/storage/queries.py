"""The queries that read the journal. Each takes the connection last, for `reads` to bind."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, TypeVar

import sqlalchemy as sa
from msgspec.json import Decoder, decode
from sqlalchemy import Connection, select

from effectgate_journal.errors import Refused
from effectgate_journal.model import events
from effectgate_journal.model.groupings import GROUPINGS_SETTING, Grouping
from effectgate_journal.model.halts import Halt
from effectgate_journal.model.limits import Limits
from effectgate_journal.model.numbers import OperationNumber, ReplicaNumber, first_seq
from effectgate_journal.model.operation import Moment, Operation, Skew
from effectgate_journal.model.quarantine import QUARANTINE_SETTING, Quarantine
from effectgate_journal.model.states import TERMINAL, State
from effectgate_journal.model.tasks import Task
from effectgate_journal.storage import records, schema
from effectgate_journal.storage.pages import Page, first_rows, newest_first, size_of, that_fit

T = TypeVar("T")

OPERATION = Decoder(Operation)
_TASK = Decoder(Task)
_EVENT: Decoder[events.Event] = Decoder(events.Event)
_operations, _events = schema.operations.c, schema.events.c
_tasks = schema.tasks.c
_TASK_BY_ID = select(_tasks.document).where(_tasks.id == sa.bindparam("id"))
OPERATION_BY_ID = select(_operations.document).where(_operations.id == sa.bindparam("id"))

SKEW_SETTING, RENAMES_SETTING = "clock_skew", "renamed_tools"

_MOST_EVENTS_SCANNED = 100_000
_MAY_SHOW_AN_EFFECT = (
    *("attempt_started", "input_released", "attempt_finished"),
    *("looked_up", "probed", "resolved"),
)

TENANT_STRIDE = 20_000
"""One tenant's events have no index, so one page looks no further than this."""


@dataclass(frozen=True, slots=True)
class Filter:
    """Each field that is set narrows the list."""

    tenant: str | None = None
    subject: str | None = None
    state: State | None = None
    tool: str | None = None
    service: str | None = None
    task_id: str | None = None
    unresolved: bool | None = None


def operation(operation_id: str, connection: Connection) -> Operation | None:
    if "\0" in operation_id:  # PostgreSQL would take it for a fault; nothing is stored under one
        return None
    document = connection.scalar(OPERATION_BY_ID, {"id": operation_id})
    return OPERATION.decode(document) if document else None


def operations(
    wanted: Filter, before: int | None, limit: int, connection: Connection
) -> Page[Operation]:
    """Newest first, from just below the operation number `before`. Large ones make it shorter."""
    names = ("task_id", "state", "subject", "tool", "service", "tenant")
    given = {name: str(value) for name in names if (value := getattr(wanted, name)) is not None}
    if any("\0" in value for value in given.values()):
        return Page([], has_more=False)
    older = [] if before is None else [_operations.number < before]
    query = select(_operations.number).where(*older)
    is_settled = _operations.seat.is_(None)
    if wanted.unresolved is False:
        query = query.where(is_settled)
    if wanted.unresolved or (wanted.state and wanted.state not in TERMINAL):
        # These are few, and have an index. The others' are hidden, or SQLite might choose one.
        matches = (_operations[name].concat("") == value for name, value in given.items())
        query = query.where(~is_settled, *matches)
    else:
        indexed: list[sa.ColumnElement[bool]] = [
            (_operations[name] == value) & (is_settled if name == "state" else sa.true())
            for name, value in given.items()
        ]
        if len(indexed) > 1 and connection.dialect.name == "sqlite" and wanted.unresolved is None:
            # It would follow one index and read every row. This merges the indexes alone.
            common = sa.intersect(*(select(_operations.number).where(at, *older) for at in indexed))
            indexed = [_operations.number.in_(common.order_by(sa.desc("number")).limit(limit + 1))]
        query = query.where(*indexed)
    return newest_first(query, OPERATION, limit, connection)


def task(task_id: str, connection: Connection) -> Task | None:
    document = None if "\0" in task_id else connection.scalar(_TASK_BY_ID, {"id": task_id})
    return _TASK.decode(document) if document else None


def tasks_with_tokens(now: Moment, connection: Connection) -> list[str]:
    """The ids of the tasks that have a token which has not expired."""
    document = _tasks.document
    query = select(document).where(document.contains('"tokens":[{')).order_by(_tasks.number)
    found = (_TASK.decode(each) for (each,) in records.streamed(connection, query))
    return [task.id for task in found if any(each.lasts_until(now) for each in task.tokens)]


def tasks(
    wanted: Mapping[str, str | None], before: int | None, limit: int, connection: Connection
) -> Page[Task]:
    """Newest first, narrowed by whichever of tenant, kind and state is given."""
    matches = (_tasks[name] == value for name, value in wanted.items() if value)
    older = [] if before is None else [_tasks.number < before]
    return newest_first(select(_tasks.number).where(*matches, *older), _TASK, limit, connection)


def overdue_tasks(now_ms: int, connection: Connection) -> tuple[str, ...]:
    return tuple(connection.scalars(select(_tasks.id).where(_tasks.due_ms <= now_ms).limit(200)))


def key_holder(digest: str, connection: Connection) -> str | None:
    return _value_under(digest, schema.dedup_keys, connection)


def events_of(
    number: OperationNumber, after: int, limit: int, connection: Connection
) -> Page[events.StoredEvent]:
    wanted = (_events.operation_number == number, _events.seq > after)
    sizes = select(_events.seq, size_of(_events.data, connection)).where(*wanted)
    seqs, has_more = first_rows(sizes.order_by(_events.seq), limit, connection)
    query = select(schema.events).where(_events.seq.in_(seqs)).order_by(_events.seq)
    return Page([event_of(row) for row in connection.execute(query)], has_more)


def linked_events(
    number: OperationNumber, after: int, limit: int, connection: Connection
) -> list[events.StoredEvent]:
    """An operation's events, for a receipt. Raises `Refused` if one does not match its hash."""
    earlier, gaps = schema.events.alias(), schema.gaps.c
    previous = sa.func.coalesce(
        select(earlier.c.hash).where(earlier.c.seq == _events.seq - 1).scalar_subquery(),
        select(sa.func.max(gaps.hash)).where(gaps.last_seq == _events.seq - 1).scalar_subquery(),
        "",
    )
    query = select(schema.events, previous.label("previous")).order_by(_events.seq).limit(limit)
    wanted = _events.operation_number == number, _events.seq > after
    rows = connection.execute(query.where(*wanted)).all()
    for row in rows:
        heading = (row.seq, row.at_ms, row.type, row.tenant, row.operation_id, row.state)
        if records.link(row.previous, heading, sha256(row.data.encode()).hexdigest()) != row.hash:
            message = f"event {row.seq} does not match its hash: run `effectgate journal verify`"
            raise Refused("wrong_state", message)
    return [event_of(row) for row in rows]


def feed(
    tenant: str | None, after: int, limit: int, connection: Connection
) -> list[tuple[events.StoredEvent, Operation | None]]:
    """In commit order, each with its operation. Writers take turns, so none is ever skipped."""
    heads = select(_events.seq, size_of(_events.data, connection)).where(_events.seq > after)
    if tenant is not None:
        heads = heads.where(_events.tenant == tenant, _events.seq <= after + TENANT_STRIDE)
    seqs, _ = first_rows(heads.order_by(_events.seq), limit, connection)
    about = sa.func.coalesce(_events.operation_id, _events.task_id)
    heads_that_fit = heads.add_columns(about).where(_events.seq.in_(seqs))
    found = connection.execute(heads_that_fit.order_by(_events.seq)).all()
    # An event is shown with the help of its operation or task, which a page reads once. The first
    # event's is read in any case, so it does not count.
    ids, uncounted = {of for *_, of in found if of and of != found[0][2]}, dict[str, int]()
    for table in _operations, _tasks:
        sizes = select(table.id, size_of(table.document, connection)).where(table.id.in_(ids))
        uncounted.update(connection.execute(sizes).all())
    seqs, _ = that_fit([(seq, size + uncounted.pop(of, 0)) for seq, size, of in found], limit)
    query = select(schema.events).where(_events.seq.in_(seqs)).order_by(_events.seq)
    rows = connection.execute(query).all()
    numbers = {row.operation_number for row in rows} - {None}
    documents = select(_operations.document).where(_operations.number.in_(numbers))
    known = {each.number: each for each in map(OPERATION.decode, connection.scalars(documents))}
    return [(event_of(row), known.get(row.operation_number)) for row in rows]


def notable_events(
    types: Collection[str], after: int, through: int, connection: Connection
) -> list[events.StoredEvent]:
    """Events of these types, and the proposals that began by waiting for approval."""
    begins_waiting = (_events.type == "proposed") & (_events.state == State.AWAITING_APPROVAL.value)
    wanted = _events.seq > after, _events.seq <= through, _events.type.in_(types) | begins_waiting
    query = select(schema.events).where(*wanted).order_by(_events.seq)
    return [event_of(row) for row in connection.execute(query)]


def outages_begun(
    after: int, through: int, until_ms: int, connection: Connection
) -> list[events.StoredEvent]:
    wanted = _events.seq > after, _events.seq <= through, _events.at_ms <= until_ms
    query = select(schema.events).where(*wanted, _events.type == "outage_began")
    return [event_of(row) for row in connection.execute(query)]


def all_events(connection: Connection) -> Iterator[tuple[events.StoredEvent, Operation | None]]:
    """The whole journal, a page at a time."""
    after = 0
    while page := feed(None, after, 500, connection):
        yield from page
        after = page[-1][0].seq


def tools_sent_since(
    number: OperationNumber, connection: Connection
) -> list[tuple[str, str, str]] | None:
    """Each tool that may have reached a target since that admission, with its tenant and subject.

    None if too much has happened since to look through.
    """
    return _tools_sent_after(first_seq(number), connection)


def tools_sent_since_attempt(
    number: OperationNumber, connection: Connection
) -> list[tuple[str, str, str]] | None:
    """As `tools_sent_since`, from that operation's first attempt. Empty if it has made none."""
    attempts = _events.operation_number == number, _events.type == "attempt_started"
    seq = connection.scalar(select(_events.seq).where(*attempts).order_by(_events.seq).limit(1))
    return [] if seq is None else _tools_sent_after(seq, connection)


def _tools_sent_after(seq: int, connection: Connection) -> list[tuple[str, str, str]] | None:
    if last_seq(connection) - seq > _MOST_EVENTS_SCANNED:
        return None
    since = _events.seq > seq, _events.type.in_(_MAY_SHOW_AN_EFFECT)
    sent = _operations.number.in_(select(_events.operation_number).where(*since))
    query = select(_operations.tool, _operations.tenant, _operations.subject).where(sent)
    return [(each.tool, each.tenant, each.subject) for each in connection.execute(query.distinct())]


def halts(connection: Connection) -> list[Halt]:
    documents = connection.scalars(select(schema.halts.c.document))
    return sorted((decode(each, type=Halt) for each in documents), key=lambda halt: halt.at_ms)


def halts_on(operation: Operation, connection: Connection) -> list[Halt]:
    renamed = renamed_tools(connection)
    return [halt for halt in halts(connection) if halt.stops(operation, renamed)]


def setting(name: str, connection: Connection) -> str | None:
    return _value_under(name, schema.settings, connection)


def json_setting(name: str, kind: type[T], connection: Connection) -> T | None:
    document = setting(name, connection)
    return decode(document, type=kind) if document else None


def json_settings(prefix: str, kind: type[T], connection: Connection) -> dict[str, T]:
    """The settings whose names begin with `prefix`, by the rest of their names."""
    query = select(schema.settings).where(schema.settings.c.name.startswith(prefix))
    rows = connection.execute(query)
    return {name.removeprefix(prefix): decode(value, type=kind) for name, value in rows}


def quarantine(connection: Connection) -> Quarantine | None:
    """The latest quarantine, even if it has been released."""
    return json_setting(QUARANTINE_SETTING, Quarantine, connection)


def skew(connection: Connection) -> Skew:
    return json_setting(SKEW_SETTING, Skew, connection) or Skew()


def renamed_tools(connection: Connection) -> dict[str, list[str]]:
    """The other names that each renamed tool has had."""
    return json_setting(RENAMES_SETTING, dict[str, list[str]], connection) or {}


def limits(connection: Connection) -> dict[str, tuple[int, Limits]]:
    """Each service's limits, with their version."""
    rows = connection.execute(select(schema.services))
    return {row.name: (row.version, decode(row.limits, type=Limits)) for row in rows}


def groupings(connection: Connection) -> dict[str, tuple[Grouping, ...]]:
    """Those of each service that has a limit with `by`."""
    return json_setting(GROUPINGS_SETTING, dict[str, tuple[Grouping, ...]], connection) or {}


def last_seq(connection: Connection) -> int:
    return connection.scalar(select(sa.func.max(_events.seq))) or 0


def event_count(connection: Connection) -> int:
    return connection.scalar(select(sa.func.count()).select_from(schema.events)) or 0


def replica_name(number: ReplicaNumber, connection: Connection) -> str | None:
    joined = _events.seq == first_seq(number), _events.type == "replica_joined"
    data = connection.scalar(select(_events.data).where(*joined))
    return decode(data, type=events.ReplicaJoined).name if data else None


def operations_by_id(ids: Iterable[str], connection: Connection) -> dict[str, Operation]:
    documents = connection.scalars(select(_operations.document).where(_operations.id.in_(ids)))
    return {each.id: each for each in map(OPERATION.decode, documents)}


def services_of(ids: Collection[str], connection: Connection) -> dict[str, str]:
    query = select(_operations.id, _operations.service).where(_operations.id.in_(ids))
    return {row.id: row.service for row in connection.execute(query)}


def tasks_by_id(task_ids: Collection[str], connection: Connection) -> list[Task]:
    documents = connection.scalars(select(_tasks.document).where(_tasks.id.in_(task_ids)))
    return [_TASK.decode(each) for each in documents]


def redacting_operations(
    task_ids: Collection[str], tools: Collection[str], connection: Connection
) -> list[Operation]:
    """Those of these tasks that were admitted with `redact` paths, or are calls of these tools."""
    may_redact = _operations.tool.in_(tools) | _operations.document.contains('"redact":')
    query = select(_operations.document).where(_operations.task_id.in_(task_ids), may_redact)
    found = map(OPERATION.decode, connection.scalars(query))
    return [each for each in found if each.redact or each.tool in tools]


def revision(name: str, connection: Connection) -> str | None:
    return _value_under(name, schema.revisions, connection)


def _value_under(key: str, table: sa.Table, connection: Connection) -> str | None:
    keys, values = table.columns
    value: str | None = connection.scalar(select(values).where(keys == key))
    return value


def event_of(row: sa.Row[Any]) -> events.StoredEvent:
    event = _EVENT.decode(row.data)
    return events.StoredEvent(
        row.seq, row.at_ms, row.tenant, row.operation_id, row.state, event, row.hash
    )
