"""Rebuilding each scope from its events, to compare with what is stored."""

from msgspec import DecodeError
from sqlalchemy import Connection, func, select

from effectgate_journal.audit.findings import Findings
from effectgate_journal.storage import schema, scopes
from effectgate_journal.storage.records import streamed

_events, _scopes = schema.events.c, schema.scopes.c


def check_scopes(connection: Connection, found: Findings) -> None:
    if not schema.is_stored(schema.scopes, connection):
        return
    for stored in streamed(connection, select(schema.scopes)):
        try:
            scope = scopes.SCOPE.decode(stored.document)
            told = scopes.rebuilt(scope.key, None, connection)
            is_explained = scope == told and stored[:-1] == scopes.row(scope)[:-1]
        except DecodeError:
            is_explained = False
        if not is_explained:
            found.add("state", f"scope {stored.name}", "its events do not explain what is stored")
    known = select(_scopes.name).where(_scopes.name == _events.task_id).exists()
    orphans = select(func.min(_events.seq)).where(_events.type.in_(scopes.EVENT_TYPES), ~known)
    for (seq,) in streamed(connection, orphans.group_by(_events.task_id)):
        found.add("state", f"event {seq}", "it belongs to no scope that is stored")
