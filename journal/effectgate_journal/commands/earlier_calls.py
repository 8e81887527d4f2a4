"""Extending the index of an `after`, and holding a decision to the earlier calls that it saw."""

from collections.abc import Iterable
from typing import TypeVar

from effectgate_journal.commands.command import Command
from effectgate_journal.errors import StaleScope
from effectgate_journal.rules.earlier_calls import Reliance, counts
from effectgate_journal.storage.transaction import Transaction
from effectgate_journal.storage.verified_calls import CURSOR_PREFIX, Backlog, IndexEntry

T = TypeVar("T")


class ExtendIndex(Command[bool]):
    """Take in a backlog. Returns False if the index has moved since that was read."""

    index: str
    backlog: Backlog
    entries: tuple[IndexEntry, ...]
    """For those of the backlog's calls that the `after` accepts. The others lose theirs."""

    def run(self, tx: Transaction) -> bool:
        cursor, read = CURSOR_PREFIX + self.index, self.backlog
        if (tx.setting(cursor, int) or 0) != read.after_seq or read.through_seq > tx.cache.seq:
            return False
        changed = [each.number for each in read.changed]
        tx.replace_verified_calls(self.index, changed, self.entries, tx.now_ms)
        tx.set_setting(cursor, read.through_seq)
        return True


class IfStillCounting(Command[T]):
    """Run a command that rests on earlier calls. Raises `StaleScope`, and then records nothing."""

    reliances: tuple[Reliance, ...]
    command: Command[T]

    def dedup_keys(self) -> Iterable[str]:
        return self.command.dedup_keys()

    def run(self, tx: Transaction) -> T:
        for operation_id, within_ms, undoes in self.reliances:
            earlier = tx.find(operation_id)
            if earlier is None or not counts(earlier, within_ms, tx.now, tx.find, undoes):
                raise StaleScope
        return self.command.run(tx)
