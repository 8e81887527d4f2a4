"""Opening the configured journal."""

from effectgate.config import JournalSettings
from effectgate_journal.journal import Journal
from effectgate_journal.locations import open_database


def new_journal(settings: JournalSettings) -> Journal:
    """Raises `CannotOpen`."""
    return Journal(open_database(settings.url, lease_ms=settings.lease_ms))
