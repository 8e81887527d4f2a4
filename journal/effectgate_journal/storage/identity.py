"""A journal's id and the keys that it depends on, by which its outside files are found and checked.

Its id is a row of its own, so it goes wherever the journal is moved, dumped or restored.
"""

import os
import re
from dataclasses import dataclass
from hashlib import sha256

from sqlalchemy import Connection, select

from effectgate_journal.errors import CannotOpen
from effectgate_journal.model.encryption import DATA_KEY_SETTING, DIGESTS_SETTING
from effectgate_journal.storage import queries, schema
from effectgate_journal.storage.database import Database

_ID_SETTING = "journal_id"
_SIGNING_KEYS_SETTING = "signing_keys"
ID = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True, slots=True)
class Identity:
    id: str | None
    """None until a gateway or a command of this release has opened the journal."""
    origin: str | None
    """An id made from its first event, on which all copies of a journal with no id agree."""
    data_key: str | None
    """The id of the data key that it depends on, if it does."""
    signing_keys: tuple[str, ...]
    """The public keys that gateways have opened it with. They are no reason to trust it."""
    has_checkpoint: bool
    has_keyed_digests: bool
    """Whether a gateway without the data key could take a repeated call for a new one."""


def read(connection: Connection) -> Identity:
    """Raises `CannotOpen`."""
    journal_id = queries.setting(_ID_SETTING, connection)
    if journal_id is not None and not ID.fullmatch(journal_id):  # it becomes a folder's name
        raise CannotOpen(f"the journal's setting {_ID_SETTING} is damaged")
    first_hash = connection.scalar(select(schema.events.c.hash).where(schema.events.c.seq == 1))
    deployment = queries.setting("deployment", connection)
    return Identity(
        journal_id,
        first_hash and sha256(f"{deployment}\n{first_hash}".encode()).hexdigest()[:32],
        queries.setting(DATA_KEY_SETTING, connection),
        _signing_keys(connection),
        connection.scalar(select(schema.checkpoints.c.seq).limit(1)) is not None,
        queries.setting(DIGESTS_SETTING, connection) is not None,
    )


def give_id(database: Database, wanted: str | None, connection: Connection) -> str:
    """Give it `wanted` or a random id, unless it has one. Returns the one that it has then."""
    journal_id = queries.setting(_ID_SETTING, connection) or wanted or os.urandom(16).hex()
    database.put(connection, schema.settings, [(_ID_SETTING, journal_id)])
    return journal_id


def add_signing_key(
    database: Database, public_key: str, own: frozenset[str] | None, connection: Connection
) -> bool:
    """List a public key. Returns False, and lists nothing, if `own` has none of the listed keys."""
    listed = _signing_keys(connection)
    if listed and own is not None and own.isdisjoint(listed):
        return False
    if public_key not in listed:
        row = (_SIGNING_KEYS_SETTING, " ".join([*listed, public_key]))
        database.put(connection, schema.settings, [row])
    return True


def _signing_keys(connection: Connection) -> tuple[str, ...]:
    return tuple((queries.setting(_SIGNING_KEYS_SETTING, connection) or "").split())
