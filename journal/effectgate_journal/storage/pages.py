"""Reading a page that is bounded in bytes as well as in rows: first the sizes, then what fits."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from msgspec.json import Decoder
from sqlalchemy import ColumnElement, Connection, LargeBinary, Select, cast, func, select

T = TypeVar("T")

_MOST_BYTES = 8 * 2**20


@dataclass(frozen=True, slots=True)
class Page(Generic[T]):
    items: list[T]
    has_more: bool


def size_of(column: ColumnElement[str], connection: Connection) -> ColumnElement[int]:
    if connection.dialect.name == "sqlite":
        return func.length(cast(column, LargeBinary))
    return func.octet_length(column)


def newest_first(
    numbers: Select[int], decoder: Decoder[T], limit: int, connection: Connection
) -> Page[T]:
    """Of the operations or tasks whose numbers are selected."""
    number = numbers.selected_columns[0]
    document = number.table.c.document
    sizes = numbers.add_columns(size_of(document, connection)).order_by(number.desc())
    wanted, has_more = first_rows(sizes, limit, connection)
    documents = select(document).where(number.in_(wanted)).order_by(number.desc())
    found = connection.scalars(documents) if wanted else ()
    return Page([decoder.decode(each) for each in found], has_more)


def first_rows(
    sizes: Select[int, int], limit: int, connection: Connection
) -> tuple[list[int], bool]:
    """Apply `that_fit` to a query. SQLite loads a value to measure it, so it is asked lazily."""
    lazily = sizes.execution_options(stream_results=connection.dialect.name == "sqlite")
    with connection.execute(lazily.limit(limit + 1)) as found:
        return that_fit(found, limit)


def that_fit(sizes: Iterable[tuple[int, int]], limit: int) -> tuple[list[int], bool]:
    """The keys of the first rows, and whether any were left. One row always fits."""
    keys, total_bytes = list[int](), 0
    for key, size_bytes in sizes:
        total_bytes += size_bytes
        if len(keys) == limit or (keys and total_bytes > _MOST_BYTES):
            return keys, True
        keys.append(key)
    return keys, False
