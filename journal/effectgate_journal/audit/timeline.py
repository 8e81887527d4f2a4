"""One operation as its own events tell it, for a receipt to vouch for."""

from hashlib import sha256

from sqlalchemy import Connection, func, select

from effectgate_journal.errors import Refused
from effectgate_journal.model import chain, events
from effectgate_journal.storage import queries, schema

_events, _gaps = schema.events.c, schema.gaps.c


def linked_events(
    number: int, after: int, limit: int, connection: Connection
) -> list[events.StoredEvent]:
    """Raises `Refused` at an event whose hash does not cover it."""
    earlier = schema.events.alias()
    previous = func.coalesce(
        select(earlier.c.hash).where(earlier.c.seq == _events.seq - 1).scalar_subquery(),
        select(func.max(_gaps.hash)).where(_gaps.last_seq == _events.seq - 1).scalar_subquery(),
        "",
    )
    query = select(schema.events, previous.label("previous")).order_by(_events.seq).limit(limit)
    rows = connection.execute(
        query.where(_events.operation_number == number, _events.seq > after)
    ).all()
    for row in rows:
        heading = (row.seq, row.at_ms, row.type, row.tenant, row.operation_id, row.state)
        if chain.link(row.previous, *heading, sha256(row.data.encode()).hexdigest()) != row.hash:
            message = f"event {row.seq} does not match its hash: run `effectgate journal verify`"
            raise Refused("wrong_state", message)
    return [queries.event_of(row) for row in rows]
