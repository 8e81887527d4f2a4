"""The data key, which keeps redacted values and echoed credentials unreadable in the database.

It is kept outside the database. Nothing that checks, copies or exports a journal needs it.
"""

import hmac
from base64 import b64decode, b64encode

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec.json import decode, encode

from effectgate_journal.errors import Undecryptable
from effectgate_journal.model.operation import Json

KEY_BYTES = 32

DATA_KEY_SETTING = "data_key"
"""The id of the key that the journal depends on. It is absent until something does."""

DIGESTS_SETTING = "data_key_in_digests"
"""The same id, once calls are recognised by digests that are keyed with it."""

KEYED = "keyed:"
"""What such a digest begins with, where it stands for a resource or an effect key."""

_SALT_BYTES = 16
_NONCE = bytes(12)  # each value has a key of its own, derived with its salt


def key_id_of(encrypted: str) -> str:
    return encrypted.partition(".")[0]


class DataKey:
    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self.id = self._derived(b"id", b"").hex()[:16]

    def digest(self, data: bytes) -> str:
        """A digest that cannot confirm a guess without the key."""
        return self._derived(b"digest", data).hex()

    def encrypt(self, value: Json) -> str:
        """Equal values give equal text, so that they can still be compared."""
        plaintext = encode(value)
        salt = self._derived(b"salt", plaintext)[:_SALT_BYTES]
        ciphertext = AESGCM(self._derived(b"encrypt", salt)).encrypt(_NONCE, plaintext, None)
        return f"{self.id}.{b64encode(salt + ciphertext).decode()}"

    def decrypt(self, encrypted: str) -> Json:
        """Raises `Undecryptable`."""
        key_id, text = key_id_of(encrypted), encrypted.partition(".")[2]
        if key_id != self.id:
            raise Undecryptable(f"it needs data key {key_id}, and this gateway has {self.id}")
        try:
            raw = b64decode(text)
            cipher = AESGCM(self._derived(b"encrypt", raw[:_SALT_BYTES]))
            return decode(cipher.decrypt(_NONCE, raw[_SALT_BYTES:], None))
        except (InvalidTag, ValueError):
            raise Undecryptable("its encrypted part is damaged") from None

    def _derived(self, purpose: bytes, data: bytes) -> bytes:
        return hmac.digest(self._secret, b"effectgate " + purpose + b"\n" + data, "sha256")
