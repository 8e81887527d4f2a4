"""The journal in PostgreSQL, shared by a fleet.

Writers take turns under the schema's advisory lock, held for a transaction. That makes every check
and its write atomic across replicas, and puts events in commit order with no gaps. Nothing here
outlives a transaction, so it works behind PgBouncer in transaction mode.

A holder that stalls loses the lock in one of two ways. The server ends a session that is idle in a
transaction, and that timeout keeps running through a half-sent statement only if it has no
parameters, so the writer binds them itself. The timeout does not run while the server waits for
the holder to read an answer, so a waiter ends such a holder.
"""

import asyncio
import os
import secrets
import socket
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from msgspec.json import encode
from sqlalchemy import Connection, Engine, NullPool, Table, create_engine, event
from sqlalchemy.ext.asyncio import create_async_engine

from effectgate_journal.migrations import HEAD
from effectgate_journal.postgres_url import Parameters, has_several_hosts
from effectgate_journal.storage.database import Beginning, Database, Row, T, driver, on_conflict

_DRIVER = "postgresql+psycopg://"
_PUBLIC_OID = 2200
# Advisory locks belong to the whole database. This one follows the schema where the tables are
# found, which need not be the first on the search path.
_LOCK_ID = (
    f"{int.from_bytes(b'effectgt') - _PUBLIC_OID} + coalesce("
    "(SELECT relnamespace FROM pg_class WHERE oid = to_regclass('effectgate_version')),"
    " quote_ident(current_schema())::regnamespace::oid)::bigint"
)
_LOCK_TIMEOUT_MS = 5000
_LOCK_TRIES = 5
_UPKEEP = "effectgate upkeep"
_LARGE_TEXT = 2**18
_SILENCE_S = 10.0
_NOW, _ASKED = (
    f"floor(extract(epoch FROM {moment}()) * 1000)::bigint"
    for moment in ("clock_timestamp", "statement_timestamp")
)
_UNPREPARED = {"prepare_threshold": None}


