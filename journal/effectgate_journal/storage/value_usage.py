"""The settled part of windows with `by`, at a cost that grows with neither values nor history.

Each value has running totals of its own, in one row for each millisecond in which some of its
operations settled. What a window holds is told by two rows: the first inside it, and the latest.
Rows that have left the window are never needed again. Nothing outlasts a transaction in memory.
"""

from collections import defaultdict
from typing import NamedTuple

from sqlalchemy import Connection, Table, bindparam, func, select

from effectgate_journal.model.groupings import Grouping, Spending
from effectgate_journal.storage import schema
from effectgate_journal.storage.database import Row

_totals, _touches = schema.value_usage.c, schema.value_touches.c
_ROWS = select(*_totals["at_ms", "settled", "cost_micros", "total_settled", "total_cost_micros"])
_ROWS = _ROWS.where(
    _totals.grouping_number == bindparam("grouping"), _totals.value == bindparam("value")
)
_LATEST = _ROWS.order_by(_totals.at_ms.desc()).limit(1)
_AFTER = _ROWS.where(_totals.at_ms > bindparam("start_ms")).order_by(_totals.at_ms)
_FIRST_AFTER = _AFTER.limit(1)
_TOUCHED = select(_touches.resource, _touches.at_ms).where(
    _touches.grouping_number == bindparam("grouping"),
    _touches.value == bindparam("value"),
    _touches.at_ms > bindparam("start_ms"),
)
_TOUCHED_COUNT = _TOUCHED.with_only_columns(func.count())


class Entry(NamedTuple):
    """What settled in one millisecond, and the value's totals with that included."""

    at_ms: int = 0
    settled: int = 0
    cost_micros: int = 0
    total_settled: int = 0
    total_cost_micros: int = 0

    def followed_by(self, at_ms: int, settled: int, cost_micros: int) -> "Entry":
        totals = self.total_settled + settled, self.total_cost_micros + cost_micros
        if at_ms > self.at_ms:
            return Entry(at_ms, settled, cost_micros, *totals)
        return Entry(self.at_ms, self.settled + settled, self.cost_micros + cost_micros, *totals)


class ValueUsage:
    """One value's totals and resources, with what this transaction has yet to write."""

    def __init__(self, grouping: Grouping, value: str, connection: Connection) -> None:
        self._connection = connection
        self._key = {"grouping": grouping.number, "value": value}
        self._has_resources = grouping.has_resources
        row = connection.execute(_LATEST, self._key).first()
        self._latest = Entry(*map(int, row)) if row else Entry()
        self._unwritten: dict[int, Entry] = {}
        self._unwritten_touches: dict[str, int] = {}

    def add(self, spent: Spending) -> None:
        """If the clock has gone back, it is dated with the latest entry, and so counts longer."""
        self._append(spent.at_ms, 1, spent.cost_micros)
        if self._has_resources:
            self._unwritten_touches |= dict.fromkeys(spent.resources, self._latest.at_ms)

    def add_earlier(self, spendings: list[Spending]) -> None:
        """Add each at its own time. The totals of any later entries are made again."""
        start_ms = min(each.at_ms for each in spendings) - 1
        later, touched = self._entries_after(start_ms), {}
        if later:
            first = later[0]
            before = (
                first.total_settled - first.settled,
                first.total_cost_micros - first.cost_micros,
            )
            self._latest = Entry(0, 0, 0, *before)
            touched = self.touched(start_ms) if self._has_resources else {}
        added = [(each.at_ms, 1, each.cost_micros) for each in spendings]
        for at_ms, settled, cost_micros in sorted([*(each[:3] for each in later), *added]):
            self._append(at_ms, settled, cost_micros)
        for each in spendings if self._has_resources else ():
            for resource in each.resources:
                if each.at_ms > touched.get(resource, 0):
                    touched[resource] = self._unwritten_touches[resource] = each.at_ms

    def _append(self, at_ms: int, settled: int, cost_micros: int) -> None:
        self._latest = self._latest.followed_by(at_ms, settled, cost_micros)
        self._unwritten[self._latest.at_ms] = self._latest

    def spent_at_most(self, start_ms: int) -> tuple[int, int]:
        """An overstatement of `spent` that takes no query."""
        latest = self._latest
        return (
            (latest.total_settled, latest.total_cost_micros) if latest.at_ms > start_ms else (0, 0)
        )

    def spent(self, start_ms: int) -> tuple[int, int]:
        """How many operations have settled after this time, and their cost in millionths."""
        if (first := self._first_after(start_ms)) is None:
            return 0, 0
        return (
            self._latest.total_settled - first.total_settled + first.settled,
            self._latest.total_cost_micros - first.total_cost_micros + first.cost_micros,
        )

    def oldest_ms(self, start_ms: int) -> int | None:
        """When the first of those settled."""
        first = self._first_after(start_ms)
        return first.at_ms if first else None

    def _first_after(self, start_ms: int) -> Entry | None:
        return next(iter(self._entries_after(start_ms, only_first=True)), None)

    def _entries_after(self, start_ms: int, *, only_first: bool = False) -> list[Entry]:
        if self._latest.at_ms <= start_ms:
            return []
        query = _FIRST_AFTER if only_first else _AFTER
        rows = self._connection.execute(query, {**self._key, "start_ms": start_ms})
        entries = {row.at_ms: Entry(*map(int, row)) for row in rows} | self._unwritten
        return sorted(each for each in entries.values() if each.at_ms > start_ms)

    def touched_at_most(self, start_ms: int) -> int:
        """An overstatement of how many resources `touched` gives."""
        if self._latest.at_ms <= start_ms:
            return 0
        stored = self._connection.scalar(_TOUCHED_COUNT, {**self._key, "start_ms": start_ms})
        return (stored or 0) + len(self._unwritten_touches)

    def touched(self, start_ms: int) -> dict[str, int]:
        """When each resource was last touched. No more rows than the limit has let in."""
        rows = self._connection.execute(_TOUCHED, {**self._key, "start_ms": start_ms})
        touched: dict[str, int] = dict(rows.all())
        return touched | {
            k: at_ms for k, at_ms in self._unwritten_touches.items() if at_ms > start_ms
        }

    def unwritten_rows(self) -> tuple[list[Row], list[Row]]:
        key = tuple(self._key.values())
        totals: list[Row] = [
            (*key, at_ms, settled, str(cost_micros), total, str(total_cost_micros))
            for at_ms, settled, cost_micros, total, total_cost_micros in self._unwritten.values()
        ]
        return totals, [(*key, *each) for each in self._unwritten_touches.items()]


class ValueUsages:
    """The values that one transaction has looked at."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._seen: dict[tuple[int, str], ValueUsage] = {}

    def of(self, grouping: Grouping, value: str) -> ValueUsage:
        if (key := (grouping.number, value)) not in self._seen:
            self._seen[key] = ValueUsage(grouping, value, self._connection)
        return self._seen[key]

    def unwritten_rows(self) -> dict[Table, list[Row]]:
        rows: defaultdict[Table, list[Row]] = defaultdict(list)
        for usage in self._seen.values():
            totals, touches = usage.unwritten_rows()
            rows[schema.value_usage] += totals
            rows[schema.value_touches] += touches
        return rows
