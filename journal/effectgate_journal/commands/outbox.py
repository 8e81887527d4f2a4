"""The events are the outbox: each receiver has a durable place in them.

An event commits with the change it tells of, and events have one order with no gaps. So whatever
lies past a receiver's cursor is still owed to it, whichever replica wrote it and whoever has died
since. One replica at a time holds a cursor, for the length of one delivery.
"""

from collections.abc import Collection
from dataclasses import dataclass

from msgspec.json import Decoder, encode
from msgspec.structs import replace
from sqlalchemy import Connection, select

from effectgate_journal.commands.command import Command
from effectgate_journal.model import events
from effectgate_journal.model.operation import Value
from effectgate_journal.model.states import State
from effectgate_journal.storage import queries, schema
from effectgate_journal.storage.transaction import Transaction

MOST_PENDING = 100
"""With this many undelivered the cursor stands still, and the rest wait in the events."""

_PREFIX = "outbox:"
_EVENTS_SCANNED = 10_000
_settings, _events, _replicas = schema.settings.c, schema.events.c, schema.replicas.c


class Pending(Value, frozen=True):
    """An event that the cursor has passed, and that is not delivered yet."""

    seq: int
    at_ms: int
    failures: int = 0
    due_ms: int = 0


class Cursor(Value, frozen=True):
    seq: int
    pending: tuple[Pending, ...] = ()
    holder: int | None = None
    held_until_ms: int = 0


_CURSOR = Decoder(Cursor)
_EVENT: Decoder[events.Event] = Decoder(events.Event)


@dataclass(frozen=True, slots=True)
class Unread:
    cursor: Cursor
    events: list[tuple[Pending, str | None, events.Event]]
    """Each with its tenant."""
    through: int
    """No other event that was asked for lies between the cursor and this one."""


def cursors(connection: Connection) -> dict[str, Cursor]:
    rows = connection.execute(select(schema.settings).where(_settings.name.startswith(_PREFIX)))
    return {row.name.removeprefix(_PREFIX): _CURSOR.decode(row.value) for row in rows}


def unread(receiver: str, types: Collection[str], connection: Connection) -> Unread | None:
    """The next events of these types, and the proposals that began by waiting for approval.

    None if the receiver has not subscribed.
    """
    cursor = cursors(connection).get(receiver)
    if cursor is None:
        return None
    through = min(queries.last_seq(connection), cursor.seq + _EVENTS_SCANNED)
    begins_waiting = (_events.type == "proposed") & (_events.state == State.AWAITING_APPROVAL.value)
    query = select(_events.seq, _events.at_ms, _events.tenant, _events.data).where(
        _events.seq > cursor.seq, _events.seq <= through, _events.type.in_(types) | begins_waiting
    )
    rows = connection.execute(query.order_by(_events.seq))
    found = [(Pending(row.seq, row.at_ms), row.tenant, _EVENT.decode(row.data)) for row in rows]
    return Unread(cursor, found, through)


@dataclass(frozen=True, slots=True)
class Subscribe(Command[None]):
    """A receiver that is new to the journal is owed what happens from now on.

    It is also told of a quarantine in force, since what caused that may have lost its cursor.
    """

    receivers: frozenset[str]

    def run(self, tx: Transaction) -> None:
        for receiver in sorted(self.receivers - cursors(tx.connection).keys()):
            # From before this transaction, which may itself be imposing a quarantine.
            start = queries.last_seq(tx.connection)
            _save(tx, receiver, Cursor(start, _quarantine(tx.connection)))


def _quarantine(connection: Connection) -> tuple[Pending, ...]:
    latest = queries.quarantine(connection)
    if latest is None or latest.release:
        return ()
    query = select(_events.seq, _events.at_ms).where(_events.type == "quarantined")
    rows = connection.execute(query.where(_events.at_ms == latest.at_ms))
    return tuple(Pending(row.seq, row.at_ms) for row in rows)


@dataclass(frozen=True, slots=True)
class Claim(Command[Pending | None]):
    """Move the cursor over what was read, and take the longest due, unless another holds it."""

    receiver: str
    replica: int
    hold_ms: int
    read_from: int
    wanted: tuple[Pending, ...]
    through: int

    def run(self, tx: Transaction) -> Pending | None:
        cursor = cursors(tx.connection).get(self.receiver)
        if cursor is None or self._is_anothers(tx, cursor):
            return None
        if cursor.seq == self.read_from:
            room = MOST_PENDING - len(cursor.pending)
            taken, left = self.wanted[:room], self.wanted[room:]
            cursor = Cursor(left[0].seq - 1 if left else self.through, cursor.pending + taken)
        due = [each for each in cursor.pending if each.due_ms <= tx.now_ms]
        if due:
            until_ms = tx.now_ms + self.hold_ms
            cursor = replace(cursor, holder=self.replica, held_until_ms=until_ms)
        _save(tx, self.receiver, cursor)
        return min(due, key=lambda each: each.due_ms, default=None)

    def _is_anothers(self, tx: Transaction, cursor: Cursor) -> bool:
        if cursor.holder in (None, self.replica) or cursor.held_until_ms <= tx.now_ms:
            return False
        alive = select(_replicas.number).where(_replicas.number == cursor.holder)
        return tx.connection.scalar(alive) is not None


@dataclass(frozen=True, slots=True)
class Settle(Command[None]):
    """End a delivery, and let go of the cursor."""

    receiver: str
    replica: int
    seq: int
    retry_after_ms: int | None
    """None if it is done with."""

    def run(self, tx: Transaction) -> None:
        cursor = cursors(tx.connection).get(self.receiver)
        if cursor is None:
            return
        pending = []
        for each in cursor.pending:
            if each.seq != self.seq:
                pending.append(each)
            elif self.retry_after_ms is not None:
                due_ms = tx.now_ms + self.retry_after_ms
                pending.append(replace(each, failures=each.failures + 1, due_ms=due_ms))
        holder = None if cursor.holder == self.replica else cursor.holder
        _save(tx, self.receiver, replace(cursor, pending=tuple(pending), holder=holder))


def _save(tx: Transaction, receiver: str, cursor: Cursor) -> None:
    tx.put(schema.settings, [(_PREFIX + receiver, encode(cursor).decode())])
