"""The journal in one SQLite file, for one process."""

import fcntl
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from msgspec.json import encode
from sqlalchemy import URL, Connection, Engine, NullPool, Table, create_engine, event
from sqlalchemy.ext.asyncio import create_async_engine

from effectgate_journal.errors import CannotOpen, InUse, JournalUnavailable
from effectgate_journal.storage.database import Beginning, Database, Row, driver, on_conflict

_BUSY_TIMEOUT_S = 1.0
_ROWS_PER_STATEMENT = 64


class Sqlite(Database):
    shared = False

    def __init__(self, path: Path, *, aside: Path | None = None) -> None:
        """What is there is first renamed to `aside`, if given. It may be too damaged to open."""
        self._path = path.resolve()
        self._lock_fd = _lock_out_other_processes(self._path, aside)
        self._inode = self._path.stat().st_ino
        # One writing connection, kept open: older SQLite can corrupt a WAL that two write to.
        writer = create_engine(
            URL.create("sqlite", database=str(self._path)),
            connect_args={
                "timeout": _BUSY_TIMEOUT_S,
                "isolation_level": None,
                "check_same_thread": False,
                "cached_statements": 512,
            },
            pool_size=1,
            max_overflow=0,
        )
        event.listen(writer, "connect", _make_durable)
        read_only = _read_only_url("sqlite+aiosqlite", self._path)
        super().__init__(writer, create_async_engine(read_only, pool_size=2, max_overflow=0))

    def lock(self, connection: Connection) -> None:
        # Writes to a deleted file succeed, and are gone with the process.
        try:
            in_place = self._path.stat().st_ino == self._inode
        except OSError:
            in_place = False
        if not in_place:
            raise JournalUnavailable("the journal's file was removed or replaced")
        driver(connection).execute("BEGIN IMMEDIATE")

    def begin(self, connection: Connection, tip_hash: str, *, locking: bool) -> Beginning:
        asked_ms = self.now_ms(connection)
        if locking:
            self.lock(connection)
        now_ms = self.now_ms(connection)
        return Beginning(now_ms, now_ms - asked_ms, self.others_may_have_written(connection))

    def others_may_have_written(self, connection: Connection) -> bool:
        # No other gateway can have, but a person can restore a backup into the open file.
        version = driver(connection).execute("PRAGMA data_version").fetchall()
        former, connection.info["data_version"] = connection.info.get("data_version"), version
        return bool(version != former)

    def now_ms(self, connection: Connection) -> int:
        return time.time_ns() // 1_000_000

    def put_all(self, connection: Connection, tables: Mapping[Table, Sequence[Row]]) -> None:
        # `executemany` gives up the interpreter lock for every row, and waits to get it back.
        execute = driver(connection).execute
        for table, rows in tables.items():
            for start in range(0, len(rows), _ROWS_PER_STATEMENT):
                chunk = rows[start : start + _ROWS_PER_STATEMENT]
                execute(_insert(table, len(chunk)), tuple(chain(*chunk)))

    def key_holders(self, connection: Connection, digests: list[str]) -> list[Row]:
        query = "SELECT digest, holder_id FROM claims JOIN json_each(?) ON digest = value"
        return list(driver(connection).execute(query, [encode(digests).decode()]))

    async def close(self) -> None:
        await super().close()
        os.close(self._lock_fd)


def read_only_engine(path: Path) -> Engine:
    if not path.exists():
        raise CannotOpen(f"there is no journal at {path}")
    engine = create_engine(_read_only_url("sqlite", path.resolve()), poolclass=NullPool)
    event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine


def _read_only_url(driver: str, path: Path) -> URL:
    return URL.create(driver, database=path.as_uri(), query={"mode": "ro", "uri": "true"})


@lru_cache(maxsize=1024)
def _insert(table: Table, row_count: int) -> str:
    row = f"({', '.join('?' * len(table.columns))})"
    names = ", ".join(table.columns.keys())
    values = ", ".join([row] * row_count)
    return f"INSERT INTO {table.name} ({names}) VALUES {values} {on_conflict(table)}"


def _make_durable(connection: Any, _record: object) -> None:
    (mode,) = connection.execute("PRAGMA journal_mode = WAL").fetchone()
    if mode != "wal":
        raise CannotOpen("SQLite cannot use write-ahead logging here: use a local disk")
    # Anything less can lose an acknowledged commit when the power goes.
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA fullfsync = ON")


def _lock_out_other_processes(path: Path, aside: Path | None) -> int:
    try:
        lock_fd = os.open(f"{path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise CannotOpen(f"cannot write to {path.parent}: {error.strerror}") from error
    try:
        fcntl.flock(lock_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if aside:
            _set_aside(path, aside)
        if not path.exists():
            path.touch(0o600)  # it holds callers' arguments
    except OSError as error:
        os.close(lock_fd)
        if isinstance(error, BlockingIOError):
            raise InUse(
                f"another process is using {path}. "
                "SQLite serves one gateway; use PostgreSQL for several"
            ) from None
        raise CannotOpen(f"cannot create {path}: {error.strerror}") from error
    return lock_fd


def _set_aside(path: Path, aside: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        with suppress(FileNotFoundError):
            Path(f"{path}{suffix}").rename(f"{aside}{suffix}")
