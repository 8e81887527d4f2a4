"""The statements that pruning runs. `commands.pruning` decides what may be removed."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from msgspec.json import decode
from msgspec.structs import astuple
from sqlalchemy import ColumnElement, Connection, Table, delete, func, select

from effectgate_journal.model.events import Pruned
from effectgate_journal.model.operation import Operation
from effectgate_journal.model.tasks import Task
from effectgate_journal.storage import records, schema
from effectgate_journal.storage.database import Row
from effectgate_journal.storage.records import Gap
from effectgate_journal.storage.scopes import EVENT_TYPES

Selection: TypeAlias = ColumnElement[bool]
"""Some events, for `Pruner.cut` to delete."""

LAST_PRUNING_SETTING = "last_pruned_seq"

_events, _operations, _tasks = schema.events.c, schema.operations.c, schema.tasks.c


@dataclass(frozen=True, slots=True)
class Pruner:
    connection: Connection
    put: Callable[[Table, Iterable[Row]], None]

    def gaps(self) -> list[Gap]:
        return list(records.gaps(self.connection))

    def pruning_at(self, seq: int) -> Pruned | None:
        query = select(_events.data).where(_events.seq == seq, _events.type == "pruned")
        data = self.connection.scalar(query)
        return decode(data, type=Pruned) if data else None

    def tasks_after(self, number: int) -> list[Task]:
        query = select(_tasks.document).where(_tasks.number > number).order_by(_tasks.number)
        return [decode(each, type=Task) for each in self.connection.scalars(query.limit(20))]

    def operations_after(self, number: int) -> list[Operation]:
        query = select(_operations.document).where(_operations.number > number)
        documents = self.connection.scalars(query.order_by(_operations.number).limit(100))
        return [decode(each, type=Operation) for each in documents]

    def end_of_page(self, after: int) -> tuple[int, int] | None:
        """The place and time of the last event in the next page of events."""
        query = select(_events.seq, _events.at_ms).where(_events.seq > after)
        page = self.connection.execute(query.order_by(_events.seq).limit(2000)).all()
        return page[-1] if page else None

    def delete_tasks(self, ids: list[str]) -> Selection:
        self.connection.execute(delete(schema.tasks).where(_tasks.id.in_(ids)))
        of_tasks = schema.scopes.c.task_id.in_(ids)
        names = self.connection.scalars(select(schema.scopes.c.name).where(of_tasks)).all()
        self.connection.execute(delete(schema.scopes).where(of_tasks))
        return _events.task_id.in_([*ids, *names])

    def delete_operations(self, numbers: list[int]) -> Selection:
        self.connection.execute(delete(schema.operations).where(_operations.number.in_(numbers)))
        return _events.operation_number.in_(numbers)

    def loose_events(self, first: int, last: int, before_ms: int) -> Selection:
        """The refusals and earlier prunings in this range that belong to no operation.

        With them go the events of a scope that was cleared after them, and before that time.
        """
        loose = _events.type.in_(("refused", "pruned")) & _events.operation_id.is_(None)
        later = schema.events.alias().c
        clears = later.type == "scope_cleared", later.seq > _events.seq, later.at_ms < before_ms
        cleared = select(later.seq).where(later.task_id == _events.task_id, *clears)
        loose |= _events.type.in_(EVENT_TYPES) & cleared.correlate(schema.events).exists()
        return loose & _events.seq.between(first, last) & (_events.at_ms < before_ms)

    def forget_usage(self, service: str, edge_ms: int) -> None:
        """Delete a service's running totals up to this time, except the last of them."""
        usage, touches = schema.usage.c, schema.touches.c
        old = (usage.service == service) & (usage.at_ms <= edge_ms)
        if floor_ms := self.connection.scalar(select(func.max(usage.at_ms)).where(old)):
            self.connection.execute(delete(schema.usage).where(old, usage.at_ms < floor_ms))
            stale = (touches.service == service) & (touches.at_ms <= edge_ms)
            self.connection.execute(delete(schema.touches).where(stale))

    def forget_values(self, edges_ms: Mapping[int, int], before_ms: int) -> None:
        """Delete the rows of `by` values up to this time, but none past their grouping's edge."""
        for table in schema.value_usage, schema.value_touches:
            grouping, first = table.c.grouping_number, select(func.min(table.c.grouping_number))
            number = 0
            while number := self.connection.scalar(first.where(grouping > number)):
                edge_ms = min(edges_ms.get(number, before_ms), before_ms)
                old = (grouping == number) & (table.c.at_ms <= edge_ms)
                self.connection.execute(delete(table).where(old))

    def add_tombstones(self, keys: Mapping[str, str], digest: str) -> str:
        """Takes the digest of all tombstones so far, and returns it with these added."""
        last = self.connection.scalar(select(func.max(schema.tombstones.c.number))) or 0
        rows = [(number, *pair) for number, pair in enumerate(keys.items(), last + 1)]
        self.put(schema.tombstones, rows)
        for _, key, holder_id in rows:
            digest = records.with_tombstone(digest, key, holder_id)
        return digest

    def cut(self, doomed: Selection, gaps: list[Gap]) -> int:
        """Delete events, and bring `gaps` up to date, in the database too. Returns how many."""
        connection, previous = self.connection, schema.events.alias()
        query = select(_events.seq, previous.c.hash, _events.hash).where(doomed)
        query = query.outerjoin(previous, previous.c.seq == _events.seq - 1)
        rows = connection.execute(query).all()
        if not rows:
            return 0
        checkpoints = schema.checkpoints
        signed = checkpoints.c.seq.in_(select(_events.seq).where(doomed))
        connection.execute(delete(checkpoints).where(signed))
        connection.execute(delete(schema.events).where(doomed))
        former = set(gaps)
        pieces = [*gaps, *(Gap(seq, seq, before or "", own) for seq, before, own in rows)]
        gaps.clear()
        for piece in sorted(pieces, key=lambda gap: gap.first_seq):
            if gaps and gaps[-1].last_seq + 1 == piece.first_seq:
                gaps[-1] = Gap(gaps[-1].first_seq, piece.last_seq, gaps[-1].hash_before, piece.hash)
            else:
                gaps.append(piece)
        merged = [each.first_seq for each in former - set(gaps)]
        connection.execute(delete(schema.gaps).where(schema.gaps.c.first_seq.in_(merged)))
        self.put(schema.gaps, [astuple(each) for each in gaps if each not in former])
        return len(rows)
