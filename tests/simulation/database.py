"""One in-memory SQLite database, and each replica's unreliable connection to it."""

import asyncio
import json
from functools import cache
from typing import NamedTuple

from sqlalchemy import StaticPool, create_engine

from effectgate_journal import migrations
from effectgate_journal.errors import JournalUnavailable
from effectgate_journal.storage import queries
from effectgate_journal.storage.sqlite import Sqlite

_EVENTS = "SELECT seq, at_ms, type, tenant, operation_id, state, data FROM events"


class Event(NamedTuple):
    seq: int
    at_ms: int
    type: str
    tenant: str | None
    operation: str | None
    state: str | None
    data: dict


@cache
def _migrated():
    """Seeds share a connection, and so its compiled statements."""
    engine = create_engine("sqlite://", poolclass=StaticPool)
    connection = engine.connect()
    migrations.upgrade(connection)
    connection.commit()
    return connection, connection.connection.driver_connection.serialize()


class Store:
    def __init__(self, clock):
        self._clock = clock
        self.connection, empty = _migrated()
        self._sqlite = self.connection.connection.driver_connection
        self._sqlite.deserialize(empty)
        self.events = []
        """Each as it was when it committed."""
        self.committed_ms = []
        """The true time of each event."""
        self.torn = []
        """Operations whose row, after some commit, was not in the state of their last event."""
        self.down_until_s = 0.0

    @property
    def tip(self):
        return self.events[-1].seq if self.events else 0

    def of(self, event_type):
        return [each for each in self.events if each.type == event_type]

    def commit(self):
        self.connection.commit()
        new = self.events_after(self.tip)
        self.events += new
        self.committed_ms += [self._clock.now_ms] * len(new)
        for operation, state in {each.operation: each.state for each in new}.items():
            stored = self._sqlite.execute("SELECT state FROM operations WHERE id = ?", [operation])
            if operation and stored.fetchall() != [(state,)]:
                self.torn.append(operation)

    def image(self):
        return self._sqlite.serialize()

    def put_back(self, image, events):
        """Become that copy, or else empty. The first so many events are expected to be kept."""
        self.connection.rollback()
        self._sqlite.deserialize(image or _migrated()[1])
        del self.events[events:], self.committed_ms[events:]

    def events_after(self, seq):
        rows = self._sqlite.execute(f"{_EVENTS} WHERE seq > ? ORDER BY seq", [seq])
        return [Event(*row[:-1], json.loads(row[-1])) for row in rows]

    def operations(self, *, unresolved=None):
        wanted = queries.Filter(unresolved=unresolved)
        return queries.operations(wanted, None, 999, self.connection).items

    def operation(self, operation_id):
        return queries.operation(operation_id, self.connection)

    def halts(self):
        return queries.halts(self.connection)


class Link(Sqlite):
    """A transaction takes no time, but getting it there and back does, and either way can fail."""

    def __init__(self, gateway):
        self.shared = gateway.world.shared
        self.cut_until_s = 0.0
        self._gateway, self._world, self._store = gateway, gateway.world, gateway.world.store

    def lock(self, connection):
        """Nothing else runs meanwhile."""

    def others_may_have_written(self, connection):
        return self.shared

    def now_ms(self, connection):
        return self._world.clock.database_ms

    async def write(self, work):
        chance = self._world.chance
        await self._travel()
        self._reach()
        try:
            if not self._store.connection.in_transaction():
                self._store.connection.begin()
            result = work(self._store.connection)
            if chance.strikes("commit lost"):
                raise JournalUnavailable("no answer to a commit", maybe_committed=True)
        except BaseException:
            self._store.connection.rollback()
            raise
        tip = self._store.tip
        self._store.commit()
        if self._store.tip != tip:
            await self._gateway.boundary()
        await self._travel()
        if chance.strikes("commit unconfirmed"):
            raise JournalUnavailable("no answer to a commit", maybe_committed=True)
        return result

    async def read(self, work):
        await self._travel()
        self._reach()
        result = work(self._store.connection)
        await self._travel()
        return result

    def _reach(self):
        down = self._world.clock.now_s < max(self.cut_until_s, self._store.down_until_s)
        if down or self._world.chance.strikes("journal error"):
            raise JournalUnavailable("the connection failed")

    async def _travel(self):
        await asyncio.sleep(self._world.chance.delay_s("slow journal", 2.2))
