"""Opening the database that a journal's URL names."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, make_url
from sqlalchemy.exc import ArgumentError

from effectgate_journal import migrations, postgres_url
from effectgate_journal.errors import CannotOpen
from effectgate_journal.storage import postgres, sqlite
from effectgate_journal.storage.database import Database, unavailable_on_error


def open_database(url: str, *, lease_ms: int, aside: Path | None = None) -> Database:
    """A SQLite file is first renamed to `aside`, if given. Raises `CannotOpen`."""
    place = _place(url)
    if isinstance(place, Path):
        return sqlite.Sqlite(place, aside=aside)
    return postgres.Postgres(place, lease_ms)


@contextmanager
def read_only(url: str | Path) -> Iterator[Connection]:
    """One snapshot of a journal or a backup, for tools that run beside a gateway or without one."""
    place = url if isinstance(url, Path) else _place(url)
    if isinstance(place, Path):
        engine = sqlite.read_only_engine(place)
    else:
        engine = postgres.read_only_engine(place)
    with unavailable_on_error(), engine.connect() as connection:
        version = migrations.stored_version(connection)
        if version not in migrations.READABLE:
            raise CannotOpen(
                f"the journal has format {version or 'none'}, not {migrations.HEAD}: "
                "`effectgate journal migrate` brings a journal up to date"
            )
        yield connection


def sqlite_path(url: str) -> Path | None:
    """Raises `CannotOpen`."""
    place = _place(url)
    return place if isinstance(place, Path) else None


def address(url: str) -> str:
    """What tells one file, database or schema from another. No password is part of it."""
    place = _place(url)
    return str(place.resolve()) if isinstance(place, Path) else postgres_url.place(place)


def _place(url: str) -> Path | postgres_url.Parameters:
    if url.startswith("postgres"):
        return postgres_url.parameters(url)
    try:
        parsed = make_url(url)
    except (ArgumentError, ValueError):
        raise CannotOpen("the journal's URL cannot be read as a URL") from None
    if parsed.get_backend_name() == "sqlite" and parsed.database not in (None, "", ":memory:"):
        return Path(str(parsed.database))
    raise CannotOpen("the journal's URL must be sqlite:///FILE or postgresql://...")
