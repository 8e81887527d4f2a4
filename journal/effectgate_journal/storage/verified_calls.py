"""The indexes that find an earlier call for a grant's `after`, without a scan.

Each distinct `after` has an index. The gateway fills it from the events, since only the gateway can
read redacted arguments, and a cursor in the settings says how far it has come. A new `after` thus
covers the calls that were made before it was written, and costs nothing until then.

An entry only points at an operation, which is then judged as it is now. So an entry that is out of
date, or whose operation was pruned, allows nothing.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, delete, select, tuple_

from effectgate_journal.model.numbers import OperationNumber
from effectgate_journal.model.operation import Moment, Operation
from effectgate_journal.rules.earlier_calls import counts
from effectgate_journal.storage import queries, schema
from effectgate_journal.storage.pages import first_rows, size_of

CURSOR_PREFIX = "verified_calls:"

_CHANGES = ("verified", "reopened", "compensated")
_EVENTS_PER_PAGE = 20_000
_CALLS_PER_PAGE = 200
_MOST_CANDIDATES = 1000
"""Only calls whose compensation is under way or has failed are passed over, so this is ample."""
_CLOCK_SLACK_MS = 60_000

_entries, _events, _operations = schema.verified_calls.c, schema.events.c, schema.operations.c
_BY_NUMBER = select(_operations.document).where(_operations.number == bindparam("number"))
_CANDIDATES = (
    select(_entries.number)
    .where(_entries.digest == bindparam("digest"), _entries.expires_ms >= bindparam("now"))
    .order_by(_entries.expires_ms.desc())
    .limit(_MOST_CANDIDATES)
)


class IndexEntry(NamedTuple):
    number: OperationNumber
    digest: str
    """Of the index's name, the call's tenant and its values for `same`."""
    expires_ms: int


@dataclass(frozen=True, slots=True)
class Backlog:
    """The next run of events that an index has not taken in."""

    after_seq: int
    through_seq: int
    last_seq: int
    """The journal's latest event."""
    changed: list[Operation]
    """The calls of its tool that those events verified, reopened or compensated."""


def find(
    digests: Collection[str],
    within_ms: int,
    undoes: str | None,
    now: Moment,
    connection: Connection,
) -> Operation | None:
    """The latest call under one of the digests that still counts."""
    by_id = partial(queries.operation, connection=connection)
    for digest in digests:
        for number in connection.scalars(_CANDIDATES, {"digest": digest, "now": now.ms}).all():
            document = connection.scalar(_BY_NUMBER, {"number": number})
            op = queries.OPERATION.decode(document) if document else None
            if op and counts(op, within_ms, now, by_id, undoes):
                return op
    return None


def backlog(index: str, tool: str, since_ms: int, connection: Connection) -> Backlog:
    """Calls that were verified before `since_ms` may be left out."""
    after = queries.json_setting(CURSOR_PREFIX + index, int, connection) or 0
    last = queries.last_seq(connection)
    start = _skip_old(after, last, since_ms - _CLOCK_SLACK_MS, connection)
    through = min(last, start + _EVENTS_PER_PAGE)
    # Only the events' own key may be used. Through the tool's index, SQLite would read every call.
    of_event = _operations.number == _events.operation_number, _operations.tool.concat("") == tool
    size = select(size_of(_operations.document, connection)).where(*of_event).scalar_subquery()
    wanted = _events.seq > start, _events.seq <= through, _events.type.in_(_CHANGES)
    sizes = select(_events.seq, size).where(*wanted, size.is_not(None)).order_by(_events.seq)
    seqs, has_more = first_rows(sizes, _CALLS_PER_PAGE, connection)
    if not seqs:
        return Backlog(after, through, last, [])
    numbers = select(_events.operation_number).where(_events.seq.in_(seqs))
    documents = select(_operations.document).where(_operations.number.in_(numbers))
    changed = [*map(queries.OPERATION.decode, connection.scalars(documents))]
    return Backlog(after, seqs[-1] if has_more else through, last, changed)


def _skip_old(after: int, last: int, before_ms: int, connection: Connection) -> int:
    """Bisect a long backlog for an event from before that time.

    Whatever the clock did, the events before such a one are older still, as `age_ms` counts.
    """
    low, high = after, last
    while high - low > _EVENTS_PER_PAGE:
        middle = (low + high) // 2
        probe = select(_events.seq, _events.at_ms).where(_events.seq >= middle)
        seq, at_ms = connection.execute(probe.order_by(_events.seq).limit(1)).one()
        if at_ms < before_ms:
            low = seq
        else:
            high = middle
    return low


def forget(index: str, numbers: Iterable[int], now_ms: int, connection: Connection) -> None:
    """Delete these entries, and more expired ones of any index than a page can add."""
    own = _entries.name == index, _entries.number.in_(list(numbers))
    connection.execute(delete(schema.verified_calls).where(*own))
    expired = select(_entries.name, _entries.number).where(_entries.expires_ms < now_ms)
    is_expired = tuple_(_entries.name, _entries.number).in_(expired.limit(2 * _CALLS_PER_PAGE))
    connection.execute(delete(schema.verified_calls).where(is_expired))
