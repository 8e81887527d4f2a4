"""Finding the earlier operations that a new grouping must count."""

from typing import NamedTuple

from sqlalchemy import Connection, func, select

from effectgate_journal.model.groupings import Grouping
from effectgate_journal.model.operation import Operation
from effectgate_journal.storage import pages, queries, schema

MOST_SCANNED = 5000
MOST_READ = 200

_operations = schema.operations.c


class Uncounted(NamedTuple):
    operations: list[Operation]
    through: int
    """The number up to which there are no others."""


def page(service: str, grouping: Grouping, connection: Connection) -> Uncounted:
    """The next operations of the service that are unsettled, or settled inside the window."""
    rest = (_operations.service == service) & (_operations.number > grouping.recounted)
    numbers = select(_operations.number).where(rest).order_by(_operations.number)
    last = connection.scalar(numbers.offset(MOST_SCANNED - 1).limit(1))
    through = min(last or grouping.number, grouping.number)
    is_recent = func.coalesce(_operations.settled_ms, grouping.from_ms + 1) > grouping.from_ms
    sizes = numbers.add_columns(pages.size_of(_operations.document, connection))
    sizes = sizes.where(_operations.number <= through, is_recent)
    wanted, has_more = pages.first_rows(sizes, MOST_READ, connection)
    documents = select(_operations.document).where(_operations.number.in_(wanted))
    found = connection.scalars(documents.order_by(_operations.number)) if wanted else ()
    return Uncounted(
        list(map(queries.OPERATION.decode, found)), wanted[-1] if has_more else through
    )
