"""Bringing a journal's schema up to this release."""

from pathlib import Path

from sqlalchemy import Connection, inspect, text

from effectgate_journal.errors import CannotOpen

HEAD = "0003"

READABLE = ("0001", "0002", HEAD)
"""The formats that can be read without a migration. See `schema.is_stored` for what they lack."""


def stored_version(connection: Connection) -> str | None:
    if not inspect(connection).has_table("effectgate_version"):
        return None
    version: str | None = connection.scalar(text("SELECT version_num FROM effectgate_version"))
    return version


def upgrade(connection: Connection) -> str | None:
    """Migrate inside the caller's transaction, which must hold the journal's write lock.

    Returns the format that it had.
    """
    version = stored_version(connection)
    if version == HEAD:
        return version
    if version is None and (tables := inspect(connection).get_table_names()):
        raise CannotOpen(
            f"the database holds other tables (such as {tables[0]}): "
            "give the journal a database or schema of its own"
        )
    if version is not None and version > HEAD:
        raise CannotOpen(
            f"the journal has format {version}, and this release reads up to {HEAD}: "
            "upgrade effectgate"
        )
    # Alembic is slow to import, and most starts do not need it.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    command.upgrade(config, HEAD)
    return version
