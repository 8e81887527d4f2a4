"""The writer's copy of everything in force: unsettled operations, holds, halts and limits.

With it, a limit or halt is checked without a query. It is brought up to date from the events at
the start of every transaction, under the write lock, and thrown away if a transaction fails.
"""

from msgspec.json import Decoder
from sqlalchemy import Connection, bindparam, case, select

from effectgate_journal.model.encryption import DIGESTS_SETTING
from effectgate_journal.model.holds import ActiveOperation
from effectgate_journal.model.live_state import LiveState
from effectgate_journal.model.operation import Operation
from effectgate_journal.model.traffic import TRAFFIC_SETTING, Traffic
from effectgate_journal.storage import queries, schema
from effectgate_journal.storage.usage import Usage

_ACTIVE = Decoder(ActiveOperation)
_TRAFFIC = Decoder(dict[str, Traffic])
CONTROL_EVENTS = (
    *("halted", "halt_lifted", "limits_set", "quarantined", "quarantine_released"),
    *("clock_jumped", "tool_renamed", "groupings_set"),
)
# Past this many events, it is quicker to load every unsettled operation again.
_MOST_EVENTS_REPLAYED = 5000

_events, _operations = schema.events, schema.operations
_TIP = select(*_events.c["seq", "hash", "at_ms"]).order_by(_events.c.seq.desc()).limit(1)
# Not a join: until it has statistics, PostgreSQL would read every operation to make one.
_ACTIVE_NOW = select(_operations.c.seat).where(_operations.c.number == _events.c.operation_number)
_DIGESTS_KEY = select(schema.settings.c.value).where(schema.settings.c.name == DIGESTS_SETTING)
_TRAFFIC_NOW = select(schema.settings.c.value).where(schema.settings.c.name == TRAFFIC_SETTING)
_IS_FIRST = _events.c.seq == bindparam("seq")
_SINCE = (
    select(_events.c.seq, _events.c.hash, _events.c.type, _events.c.operation_id)
    .add_columns(_ACTIVE_NOW.scalar_subquery().label("seat"))
    .add_columns(_DIGESTS_KEY.scalar_subquery().label("digests_key"))
    .add_columns(case((_IS_FIRST, _TRAFFIC_NOW.scalar_subquery())).label("traffic"))
    .where(_events.c.seq >= bindparam("seq"))
    .order_by(_events.c.seq)
    .limit(_MOST_EVENTS_REPLAYED)
)


class StateCache(LiveState):
    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection
        """The writer's. It is replaced only after a failure, which discards this cache too."""
        tip = connection.execute(_TIP).first()
        self.seq: int = tip.seq if tip else 0
        self.hash: str = tip.hash if tip else ""
        self.latest_ms: int = tip.at_ms if tip else 0
        """When the event was written that was the latest as this copy was loaded."""

        self.operations: dict[str, Operation] = {}
        """Whole operations that this writer has seen lately and nobody has changed since."""
        self.large_rows: dict[str, int] = {}
        """The size of those among them that are costly to write again."""
        self.digests_key: str | None = connection.scalar(_DIGESTS_KEY)
        """The id of the data key without which some earlier calls cannot be recognised."""

        self.traffic = _TRAFFIC.decode(connection.scalar(_TRAFFIC_NOW) or "{}")
        self._usage: dict[str, Usage] = {}
        unsettled = select(_operations.c.seat).where(_operations.c.seat.is_not(None))
        for document in connection.scalars(unsettled.order_by(_operations.c.number)):
            active = _ACTIVE.decode(document)
            self.set_active(active.id, active)
        self._load_controls(connection)

    def catch_up(self, connection: Connection) -> tuple[set[str], bool] | None:
        """Take in what other replicas wrote: which operations, and whether halts or limits moved.

        None means that this copy cannot be mended and must be loaded afresh.
        """
        rows = connection.execute(_SINCE, {"seq": self.seq}).all()
        if not rows or rows[0].hash != self.hash or len(rows) == _MOST_EVENTS_REPLAYED:
            return None
        self.digests_key = rows[0].digests_key
        self.traffic = _TRAFFIC.decode(rows[0].traffic or "{}")
        if len(rows) == 1:
            return set(), False
        if any(row.type == "pruned" for row in rows[1:]):  # some that it missed may be gone
            return None
        unsettled = {row.operation_id: row.seat for row in rows[1:] if row.operation_id is not None}
        for operation_id, document in unsettled.items():
            self.operations.pop(operation_id, None)
            self.large_rows.pop(operation_id, None)
            self.set_active(operation_id, _ACTIVE.decode(document) if document else None)
        controls_moved = any(row.type in CONTROL_EVENTS for row in rows[1:])
        if controls_moved:
            self._load_controls(connection)
        for usage in self._usage.values():
            usage.forget_latest()
        self.seq, self.hash = rows[-1].seq, rows[-1].hash
        return set(unsettled), controls_moved

    def usage(self, service: str) -> Usage:
        if service not in self._usage:
            self._usage[service] = Usage(service, self._connection)
        return self._usage[service]

    def _load_controls(self, connection: Connection) -> None:
        self.halts = {halt.id: halt for halt in queries.halts(connection)}
        self.quarantine = queries.quarantine(connection)
        self.skew = queries.skew(connection)
        self.renamed_tools = queries.renamed_tools(connection)
        self.limits = queries.limits(connection)
        has_by = any(each.by for _, limits in self.limits.values() for each in limits.windows)
        self.groupings = queries.groupings(connection) if has_by else {}
