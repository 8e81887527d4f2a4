"""An Ed25519 signature, as checkpoints, prunings, exports and receipts store it."""

from base64 import b64decode
from typing import Literal, TypeAlias

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from msgspec import field

from effectgate_journal.model.operation import Value

Purpose: TypeAlias = Literal["checkpoint", "export", "pruning", "receipt"]


class Signature(Value, frozen=True):
    """Both fields are base64. The key says who signed, and is no reason to trust them."""

    public_key: str
    value: str = field(name="signature")

    def covers(self, purpose: Purpose, message: bytes) -> bool:
        try:
            key = Ed25519PublicKey.from_public_bytes(b64decode(self.public_key))
            key.verify(b64decode(self.value), signed_bytes(purpose, message))
        except (InvalidSignature, ValueError):
            return False
        return True


def signed_bytes(purpose: Purpose, message: bytes) -> bytes:
    return f"effectgate {purpose}\n".encode() + message
