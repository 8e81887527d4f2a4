"""What the journal needs of a database: one writer at a time, and readers beside it.

A write is a plain function run on the writer's own thread, so a whole transaction costs one thread
hop however many statements it has. Reads use SQLAlchemy's asyncio engine.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Connection, Engine, Table
from sqlalchemy.exc import DBAPIError, SQLAlchemyError
from sqlalchemy.ext.asyncio import AsyncEngine

from effectgate_journal.errors import JournalUnavailable
from effectgate_journal.parties import Places

T = TypeVar("T")
Row = tuple[Any, ...]

_READ_TIMEOUT_S = 5.0
_READS_PER_PARTY = 4


class Beginning(NamedTuple):
    now_ms: int
    waited_ms: int
    """For the lock, on the same clock."""
    moved: bool
    """Someone else may have written since this writer last did."""


class Database(ABC):
    shared: bool
    """Whether other processes may write to it too."""

    def __init__(self, writer: Engine, readers: AsyncEngine) -> None:
        self._writer = writer
        self._readers = readers
        self._places = Places(_READS_PER_PARTY)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="journal")
        self._connection: Connection | None = None

    @abstractmethod
    def lock(self, connection: Connection) -> None:
        """Begin a transaction that no other writer overlaps."""

    @abstractmethod
    def begin(self, connection: Connection, tip_hash: str, *, locking: bool) -> Beginning:
        """Take the lock, unless only to look, and learn all that a batch starts from."""

    @abstractmethod
    def now_ms(self, connection: Connection) -> int:
        """The one clock that every replica's leases, deadlines and windows are read from."""

    @abstractmethod
    def put_all(self, connection: Connection, tables: Mapping[Table, Sequence[Row]]) -> None:
        """Write whole rows, in few statements. Except in `events`, a row replaces its key's."""

    @abstractmethod
    def key_holders(self, connection: Connection, digests: list[str]) -> list[Row]:
        """The digest and holder of each of these dedup keys that exists."""

    def put(self, connection: Connection, table: Table, rows: Sequence[Row]) -> None:
        self.put_all(connection, {table: rows})

    async def write(self, work: Callable[[Connection], T]) -> T:
        """Run `work` and commit, or roll back. Raises `JournalUnavailable`."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._commit, work)

    async def rewrite(self, work: Callable[[Connection], T]) -> T:
        """As `write`, for work that may take minutes. The lock is taken for it."""

        def locked(connection: Connection) -> T:
            self.lock_for_long(connection)
            return work(connection)

        return await asyncio.get_running_loop().run_in_executor(self._thread, self._commit, locked)

    def lock_for_long(self, connection: Connection) -> None:
        self.lock(connection)

    def _commit(self, work: Callable[[Connection], T]) -> T:
        committing = False
        try:
            if self._connection is None:
                self._connection = self._writer.connect()
            self._connection.begin()  # or the commit would pass over what went by `driver`
            result = work(self._connection)
            committing = True
            self._connection.commit()
        except BaseException as error:
            self._drop_connection()
            if isinstance(error, (DBAPIError, self._writer.dialect.loaded_dbapi.Error)):
                raise JournalUnavailable(_cause(error), maybe_committed=committing) from error
            raise
        return result

    def _drop_connection(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            with suppress(SQLAlchemyError):
                connection.close()

    async def read(self, work: Callable[[Connection], T]) -> T:
        """Run `work` beside the writer. Raises `JournalUnavailable`."""
        # A driver may take its time to cancel a query, so the caller does not wait for that.
        task = asyncio.ensure_future(self._read(work))
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        try:
            # Python 3.11's `wait_for` drops a cancellation that comes with the result.
            async with asyncio.timeout(_READ_TIMEOUT_S):
                return await asyncio.shield(task)
        except TimeoutError:
            task.cancel()
            raise JournalUnavailable("the database did not answer in time") from None

    async def _read(self, work: Callable[[Connection], T]) -> T:
        with unavailable_on_error():
            async with self._places.own(), self._readers.connect() as connection:
                return await connection.run_sync(work)

    async def close(self) -> None:
        await self._readers.dispose()
        await asyncio.get_running_loop().run_in_executor(self._thread, self._drop_connection)
        self._thread.shutdown()
        self._writer.dispose()


def driver(connection: Connection) -> Any:
    """For the statements of every batch, where SQLAlchemy would cost more than the database."""
    return connection.connection.driver_connection


@contextmanager
def unavailable_on_error() -> Iterator[None]:
    try:
        yield
    except SQLAlchemyError as error:
        raise JournalUnavailable(_cause(error)) from error


def _cause(error: BaseException) -> str:
    # SQLAlchemy's own text quotes the statement and its parameters; later lines may quote rows.
    cause = error.orig if isinstance(error, DBAPIError) else error
    return str(cause).partition("\n")[0] or type(cause).__name__


def on_conflict(table: Table) -> str:
    """The clause that makes an insert replace a row. An event is never replaced."""
    if table.name == "events":
        return ""
    keys = ", ".join(column.name for column in table.primary_key)
    changing = [column.name for column in table.columns if not column.primary_key]
    if table.name == "operations":
        # Naming a column in an update rewrites its indexes even when its value is the same.
        changing = ["state", "settled_ms", "seat", "document"]
    updates = ", ".join(f"{name} = excluded.{name}" for name in changing)
    return f"ON CONFLICT ({keys}) DO UPDATE SET {updates}"
