"""Opening the configured journal, with its witness and its signing key."""

from effectgate.config import JournalSettings
from effectgate_journal.journal import Journal
from effectgate_journal.locations import open_database
from effectgate_journal.signing import Signer, make_key_if_missing
from effectgate_journal.witness import Witness


def new_journal(settings: JournalSettings, *, to_replace: bool = False) -> Journal:
    """Raises `CannotOpen`."""
    signer = None
    if key_file := settings.signing_key_file:
        make_key_if_missing(key_file)
        signer = Signer(key_file)
    database = open_database(settings.url, lease_ms=settings.lease_ms, to_replace=to_replace)
    return Journal(database, witness=Witness(settings.witness_file), signer=signer)
