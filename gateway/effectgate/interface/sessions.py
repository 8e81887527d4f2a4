"""The console's sessions. Each is a token, encrypted under a key that only the browser has.

Every request decrypts the token and authenticates it again. So a session never outlasts its token,
and has the roles that the token has now.
"""

import hmac
import re
import secrets
from dataclasses import dataclass, field
from typing import Self

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from effectgate.engine import access
from effectgate.identity import Principal, Unauthenticated
from effectgate.runtime.runtime import Runtime
from effectgate.tasks import tokens as task_tokens
from effectgate_journal.commands import sessions
from effectgate_journal.errors import Refused
from effectgate_journal.parties import party

LIFETIME_S = 8 * 3600

_MOST_REMEMBERED = 1000
_NONCE = bytes(12)  # each key encrypts one message


@dataclass(frozen=True, slots=True)
class Key:
    cookie: str = field(repr=False)

    @classmethod
    def offered(cls, cookie: str) -> Self:
        if not re.fullmatch(r"[0-9a-f]{64}", cookie):
            raise Refused("unauthenticated", "sign in first")
        return cls(cookie)

    @property
    def session_id(self) -> str:
        return self._derived("id").hex()

    @property
    def form_token(self) -> str:
        return self._derived("form").hex()

    @property
    def cipher(self) -> AESGCM:
        return AESGCM(self._derived("seal"))

    def _derived(self, purpose: str) -> bytes:
        return hmac.digest(self.cookie.encode(), purpose.encode(), "sha256")


async def sign_in(runtime: Runtime, token: str) -> Key:
    """Raises `Refused`, `JournalUnavailable`."""
    person, key = await _holder(runtime, token), Key(secrets.token_hex(32))
    encrypted = key.cipher.encrypt(_NONCE, token.encode(), None)
    expires_ms = runtime.now_ms() + LIFETIME_S * 1000
    session = sessions.Session(person.tenant, person.subject, encrypted, expires_ms)
    await runtime.commit(sessions.OpenSession(key.session_id, session))
    _remember(runtime, key, person)
    return key


async def signed_in(runtime: Runtime, key: Key) -> Principal:
    """Raises `Refused`, `JournalUnavailable`."""
    session = await runtime.journal.read.session(key.session_id)
    if session is None or session.expires_ms <= runtime.now_ms():
        raise Refused("unauthenticated", "the session has ended")
    person = await _holder(runtime, key.cipher.decrypt(_NONCE, session.encrypted, None).decode())
    _remember(runtime, key, person)
    return person


def _remember(runtime: Runtime, key: Key, person: Principal) -> None:
    party.set((person.tenant, person.subject))
    runtime.load.sessions.pop(key.session_id, None)
    runtime.load.sessions[key.session_id] = person
    if len(runtime.load.sessions) > _MOST_REMEMBERED:
        del runtime.load.sessions[next(iter(runtime.load.sessions))]


async def sign_out(runtime: Runtime, key: Key) -> None:
    await runtime.commit(sessions.CloseSession(key.session_id))


async def authenticate(runtime: Runtime, token: str) -> Principal:
    """Raises `Refused`, and for a task token `JournalUnavailable`."""
    if agent := await task_tokens.holder(runtime, token):
        return agent
    try:
        caller = await runtime.setup.config.directory.authenticate(token)
    except Unauthenticated as error:
        raise Refused("unauthenticated", str(error)) from None
    if caller.delegation and runtime.setup.acts_for_users:
        runtime.setup.users.remember(caller, token)
    return caller


async def _holder(runtime: Runtime, token: str) -> Principal:
    person = await authenticate(runtime, token)
    if not access.oversees(person):
        raise Refused("unauthenticated", "the console is for approvers, operators and auditors")
    return person
