"""The witness: a note, kept outside the database, of the latest event that was committed.

A journal that lacks that event has been put back to an earlier time. The note is made only after
a commit, so no crash can leave it ahead of an honest journal; and it is made before any caller
hears of the commit or any attempt is sent, so a killed process leaves it current. It costs one
small write and no flush, so a power cut can leave it behind or unreadable, which accuses nobody.
"""

import logging
import os
from contextlib import suppress
from pathlib import Path
from zlib import crc32

from msgspec import DecodeError
from msgspec.json import decode, encode
from sqlalchemy import Connection, select

from effectgate_journal import schema
from effectgate_journal.errors import CannotOpen
from effectgate_journal.operation import Value

log = logging.getLogger(__name__)


class Mark(Value, frozen=True):
    deployment: str
    seq: int
    hash: str
    at_ms: int
    """When this was seen to be the latest event."""

    def is_in(self, connection: Connection) -> bool:
        events, gaps = schema.events.c, schema.gaps.c
        stored = connection.scalar(select(events.hash).where(events.seq == self.seq))
        if stored is not None:
            return bool(stored == self.hash)
        pruned = select(gaps.first_seq).where(gaps.first_seq <= self.seq, gaps.last_seq >= self.seq)
        return connection.scalar(pruned) is not None


def read_mark(path: Path, deployment: str) -> Mark | None:
    """Raises `CannotOpen`."""
    try:
        line = path.read_bytes().partition(b"\n")[0]
    except FileNotFoundError:
        return None
    except OSError as error:
        raise CannotOpen(f"cannot read the witness {path}: {error.strerror}") from None
    written, _, checksum = line.strip().rpartition(b" ")
    with suppress(DecodeError):
        if checksum == b"%08x" % crc32(written):
            mark = decode(written, type=Mark)
            return mark if mark.deployment == deployment else None
    if line.strip(b"\0"):
        log.warning("the witness %s is unreadable, so it cannot tell of a restore", path)
    return None


class Witness:
    """Without a file it still notices a restore that happens while this process runs."""

    def __init__(self, path: Path | None = None) -> None:
        self.mark: Mark | None = None
        self._path = path
        self._deployment = ""
        self._fd: int | None = None
        self._failing = False

    def open(self, deployment: str) -> None:
        """Raises `CannotOpen`."""
        self._deployment = deployment
        if self._path:
            self.mark = read_mark(self._path, deployment)
            try:
                self._fd = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600)
            except OSError as error:
                message = f"cannot write the witness {self._path}: {error.strerror}"
                raise CannotOpen(message) from None

    def note(self, seq: int, event_hash: str, at_ms: int) -> None:
        if seq == 0 or (self.mark and self.mark.hash == event_hash):
            return
        self.mark = Mark(self._deployment, seq, event_hash, at_ms)
        if self._fd is not None:
            written = encode(self.mark)
            try:
                os.pwrite(self._fd, b"%b %08x\n" % (written, crc32(written)), 0)
                self._failing = False
            except OSError as error:
                if not self._failing:
                    log.error("cannot write the witness %s: %s", self._path, error.strerror)
                self._failing = True

    def close(self) -> None:
        fd, self._fd = self._fd, None
        if fd is not None:
            os.close(fd)
