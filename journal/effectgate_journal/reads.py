"""Every read that the journal offers, as in `await journal.read.operation(id)`.

A read runs beside the writer and sees only what has been committed. Each one raises
`JournalUnavailable` if the database does not answer. The types that reads take and return are
exported here, so that callers need not import `storage`.
"""

from collections.abc import Callable, Collection, Coroutine, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeVar, TypeVarTuple

from sqlalchemy import Connection

from effectgate_journal.commands import outbox, sessions
from effectgate_journal.model.events import StoredEvent
from effectgate_journal.model.operation import Operation
from effectgate_journal.model.quarantine import Quarantine
from effectgate_journal.model.scopes import Scope, ScopeKey
from effectgate_journal.storage import (
    attention,
    identity,
    locations,
    queries,
    recounts,
    scopes,
    timing,
    verified_calls,
)
from effectgate_journal.storage.attention import Need
from effectgate_journal.storage.database import Database
from effectgate_journal.storage.pages import Page
from effectgate_journal.storage.queries import TENANT_STRIDE, Filter
from effectgate_journal.storage.records import Entry
from effectgate_journal.storage.timing import Course
from effectgate_journal.storage.verified_calls import Backlog, IndexEntry

__all__ = [
    "TENANT_STRIDE",
    "Backlog",
    "Course",
    "Entry",
    "Filter",
    "IndexEntry",
    "Need",
    "Page",
    "Reads",
    "all_events",
]

T = TypeVar("T")
Args = TypeVarTuple("Args")

_EVENTS_SCANNED = 10_000
_PAST_SCOPES = 64


class Reads:
    def __init__(self, database: Database) -> None:
        def bind(
            query: Callable[[*Args, Connection], T],
        ) -> Callable[[*Args], Coroutine[Any, Any, T]]:
            return lambda *args: database.read(lambda connection: query(*args, connection))

        self.operation = bind(queries.operation)
        self.operations = bind(queries.operations)
        self.operations_by_id = bind(queries.operations_by_id)
        self.services_of = bind(queries.services_of)
        self.redacting_operations = bind(queries.redacting_operations)
        self.needs = bind(attention.needs)
        self.task = bind(queries.task)
        self.tasks = bind(queries.tasks)
        self.tasks_by_id = bind(queries.tasks_by_id)
        self.overdue_tasks = bind(queries.overdue_tasks)
        self.scope = bind(scopes.scope)
        self.scope_at = bind(scopes.scope_at)
        self.scopes = bind(scopes.page)
        self.uncounted = bind(recounts.page)
        self.key_holder = bind(queries.key_holder)
        self.events_of = bind(queries.events_of)
        self.linked_events = bind(queries.linked_events)
        self.feed = bind(queries.feed)
        self.outages_begun = bind(queries.outages_begun)
        self.tools_sent_since = bind(queries.tools_sent_since)
        self.tools_sent_since_attempt = bind(queries.tools_sent_since_attempt)
        self.verified_call = bind(verified_calls.find)
        self.verified_backlog = bind(verified_calls.backlog)
        self.last_seq = bind(queries.last_seq)
        self.courses = bind(timing.courses)
        self.refusals = bind(timing.refusals)
        self.halts = bind(queries.halts)
        self.halts_on = bind(queries.halts_on)
        self.quarantine = bind(queries.quarantine)
        self.quarantine_in_force = bind(_quarantine_in_force)
        self.revision = bind(queries.revision)
        self.replica_name = bind(queries.replica_name)
        self.identity = bind(identity.read)
        self.cursors = bind(_cursors)
        self.unread = bind(_unread)
        self.session = bind(_session)


def _quarantine_in_force(connection: Connection) -> Quarantine | None:
    latest = queries.quarantine(connection)
    return latest if latest and latest.release is None else None


def _cursors(connection: Connection) -> dict[str, outbox.Cursor]:
    return queries.json_settings(outbox.PREFIX, outbox.Cursor, connection)


def _unread(
    receiver: str, types: Collection[str], connection: Connection
) -> tuple[outbox.Cursor, list[StoredEvent], int] | None:
    """A receiver's cursor, its next events, and how far they were sought. None if unsubscribed."""
    cursor = queries.json_setting(outbox.PREFIX + receiver, outbox.Cursor, connection)
    if cursor is None:
        return None
    through = min(queries.last_seq(connection), cursor.after_seq + _EVENTS_SCANNED)
    return cursor, queries.notable_events(types, cursor.after_seq, through, connection), through


def _session(session_id: str, connection: Connection) -> sessions.Session | None:
    return queries.json_setting(sessions.PREFIX + session_id, sessions.Session, connection)


@contextmanager
def past_scopes(url: str) -> Iterator[Callable[[ScopeKey, int], Scope | None]]:
    """Gives `scope_at` for a journal that need not be open."""
    with locations.read_only(url) as connection:
        yield lru_cache(_PAST_SCOPES)(
            lambda key, version: scopes.scope_at(key, version, connection)
        )


def all_events(url: str) -> Iterator[tuple[StoredEvent, Operation | None]]:
    """Every event with its operation, oldest first, from a journal that need not be open."""
    with locations.read_only(url) as connection:
        yield from queries.all_events(connection)
