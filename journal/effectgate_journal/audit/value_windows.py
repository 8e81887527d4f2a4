"""Checking that the totals of each value of a `by` still count what was spent on it."""

import time
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec import DecodeError
from sqlalchemy import Connection, select

from effectgate_journal.audit.findings import Findings
from effectgate_journal.model.groupings import Grouping
from effectgate_journal.model.holds import resource_keys
from effectgate_journal.model.limits import micros
from effectgate_journal.model.operation import Operation
from effectgate_journal.storage import queries, schema
from effectgate_journal.storage.records import PAGE, streamed
from effectgate_journal.storage.value_usage import Entry, ValueUsage

_totals = schema.value_usage.c


@dataclass(slots=True)
class _Tally:
    settled: int = 0
    cost_micros: int = 0
    resources: set[str] = field(default_factory=set)


class ValueWindowCheck:
    """Compares a page of values at a time, and then all of a grouping's rows with its operations.

    The rows may hold more than this finds: they outlast pruned operations, and an operation that
    had settled before its recount does not carry its value.
    """

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._now_ms = time.time_ns() // 1_000_000
        self._groupings: dict[str, tuple[Grouping, ...]] = {}
        with suppress(DecodeError):  # the check of the controls reports it
            self._groupings = queries.groupings(connection)
        self._page: dict[tuple[str, Grouping, str], _Tally] = {}
        self._page_size = 0
        self._in_all: dict[Grouping, _Tally] = {}
        self._short: set[str] = set()

    def _start_ms(self, grouping: Grouping) -> int:
        return max(grouping.from_ms, self._now_ms - grouping.span_ms)

    def take(self, operation: Operation) -> None:
        if operation.reopened or not operation.may_have_effect:
            return
        for grouping in self._groupings.get(operation.service, ()):
            value = operation.by_values.get(grouping.name)
            is_inside = (operation.settled_ms or 0) > self._start_ms(grouping)
            if value is None or not is_inside or grouping.awaits_recount(operation):
                continue
            own = self._page.setdefault((operation.service, grouping, value), _Tally())
            own.resources.update(resource_keys(operation) if grouping.has_resources else ())
            self._page_size += 1 + len(operation.other_resources)
            for tally in own, self._in_all.setdefault(grouping, _Tally()):
                tally.settled += 1
                tally.cost_micros += micros(operation.cost)
        if self._page_size >= PAGE:
            self._compare_page()

    def _compare_page(self) -> None:
        for (service, grouping, value), tally in self._page.items():
            is_counted, start_ms = False, self._start_ms(grouping)
            with suppress(ValueError):  # a total that is not a number
                usage = ValueUsage(grouping, value, self._connection)
                is_counted = _covers(*usage.spent(start_ms), tally) and (
                    not tally.resources or tally.resources <= usage.touched(start_ms).keys()
                )
            if not is_counted:
                self._short.add(service)
        self._page, self._page_size = {}, 0

    def _adds_up(self, grouping: Grouping) -> bool:
        """Whether each total follows from the one before, and together they cover all spending."""
        query = select(schema.value_usage).where(_totals.grouping_number == grouping.number)
        query = query.where(_totals.at_ms > self._start_ms(grouping))
        settled, cost_micros, last_value, last = 0, 0, None, Entry()
        for row in streamed(self._connection, query.order_by(_totals.value, _totals.at_ms)):
            try:
                entry = Entry(*map(int, row[2:]))
            except ValueError:
                return False
            if row.value == last_value and entry != last.followed_by(*entry[:3]):
                return False
            settled, cost_micros = settled + entry.settled, cost_micros + entry.cost_micros
            last_value, last = row.value, entry
        return _covers(settled, cost_micros, self._in_all.get(grouping, _Tally()))

    def finish(self, found: Findings) -> None:
        self._compare_page()
        for service, groupings in self._groupings.items():
            if service in self._short or not all(map(self._adds_up, groupings)):
                cause = "its limits with `by` count less than was spent"
                found.add("state", f"service {service}", cause)


def _covers(settled: int, cost_micros: int, tally: _Tally) -> bool:
    return settled >= tally.settled and cost_micros >= tally.cost_micros
