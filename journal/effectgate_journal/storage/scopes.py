"""Reading scopes. A scope with no row is an empty one.

In the table of events, the column `task_id` holds the name of the scope that an event changed, so
that one index finds the events of either.
"""

from collections.abc import Iterator

from msgspec.json import Decoder, encode
from msgspec.structs import replace
from sqlalchemy import Connection, bindparam, select

from effectgate_journal.model import scopes
from effectgate_journal.model.events import StoredEvent
from effectgate_journal.model.numbers import TaskNumber, first_seq
from effectgate_journal.model.quarantine import QUARANTINE_SETTING, Quarantine
from effectgate_journal.model.scopes import Loss, Scope, ScopeKey
from effectgate_journal.storage import queries, schema
from effectgate_journal.storage.database import Row
from effectgate_journal.storage.pages import Page
from effectgate_journal.storage.records import streamed

EVENT_TYPES = [str(each.__struct_config__.tag) for each in scopes.ScopeEvent.__subclasses__()]
SCOPE = Decoder(Scope)

_QUARANTINE = Decoder(Quarantine)
_LONGEST_PAGE = 50
"""That many full scopes stay within a page's usual size."""
_scopes, _tasks, _events = schema.scopes.c, schema.tasks.c, schema.events.c
_BY_NAME = select(_scopes.document).where(_scopes.name == bindparam("name"))
_LATEST_QUARANTINE = select(schema.settings.c.value).where(
    schema.settings.c.name == QUARANTINE_SETTING
)
_WITH_QUARANTINE = select(_BY_NAME.scalar_subquery(), _LATEST_QUARANTINE.scalar_subquery())


def row(scope: Scope) -> Row:
    key = scope.key
    return key.name, key.tenant, key.id if key.kind == "task" else None, encode(scope).decode()


def stored(key: ScopeKey, connection: Connection) -> Scope:
    document = connection.scalar(_BY_NAME, {"name": key.name})
    return SCOPE.decode(document) if document else Scope(key)


def every_stored(connection: Connection) -> Iterator[Scope]:
    if schema.is_stored(schema.scopes, connection):
        names = select(_scopes.name).order_by(_scopes.name)
        for (name,) in streamed(connection, names):
            yield SCOPE.decode(connection.execute(_BY_NAME, {"name": name}).scalar_one())


def scope(key: ScopeKey, connection: Connection) -> Scope:
    """The scope as it is now, with its `loss` filled in."""
    document, quarantine = connection.execute(_WITH_QUARANTINE, {"name": key.name}).one()
    found = SCOPE.decode(document) if document else Scope(key)
    return _with_loss(found, quarantine and _QUARANTINE.decode(quarantine).labels_lost, connection)


def page(tenant: str | None, after: str | None, limit: int, connection: Connection) -> Page[Scope]:
    """The scopes of subjects and of open tasks, in the order of `ScopeKey.name`."""
    is_open = select(_tasks.id).where(_tasks.id == _scopes.task_id, _tasks.state == "open")
    query = select(_scopes.document).where(_scopes.task_id.is_(None) | is_open.exists())
    if "\0" in f"{tenant}{after}":  # PostgreSQL would take it for a fault
        return Page([], has_more=False)
    if tenant is not None:
        query = query.where(_scopes.tenant == tenant)
    if after is not None:
        query = query.where(_scopes.name > after)
    limit = min(limit, _LONGEST_PAGE)
    documents = connection.scalars(query.order_by(_scopes.name).limit(limit + 1)).all()
    quarantine = queries.quarantine(connection)
    loss = quarantine.labels_lost if quarantine else None
    items = [_with_loss(SCOPE.decode(each), loss, connection) for each in documents[:limit]]
    return Page(items, len(documents) > limit)


def _with_loss(found: Scope, loss: Loss | None, connection: Connection) -> Scope:
    if loss is None or found.cleared_loss >= loss.seq:
        return found
    if found.key.kind == "task":
        number = connection.scalar(select(_tasks.number).where(_tasks.id == found.key.id))
        if number and first_seq(TaskNumber(number)) > loss.seq:
            return found
    return replace(found, loss=loss)


def scope_at(key: ScopeKey, version: int, connection: Connection) -> Scope | None:
    """The scope as it was at a version. None if it never had it, or its events were pruned."""
    found = rebuilt(key, version, connection)
    return found if found and found.version == version else None


def rebuilt(key: ScopeKey, up_to: int | None, connection: Connection) -> Scope | None:
    """What its events make of it, up to a version or to the end. None if some are missing."""
    found, is_whole = Scope(key), True
    for recorded in _events_of(key, connection):
        event = recorded.event
        if not isinstance(event, scopes.Change) or event.scope != key:
            return None
        if up_to is not None and event.version > up_to:
            break
        follows = is_whole and event.version == found.version + 1
        is_whole = follows or isinstance(event, scopes.Cleared)
        found = scopes.apply(found, event, recorded.at_ms)
    return found if is_whole else None


def _events_of(key: ScopeKey, connection: Connection) -> Iterator[StoredEvent]:
    query = select(schema.events).where(_events.task_id == key.name).order_by(_events.seq)
    after = 0
    while rows := connection.execute(query.where(_events.seq > after).limit(_LONGEST_PAGE)).all():
        yield from map(queries.event_of, rows)
        after = rows[-1].seq
