"""Console sessions, kept here so that every replica knows them and signing out is final.

The journal holds only ciphertext. Its key is in the browser's cookie and nowhere else.
"""

from msgspec import field

from effectgate_journal.commands.command import Command
from effectgate_journal.model.operation import Value
from effectgate_journal.storage.transaction import Transaction

PREFIX = "session:"
_MOST_FOR_ONE_PERSON = 20


class Session(Value, frozen=True):
    tenant: str
    subject: str
    encrypted: bytes = field(name="sealed")
    expires_ms: int


class OpenSession(Command[None]):
    """Store a session. Delete expired ones, and this person's oldest if they have too many."""

    urgent = True  # whoever signs in may be about to halt
    id: str
    session: Session

    def run(self, tx: Transaction) -> None:
        known = tx.settings(PREFIX, Session)
        person = (self.session.tenant, self.session.subject)
        own = [name for name, each in known.items() if (each.tenant, each.subject) == person]
        own.sort(key=lambda name: -known[name].expires_ms)
        expired = [name for name, each in known.items() if each.expires_ms <= tx.now_ms]
        tx.delete_settings(*(PREFIX + each for each in expired + own[_MOST_FOR_ONE_PERSON - 1 :]))
        tx.set_setting(PREFIX + self.id, self.session)


class CloseSession(Command[None]):
    urgent = True
    id: str

    def run(self, tx: Transaction) -> None:
        tx.delete_settings(PREFIX + self.id)
