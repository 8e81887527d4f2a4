"""Checking that a service's stored totals still count what was spent inside each window."""

import time
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec import DecodeError
from msgspec.json import decode
from sqlalchemy import Connection, select

from effectgate_journal.audit.findings import Findings
from effectgate_journal.model import events
from effectgate_journal.model.holds import Holds, Resources, resource_keys
from effectgate_journal.model.limits import Window, micros
from effectgate_journal.model.operation import Operation
from effectgate_journal.storage import schema
from effectgate_journal.storage.usage import Usage

_events = schema.events.c


@dataclass(slots=True)
class _Tally:
    window: Window
    since_ms: int
    spent: int = 0
    resources: set[str] = field(default_factory=set)
    """No more than the limit has let in."""


class WindowCheck:
    """The stored totals may hold more than this finds, since they outlast pruned operations."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._now_ms = time.time_ns() // 1_000_000
        self._tallies: dict[str, list[_Tally]] = {}
        query = select(_events.at_ms, _events.data).where(_events.type == "limits_set")
        for at_ms, data in connection.execute(query.order_by(_events.seq)):
            with suppress(DecodeError, TypeError):  # the chain's check reports such an event
                event = decode(data, type=events.LimitsSet)
                # What came before these limits may have been pruned under a shorter window.
                self._tallies[event.service] = [
                    _Tally(each, max(at_ms, self._now_ms - each.per_ms))
                    for each in event.limits.windows
                    if each.by is None
                ]

    def take(self, operation: Operation) -> None:
        if operation.reopened:  # it was charged when it first settled
            return
        for tally in self._tallies.get(operation.service, ()):
            if (operation.settled_ms or 0) <= tally.since_ms or not operation.may_have_effect:
                continue
            if tally.window.measure != "resources":
                tally.spent += tally.window.charge(1, micros(operation.cost))
            elif resources := resource_keys(operation):
                tally.resources.update(resources)
                tally.spent = len(tally.resources)

    def finish(self, found: Findings) -> None:
        for service, tallies in self._tallies.items():
            usage, nothing = Usage(service, self._connection), Holds(Resources())
            if any(usage.used(each.window, nothing, self._now_ms) < each.spent for each in tallies):
                found.add("state", f"service {service}", "its limits count less than was spent")
