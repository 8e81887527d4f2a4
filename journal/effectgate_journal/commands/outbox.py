"""The outbox for notifications: each receiver has a durable cursor in the journal's events.

An event commits with the change it tells of, and events have one order with no gaps. So whatever
lies past a receiver's cursor is still owed to it, whichever replica wrote it and whoever has died
since. One replica at a time holds a cursor, for the length of one delivery.
"""

from msgspec import field
from msgspec.structs import replace

from effectgate_journal.commands.command import Command
from effectgate_journal.model.numbers import ReplicaNumber
from effectgate_journal.model.operation import Value
from effectgate_journal.storage.transaction import Transaction

MOST_PENDING = 100
"""With this many undelivered the cursor stands still, and the rest wait in the events."""

PREFIX = "outbox:"


class Pending(Value, frozen=True):
    """An event that the cursor has passed, and that is not delivered yet."""

    seq: int
    at_ms: int
    failures: int = 0
    due_ms: int = 0
    reminds_of: str | None = None
    """It stands for all that a receiver has not been told during this service's outage.

    A service has one such reminder at most, which does not count towards `MOST_PENDING`. Its
    `at_ms` is when it first falls due.
    """


class Cursor(Value, frozen=True):
    after_seq: int = field(name="seq")
    """Every event up to this one has been delivered, was not wanted, or is pending."""
    pending: tuple[Pending, ...] = ()
    holder: ReplicaNumber | None = None
    held_until_ms: int = 0

    @property
    def has_room(self) -> bool:
        return sum(each.reminds_of is None for each in self.pending) < MOST_PENDING

    def moved(self, wanted: tuple[Pending, ...], through: int) -> "Cursor":
        """Take as many of these as there is room for, and move past them."""
        cursor = Cursor(through, self.pending)
        for each in wanted:
            if not cursor.has_room:
                return replace(cursor, after_seq=each.seq - 1)
            cursor = cursor.adding(each)
        return cursor

    def adding(self, new: Pending) -> "Cursor":
        if new.reminds_of and any(each.reminds_of == new.reminds_of for each in self.pending):
            return self
        return replace(self, pending=(*self.pending, new))


class Subscribe(Command[None]):
    """Give each new receiver a cursor, so that it is told what happens from now on.

    It is also told of a quarantine in force, since what caused that may have lost its cursor.
    """

    receivers: frozenset[str]

    def run(self, tx: Transaction) -> None:
        for receiver in sorted(self.receivers - tx.settings(PREFIX, Cursor).keys()):
            # From before this transaction, which may itself be imposing a quarantine.
            pending = tuple(Pending(*each) for each in tx.committed_quarantine())
            tx.set_setting(PREFIX + receiver, Cursor(tx.last_committed_seq(), pending))


class Claim(Command[Pending | None]):
    """Move the cursor over what was read, and take the longest due, unless another holds it."""

    receiver: str
    replica: ReplicaNumber
    hold_ms: int
    read_from: int
    wanted: tuple[Pending, ...]
    through: int

    def run(self, tx: Transaction) -> Pending | None:
        cursor = tx.setting(PREFIX + self.receiver, Cursor)
        if cursor is None or self._is_anothers(tx, cursor):
            return None
        if cursor.after_seq == self.read_from:
            cursor = cursor.moved(self.wanted, self.through)
        due = [each for each in cursor.pending if each.due_ms <= tx.now_ms]
        if due:
            until_ms = tx.now_ms + self.hold_ms
            cursor = replace(cursor, holder=self.replica, held_until_ms=until_ms)
        tx.set_setting(PREFIX + self.receiver, cursor)
        return min(due, key=lambda each: each.due_ms, default=None)

    def _is_anothers(self, tx: Transaction, cursor: Cursor) -> bool:
        is_held = cursor.holder != self.replica and cursor.held_until_ms > tx.now_ms
        return is_held and cursor.holder in tx.replicas()


class Settle(Command[None]):
    """End a delivery, and let go of the cursor."""

    receiver: str
    replica: ReplicaNumber
    seq: int
    retry_after_ms: int | None = None
    """None if it is done with."""
    reminder: Pending | None = None
    """What takes its place."""

    def run(self, tx: Transaction) -> None:
        cursor = tx.setting(PREFIX + self.receiver, Cursor)
        if cursor is None:
            return
        pending = []
        for each in cursor.pending:
            if each.seq != self.seq:
                pending.append(each)
            elif self.retry_after_ms is not None:
                due_ms = tx.now_ms + self.retry_after_ms
                pending.append(replace(each, failures=each.failures + 1, due_ms=due_ms))
        holder = None if cursor.holder == self.replica else cursor.holder
        cursor = replace(cursor, pending=tuple(pending), holder=holder)
        if self.reminder:
            cursor = cursor.adding(self.reminder)
        tx.set_setting(PREFIX + self.receiver, cursor)
