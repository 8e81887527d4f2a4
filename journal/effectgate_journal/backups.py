"""Writing and restoring backups. A backup is one SQLite file, whichever database it came from."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile

import sqlalchemy as sa
from msgspec import DecodeError
from sqlalchemy import Connection

from effectgate_journal import carry_over, migrations
from effectgate_journal.commands import sessions
from effectgate_journal.commands.restoring import explains, forgotten_from_ms, impose
from effectgate_journal.errors import CannotOpen, JournalError
from effectgate_journal.journal import belongs_to
from effectgate_journal.model.operation import Moment
from effectgate_journal.model.quarantine import BACKUP_SETTING
from effectgate_journal.storage import identity, key_files, queries, schema
from effectgate_journal.storage.cache import StateCache
from effectgate_journal.storage.clock import Clock, Reading, elapsed_s
from effectgate_journal.storage.database import Database, Row, unavailable_on_error
from effectgate_journal.storage.locations import read_only
from effectgate_journal.storage.records import PAGE, streamed
from effectgate_journal.storage.transaction import Transaction
from effectgate_journal.storage.witness import Mark

_UNREADABLE = (JournalError, DecodeError)


def write(source: Connection, file: Path, advance: Callable[[int], None]) -> None:
    """The file appears whole or not at all, and replaces nothing. Raises `OSError`."""
    with NamedTemporaryFile(dir=file.parent, prefix=f".{file.name}.") as draft:
        url = sa.URL.create("sqlite", database=draft.name)
        engine = sa.create_engine(url, poolclass=sa.NullPool)
        with unavailable_on_error(), engine.begin() as copy:
            migrations.upgrade(copy)
            for table, rows in _pages(source, advance):
                names = table.columns.keys()
                copy.execute(sa.insert(table), [dict(zip(names, row, strict=True)) for row in rows])
            copy.execute(sa.insert(schema.settings).values(name=BACKUP_SETTING, value=""))
        os.link(draft.name, file)
    key_files.flush_folder(file.parent)


@dataclass(frozen=True, slots=True)
class Restore:
    backup: Path
    aside: Path
    """The file that keeps the replaced journal. It may be the only record of an effect."""
    marks: Sequence[Mark]
    """What the witnesses saw of the replaced journal."""
    is_intact: Callable[[Path], bool]
    data_key: str | None
    """The id of the data key at hand. The journal comes to depend on no other."""
    advance: Callable[[int], None]
    clock: Clock = field(default_factory=lambda: Clock(elapsed_s))

    def run(self, database: Database, journal: Connection) -> bool:
        """Restore inside `Database.rewrite`, so that the rows commit with their quarantine.

        Returns whether the replaced journal could be read, and so was carried over.
        """
        self._copy(database, journal)
        asked_s = self.clock.monotonic_s()
        reading = Reading(database.now_ms(journal), asked_s, self.clock.monotonic_s())
        tx = Transaction(database, journal, StateCache(journal), reading.now_ms)
        from_ms = forgotten_from_ms(tx, self.marks)
        tip = Mark("", tx.cache.seq, tx.cache.hash, from_ms)
        # If a jump since the backup were recorded later, it would move the waits that begin now.
        skew = tx.cache.skew
        self.clock.follow(tx, reading)
        from_ms = max(tx.cache.skew.earliest(from_ms, skew), 0)
        continues = is_whole = has_labels = False
        with suppress(*_UNREADABLE), read_only(self.aside) as replaced:
            if (tip.seq == 0 or tip.is_in(replaced)) and self.is_intact(self.aside):
                continues, is_whole = True, self._is_whole(replaced, tip.seq, tx.now_ms)
                has_labels = is_whole and carry_over.has_every_label(tx, replaced)
                carry_over.end_what_applied_nothing(tx, replaced)
        cause = "it was restored from a backup"
        if (needed := identity.read(journal).data_key) not in (None, self.data_key):
            tx.forget_data_key()
            cause, from_ms, is_whole = f"{cause}, and its data key {needed} was lost", 0, False
        impose(
            tx,
            cause,
            from_ms=from_ms,
            knows_every_key=is_whole,
            knows_every_label=has_labels and is_whole,
        )
        parts = [carry_over.carry_halts, carry_over.carry_stops, carry_over.carry_ended_tasks]
        if continues:
            since = carry_over.carry_refutations, carry_over.carry_compensations
            parts += [partial(each, after_seq=tip.seq) for each in since]
        parts += [carry_over.carry_ended_tokens, carry_over.carry_scopes]
        parts += [carry_over.carry_keys, self._carry_data_key]
        # Damage to one table does not keep the others from being carried over.
        carried = all([self._carry(each, tx, must=is_whole) for each in parts])  # noqa: C419
        tx.flush()
        return carried

    def _copy(self, database: Database, journal: Connection) -> None:
        migrations.upgrade(journal)
        with read_only(self.backup) as source:
            belongs_to(queries.setting("deployment", source) or "", journal)
            if queries.last_seq(journal):  # a SQLite journal was renamed, and this one is empty
                try:
                    write(journal, self.aside, lambda events: None)
                except OSError as error:
                    message = f"cannot keep the present journal as {self.aside}: {error.strerror}"
                    raise CannotOpen(f"{message}. Put the backup in a writable folder") from None
            for table in schema.metadata.sorted_tables:
                journal.execute(sa.delete(table))
            for table, rows in _pages(source, self.advance):
                database.put(journal, table, rows)

    def _is_whole(self, replaced: Connection, backup_seq: int, now_ms: int) -> bool:
        """Whether the replaced journal knows every call that the backup has forgotten."""
        latest = queries.quarantine(replaced)
        return (
            # One that ends where the backup does may have been put back by other means.
            queries.last_seq(replaced) > backup_seq
            and all(each.is_in(replaced) or explains(latest, each) for each in self.marks)
            and (
                latest is None
                or latest.knows_every_key
                or not latest.lasts_at(Moment(now_ms, queries.skew(replaced)))
            )
            and identity.read(replaced).data_key in (None, self.data_key)
        )

    def _carry(
        self, part: Callable[[Transaction, Connection], None], tx: Transaction, *, must: bool
    ) -> bool:
        try:
            with read_only(self.aside) as replaced:
                part(tx, replaced)
        except _UNREADABLE:
            if must:  # the quarantine already says that every key is known
                raise
            return False
        return True

    def _carry_data_key(self, tx: Transaction, replaced: Connection) -> None:
        """Some of the dedup keys that were carried over may be digests made with it."""
        found = identity.read(replaced)
        if self.data_key and found.data_key == self.data_key:
            tx.depend_on_key(self.data_key, in_digests=found.has_keyed_digests)


def _pages(
    source: Connection, advance: Callable[[int], None]
) -> Iterator[tuple[sa.Table, list[Row]]]:
    for table in schema.metadata.sorted_tables:
        if not schema.is_stored(table, source):
            continue
        query = sa.select(table)
        if table is schema.settings:  # a session that has ended since must not come back
            is_session = table.c.name.startswith(sessions.PREFIX)
            query = query.where(table.c.name != BACKUP_SETTING, ~is_session)
        for page in streamed(source, query).partitions(PAGE):
            yield table, [tuple(row) for row in page]
            if table is schema.events:
                advance(len(page))
