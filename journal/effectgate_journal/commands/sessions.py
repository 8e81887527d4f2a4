"""Console sessions, kept here so that every replica knows them and signing out is final.

The journal holds only ciphertext. Its key is in the browser's cookie and nowhere else.
"""

from dataclasses import dataclass

from msgspec.json import Decoder, encode
from sqlalchemy import Connection, delete, select

from effectgate_journal.commands.command import Command
from effectgate_journal.model.operation import Value
from effectgate_journal.storage import schema
from effectgate_journal.storage.transaction import Transaction

_PREFIX = "session:"
_MOST_FOR_ONE_PERSON = 20
_settings = schema.settings.c


class Session(Value, frozen=True):
    tenant: str
    subject: str
    sealed: bytes
    expires_ms: int


_SESSION = Decoder(Session)


def find(session_id: str, connection: Connection) -> Session | None:
    stored = connection.scalar(
        select(_settings.value).where(_settings.name == _PREFIX + session_id)
    )
    return _SESSION.decode(stored) if stored else None


@dataclass(frozen=True, slots=True)
class OpenSession(Command[None]):
    """Also forgets those that have expired, and this person's oldest if they have too many."""

    urgent = True  # whoever signs in may be about to halt
    id: str
    session: Session

    def run(self, tx: Transaction) -> None:
        query = select(schema.settings).where(_settings.name.startswith(_PREFIX))
        known = {row.name: _SESSION.decode(row.value) for row in tx.connection.execute(query)}
        person = (self.session.tenant, self.session.subject)
        own = [name for name, each in known.items() if (each.tenant, each.subject) == person]
        own.sort(key=lambda name: -known[name].expires_ms)
        expired = [name for name, each in known.items() if each.expires_ms <= tx.now_ms]
        _forget(tx, [*expired, *own[_MOST_FOR_ONE_PERSON - 1 :]])
        tx.put(schema.settings, [(_PREFIX + self.id, encode(self.session).decode())])


@dataclass(frozen=True, slots=True)
class CloseSession(Command[None]):
    urgent = True
    id: str

    def run(self, tx: Transaction) -> None:
        _forget(tx, [_PREFIX + self.id])


def _forget(tx: Transaction, names: list[str]) -> None:
    tx.connection.execute(delete(schema.settings).where(_settings.name.in_(names)))