class Postgres(Database):
    shared = True

    def __init__(self, parameters: Parameters, lease_ms: int) -> None:
        from psycopg import ClientCursor  # slow to import, and not needed for SQLite

        arguments = parameters | _UNPREPARED
        # `lock` begins the transaction itself. The driver would take a round trip to do it.
        writer = create_engine(
            _DRIVER,
            connect_args=arguments | {"cursor_factory": ClientCursor},
            poolclass=NullPool,
            isolation_level="AUTOCOMMIT",
        )
        readers = create_async_engine(
            _DRIVER,
            connect_args=arguments,
            isolation_level="AUTOCOMMIT",
            pool_size=2,
            max_overflow=2,
            pool_pre_ping=True,
        )
        super().__init__(writer, readers)
        self._socket: socket.socket | None = None
        event.listen(writer, "connect", self._remember_socket)
        self._server: Parameters = {}
        if has_several_hosts(parameters):
            # A read has less time than it may take to try each host in turn.
            event.listen(writer, "connect", self._remember_server)
            event.listen(readers.sync_engine, "do_connect", self._follow_writer)
        # A replica frozen while it holds the lock is cut off before the others' leases suffer.
        frozen_ms = min(max(lease_ms // 3, 500), 3500)
        try_ms = min(frozen_ms, _LOCK_TIMEOUT_MS // _LOCK_TRIES)
        self._lock_sql = (
            "BEGIN ISOLATION LEVEL READ COMMITTED;"
            f"SELECT set_config('lock_timeout', '{try_ms}', true),"
            f" set_config('idle_in_transaction_session_timeout', '{frozen_ms}', true),"
            f" set_config('effectgate.format', '{HEAD}', true),"
            # Less than `on` lets a failover lose a commit that a send relied on.
            " CASE WHEN current_setting('synchronous_commit') NOT IN ('on', 'remote_apply')"
            " THEN set_config('synchronous_commit', 'on', true) END,"
            f" pg_advisory_xact_lock({_LOCK_ID}),"
            f" set_config('lock_timeout', '{_LOCK_TIMEOUT_MS}', true)"
        )
        self._lock_tries = _LOCK_TIMEOUT_MS // try_ms
        self._end_stalled_sql = (
            "ROLLBACK; SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity"
            " USING (pid) WHERE locktype = 'advisory' AND granted AND objsubid = 1"
            f" AND (classid::bigint << 32) + objid::bigint = {_LOCK_ID}"
            " AND datname = current_database() AND usename = session_user"
            f" AND wait_event_type = 'Client' AND application_name <> '{_UPKEEP}'"
            # The clock may have gone back since.
            f" AND abs(extract(epoch FROM clock_timestamp() - state_change)) * 1000 > {frozen_ms}"
        )

    def lock(self, connection: Connection) -> None:
        self._take_lock(connection, self._lock_sql)

    def _take_lock(self, connection: Connection, statements: str) -> Any:
        session = driver(connection)
        for _ in range(self._lock_tries - 1):
            try:
                return session.execute(statements)
            except self._writer.dialect.loaded_dbapi.errors.LockNotAvailable:
                session.execute(self._end_stalled_sql)
        return session.execute(statements)

    def begin(self, connection: Connection, tip_hash: str, *, locking: bool) -> Beginning:
        # A statement of its own, so that it sees what the lock's last holder wrote.
        look = f"SELECT {_NOW}, {_ASKED}, (SELECT hash FROM events ORDER BY seq DESC LIMIT 1)"
        if locking:
            results = self._take_lock(connection, f"{self._lock_sql}; {look}")
        else:
            results = driver(connection).execute(look)
        now_ms, asked_ms, latest_hash = results.set_result(-1).fetchone()
        return Beginning(now_ms, now_ms - asked_ms, latest_hash != tip_hash)

    def lock_for_long(self, connection: Connection) -> None:
        self.lock(connection)
        connection.exec_driver_sql(
            "SET LOCAL idle_in_transaction_session_timeout = 0;"
            f"SET LOCAL application_name = '{_UPKEEP}'"
        )

    def now_ms(self, connection: Connection) -> int:
        return int(connection.exec_driver_sql(f"SELECT {_NOW}").scalar_one())

    def key_holders(self, connection: Connection, digests: list[str]) -> list[Row]:
        query = "SELECT digest, holder_id FROM claims WHERE digest = ANY(%s)"
        return list(driver(connection).execute(query, [digests]))

    def put_all(self, connection: Connection, tables: Mapping[Table, Sequence[Row]]) -> None:
        # `executemany` pipelines, and the server's idle timeout does not run inside a pipeline.
        session, ordinary = driver(connection), dict[Table, list[Row]]()
        for table, rows in tables.items():
            for row in rows:
                if any(map(_is_large, row)):
                    values = tuple(_literal(each, session) for each in row)
                    session.execute(_insert_large(table).encode() % values)
                else:
                    ordinary.setdefault(table, []).append(row)
        if ordinary:
            documents = tuple(_document(table, rows) for table, rows in ordinary.items())
            session.execute(_inserts(*ordinary), documents)

    async def write(self, work: Callable[[Connection], T]) -> T:
        watchdog = asyncio.get_running_loop().call_later(_SILENCE_S, self._hang_up)
        try:
            return await super().write(work)
        finally:
            watchdog.cancel()

    def _remember_socket(self, connection: Any, _record: object) -> None:
        self._socket = socket.socket(fileno=os.dup(connection.fileno()))

    def _remember_server(self, connection: Any, _record: object) -> None:
        info = connection.info
        self._server = {"host": info.host, "hostaddr": info.hostaddr, "port": str(info.port)}

    def _follow_writer(
        self, _dialect: object, _record: object, _positional: object, arguments: dict[str, Any]
    ) -> None:
        arguments.update(self._server)

    def _hang_up(self) -> None:
        """Free the writer from a server that has gone silent."""
        if line := self._socket:
            with suppress(OSError):
                line.shutdown(socket.SHUT_RDWR)

    def _drop_connection(self) -> None:
        super()._drop_connection()
        line, self._socket = self._socket, None
        if line:
            line.close()


def read_only_engine(parameters: Parameters) -> Engine:
    return create_engine(
        _DRIVER,
        connect_args=parameters | _UNPREPARED,
        poolclass=NullPool,
        isolation_level="REPEATABLE READ",
        execution_options={"postgresql_readonly": True},
    )


def _is_large(value: object) -> bool:
    return isinstance(value, str) and len(value) > _LARGE_TEXT


def _literal(value: Any, session: Any) -> bytes:
    """The driver is slow to escape a large text, and no other thread runs meanwhile.

    Between dollar quotes nothing needs escaping, and no text can hold a tag drawn after it.
    """
    from psycopg.sql import Literal

    if not _is_large(value):
        return Literal(value).as_bytes(session)
    tag = f"$q{secrets.token_hex(16)}$".encode()
    return b"".join((tag, value.encode(), tag))


def _document(table: Table, rows: Sequence[Row]) -> str:
    names = table.columns.keys()
    return encode([dict(zip(names, row, strict=True)) for row in rows]).decode()


@cache
def _inserts(*tables: Table) -> str:
    """One statement for them all, so one round trip while the fleet's lock is held."""
    return f"WITH {', '.join(f'put_{each.name} AS ({_insert(each)})' for each in tables)} SELECT"


@cache
def _insert_large(table: Table) -> str:
    """Parsing it as JSON, and the default compression, would hold the lock three times as long."""
    return (
        "SELECT set_config(name, 'lz4', true) FROM pg_settings"
        " WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals);"
        f"INSERT INTO {table.name} VALUES ({', '.join(['%s'] * len(table.columns))})"
        f" {on_conflict(table)}"
    )


def _insert(table: Table) -> str:
    rows = f"json_populate_recordset(NULL::{table.name}, %s::json)"
    return f"INSERT INTO {table.name} SELECT * FROM {rows} {on_conflict(table)}"
