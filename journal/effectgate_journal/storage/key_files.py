"""Reading and creating the files that hold keys. Each function raises `CannotOpen`."""

import os
from base64 import b64encode
from pathlib import Path
from tempfile import NamedTemporaryFile

from effectgate_journal.errors import CannotOpen
from effectgate_journal.model.encryption import KEY_BYTES, DataKey


def exists(path: Path) -> bool:
    """A file that may be there and cannot be seen is an error, and never counts as missing."""
    try:
        path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise CannotOpen(f"cannot read {path}: {error.strerror}") from None
    return True


def read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise CannotOpen(f"cannot read {path}: {error.strerror}") from None


def create(path: Path, content: bytes) -> bool:
    """Write a file that only its owner can read, and flush it. False if it exists already."""
    try:
        # A link appears whole or not at all, and only once however many replicas race for it.
        with NamedTemporaryFile(dir=path.parent, buffering=0) as draft:
            draft.write(content)
            os.fsync(draft.fileno())
            os.link(draft.name, path)
        flush_folder(path.parent)
    except FileExistsError:
        return False
    except OSError as error:
        raise CannotOpen(f"cannot create {path}: {error.strerror}") from None
    return True


def flush_folder(path: Path) -> None:
    """Make the names in it survive a power cut. Raises `OSError`."""
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def make_data_key_if_missing(path: Path) -> None:
    if not exists(path):
        create(path, b64encode(os.urandom(KEY_BYTES)) + b"\n")


def read_data_key(path: Path) -> DataKey:
    """The key is the file's text, without the white space around it."""
    secret = read(path).strip()
    if len(secret) < KEY_BYTES:
        raise CannotOpen(
            f"{path} is too short for a data key: it needs at least {KEY_BYTES} characters, "
            "such as those from `openssl rand -base64 32`"
        )
    return DataKey(secret)
