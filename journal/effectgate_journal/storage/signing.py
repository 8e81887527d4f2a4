"""The Ed25519 signing key: signing with it, and reading and creating its files."""

import re
from base64 import b64decode, b64encode
from collections.abc import Iterable
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from effectgate_journal.errors import CannotOpen
from effectgate_journal.model.signature import Purpose, Signature, signed_bytes
from effectgate_journal.storage import key_files

_PUBLIC_PEM = re.compile(rb"-----BEGIN PUBLIC KEY-----.*?-----END PUBLIC KEY-----", re.DOTALL)


class Signer:
    def __init__(self, path: Path) -> None:
        """Raises `CannotOpen`."""
        try:
            key = serialization.load_pem_private_key(key_files.read(path), password=None)
        except (ValueError, TypeError, UnsupportedAlgorithm):
            key = None
        if not isinstance(key, Ed25519PrivateKey):
            raise CannotOpen(f"{path} is not an unencrypted Ed25519 private key in PEM")
        self._key = key
        self.public_key = _text(key.public_key())
        self.public_pem = _pem(key.public_key()).decode()

    def sign(self, purpose: Purpose, message: bytes) -> Signature:
        value = self._key.sign(signed_bytes(purpose, message))
        return Signature(self.public_key, b64encode(value).decode())


def public_file(key_file: Path) -> Path:
    return key_file.with_name(f"{key_file.name}.pub")


def make_key_if_missing(path: Path) -> None:
    """Its public half joins those of earlier keys in `public_file`. Raises `CannotOpen`."""
    if key_files.exists(path):
        return
    key = Ed25519PrivateKey.generate()
    pem = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    # The public half goes first, so that no crash leaves a key in use that is not listed.
    add_public_keys(path, [_text(key.public_key())])
    key_files.create(path, pem)


def add_public_keys(key_file: Path, keys: Iterable[str]) -> None:
    """Raises `CannotOpen`."""
    path = public_file(key_file)
    try:
        pems = b"".join(_pem(Ed25519PublicKey.from_public_bytes(b64decode(each))) for each in keys)
        if key_files.exists(path) or not key_files.create(path, pems):
            with path.open("ab") as public:
                public.write(pems)
    except ValueError:
        raise CannotOpen("the journal's list of signing keys is damaged") from None
    except OSError as error:
        raise CannotOpen(f"cannot write {path}: {error.strerror}") from None


def read_public_keys(path: Path) -> frozenset[str]:
    """Raises `CannotOpen`."""
    pems = _PUBLIC_PEM.findall(key_files.read(path))
    try:
        keys = [serialization.load_pem_public_key(each) for each in pems]
    except (ValueError, UnsupportedAlgorithm):
        keys = []
    found = frozenset(_text(each) for each in keys if isinstance(each, Ed25519PublicKey))
    if not found:
        raise CannotOpen(f"{path} holds no Ed25519 public key in PEM")
    return found


def _text(key: Ed25519PublicKey) -> str:
    return b64encode(key.public_bytes_raw()).decode()


def _pem(key: Ed25519PublicKey) -> bytes:
    public_format = serialization.PublicFormat.SubjectPublicKeyInfo
    return key.public_bytes(serialization.Encoding.PEM, public_format)
