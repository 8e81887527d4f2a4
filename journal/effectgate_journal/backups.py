"""Backups. Whichever database holds the journal, a backup is one SQLite file with its tables."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import NamedTemporaryFile

from sqlalchemy import (
    URL,
    Connection,
    NullPool,
    Table,
    create_engine,
    delete,
    insert,
    make_url,
    select,
)

from effectgate_journal import migrations, queries, schema
from effectgate_journal.commands.restoring import impose
from effectgate_journal.database import Database, Row, unavailable_on_error
from effectgate_journal.errors import CannotOpen
from effectgate_journal.journal import belongs_to
from effectgate_journal.ledger import Ledger
from effectgate_journal.locations import read_only
from effectgate_journal.mirror import Mirror
from effectgate_journal.quarantine import BACKUP_SETTING
from effectgate_journal.records import PAGE


def write(source: Connection, file: Path, advance: Callable[[int], None]) -> None:
    """The file appears whole or not at all, and replaces nothing. Raises `OSError`."""
    with NamedTemporaryFile(dir=file.parent, prefix=f".{file.name}.") as draft:
        engine = create_engine(URL.create("sqlite", database=draft.name), poolclass=NullPool)
        with unavailable_on_error(), engine.begin() as copy:
            migrations.upgrade(copy)
            for table, rows in _pages(source, advance):
                names = table.columns.keys()
                copy.execute(insert(table), [dict(zip(names, row, strict=True)) for row in rows])
            copy.execute(insert(schema.settings).values(name=BACKUP_SETTING, value=""))
        os.link(draft.name, file)
    folder = os.open(file.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def sqlite_file(url: str) -> Path | None:
    return Path(make_url(url).database or "").resolve() if url.startswith("sqlite") else None


def replace_with(
    file: Path, aside: Path, database: Database, advance: Callable[[int], None], journal: Connection
) -> None:
    """For `Database.rewrite`: no replica can see the old rows without their quarantine.

    Any events that the journal has go to `aside` first. They may be the only record of an effect.
    """
    migrations.upgrade(journal)
    with read_only(file) as source:
        belongs_to(queries.setting("deployment", source) or "", journal)
        if queries.last_seq(journal):
            try:
                write(journal, aside, lambda events: None)
            except OSError as error:
                message = f"cannot keep the present journal as {aside}: {error.strerror}"
                raise CannotOpen(f"{message}. Put the backup in a writable folder") from None
        for table in schema.metadata.sorted_tables:
            journal.execute(delete(table))
        for table, rows in _pages(source, advance):
            database.put(journal, table, rows)
    ledger = Ledger(database, journal, Mirror(journal), database.now_ms(journal))
    impose(ledger, "it was restored from a backup")
    ledger.flush()


def _pages(source: Connection, advance: Callable[[int], None]) -> Iterator[tuple[Table, list[Row]]]:
    for table in schema.metadata.sorted_tables:
        query = select(table).execution_options(yield_per=PAGE)
        if table is schema.settings:  # a session that has ended since must not come back
            query = query.where(table.c.name != BACKUP_SETTING, table.c.name.not_like("session:%"))
        for page in source.execute(query).partitions(PAGE):
            yield table, [tuple(row) for row in page]
            if table is schema.events:
                advance(len(page))
