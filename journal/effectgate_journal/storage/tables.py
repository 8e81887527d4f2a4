"""The small tables, which a transaction reads and writes at once rather than at its flush."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar

from msgspec.json import encode
from sqlalchemy import Connection, Table, delete, select, update

from effectgate_journal.model.numbers import ReplicaNumber
from effectgate_journal.storage import queries, schema, verified_calls
from effectgate_journal.storage.database import Database, Row
from effectgate_journal.storage.records import Checkpoint
from effectgate_journal.storage.verified_calls import IndexEntry
from effectgate_journal.storage.witness import Mark

T = TypeVar("T")

_events, _replicas = schema.events.c, schema.replicas.c


class Replica(NamedTuple):
    number: ReplicaNumber
    name: str
    expires_ms: int


class Tables:
    def __init__(self, database: Database, connection: Connection) -> None:
        self._database = database
        self._connection = connection
        self.shared = database.shared

    def _put(self, table: Table, rows: Iterable[Row]) -> None:
        if rows := list(rows):
            self._database.put(self._connection, table, rows)

    def setting(self, name: str, kind: type[T]) -> T | None:
        return queries.json_setting(name, kind, self._connection)

    def settings(self, prefix: str, kind: type[T]) -> dict[str, T]:
        return queries.json_settings(prefix, kind, self._connection)

    def set_setting(self, name: str, value: object) -> None:
        """Text is stored as it is, and any other value as JSON."""
        text = value if isinstance(value, str) else encode(value).decode()
        self._put(schema.settings, [(name, text)])

    def delete_settings(self, *names: str) -> bool:
        """Returns whether any of them existed."""
        statement = delete(schema.settings).where(schema.settings.c.name.in_(names))
        return bool(self._connection.execute(statement).rowcount)

    def replicas(self) -> dict[ReplicaNumber, Replica]:
        rows = self._connection.execute(select(schema.replicas))
        return {row.number: Replica(*row) for row in rows}

    def put_replica(self, replica: Replica) -> None:
        self._put(schema.replicas, [replica])

    def shift_leases(self, by_ms: int) -> None:
        shifted = _replicas.expires_ms + by_ms
        self._connection.execute(update(schema.replicas).values(expires_ms=shifted))

    def put_revisions(self, documents: Mapping[str, str]) -> None:
        self._put(schema.revisions, documents.items())

    def tools(self) -> dict[str, str | None]:
        """The `effect_key` of each tool that has ever been registered."""
        return dict(self._connection.execute(select(schema.tools)).all())

    def put_tools(self, effect_keys: Mapping[str, str | None]) -> None:
        self._put(schema.tools, effect_keys.items())

    def may_have_run(self, tool: str) -> bool:
        """A pruned operation's tombstone does not name its tool, so any tombstone counts."""
        operations = select(schema.operations).where(schema.operations.c.tool == tool)
        either = operations.exists() | select(schema.tombstones).exists()
        return bool(self._connection.scalar(select(either)))

    def has_stored_operations(self, service: str) -> bool:
        operations = select(schema.operations).where(schema.operations.c.service == service)
        return bool(self._connection.scalar(select(operations.exists())))

    def put_checkpoint(self, checkpoint: Checkpoint) -> None:
        self._put(schema.checkpoints, [(checkpoint.seq, encode(checkpoint).decode())])

    def stored_keys(self, digests: list[str]) -> dict[str, str]:
        """The holders of these dedup keys, without those that this transaction has yet to flush."""
        return dict(self._database.key_holders(self._connection, digests))

    def put_keys(self, holders: Mapping[str, str]) -> None:
        self._put(schema.dedup_keys, holders.items())

    def replace_verified_calls(
        self, index: str, numbers: Iterable[int], entries: Iterable[IndexEntry], now_ms: int
    ) -> None:
        verified_calls.forget(index, numbers, now_ms, self._connection)
        self._put(schema.verified_calls, ((index, *each) for each in entries))

    def last_committed_seq(self) -> int:
        return queries.last_seq(self._connection)

    def contains(self, mark: Mark) -> bool:
        return mark.is_in(self._connection)

    def time_of(self, seq: int) -> int:
        """When a committed event was written, or 0 if there is no such event."""
        return self._connection.scalar(select(_events.at_ms).where(_events.seq == seq)) or 0

    def committed_quarantine(self) -> list[tuple[int, int]]:
        """The place and time of the event that imposed the quarantine, if one is in force."""
        latest = queries.quarantine(self._connection)
        if latest is None or latest.release:
            return []
        imposed = _events.type == "quarantined", _events.at_ms == latest.at_ms
        return list(self._connection.execute(select(_events.seq, _events.at_ms).where(*imposed)))
