"""The witness: a note, kept outside the database, of the latest event that was committed.

A journal that lacks that event has been put back to an earlier time. The note is made only after
a commit, so no crash can leave it ahead of an honest journal; and it is made before any caller
hears of the commit or any attempt is sent, so a killed process leaves it current. It costs one
small write and no flush, so a power cut can leave it stale or unreadable, which raises no alarm.

Processes that share a witness each lock a file of their own: FILE, FILE.2 and so on. So none waits
for another, or writes an older note over a newer one. A process that starts reads them all.
"""

import fcntl
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count, takewhile
from pathlib import Path
from zlib import crc32

from msgspec import DecodeError
from msgspec.json import decode, encode
from sqlalchemy import Connection, select

from effectgate_journal.errors import CannotOpen
from effectgate_journal.model.operation import Value
from effectgate_journal.storage import key_files, queries, schema

log = logging.getLogger(__name__)


class Mark(Value, frozen=True):
    deployment: str
    seq: int
    hash: str
    at_ms: int
    """When this was seen to be the latest event. It stands still while the clock is behind it."""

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
        log.warning("the witness %s is unreadable, so it cannot detect a restore", path)
    return None


def read_marks(paths: Iterable[Path], deployment: str) -> list[Mark]:
    """Those of every process that has shared one of these witnesses. Raises `CannotOpen`."""
    marks = (read_mark(each, deployment) for path in paths for each in _existing_files(path))
    return [each for each in marks if each]


def strictest(marks: Sequence[Mark], connection: Connection) -> Mark | None:
    """The one mark to hold the journal to. The marks must be older than the connection's view."""
    if missing := [each for each in marks if not each.is_in(connection)]:
        return max(missing, key=lambda each: each.at_ms)
    return max(marks, key=lambda each: each.seq, default=None)


def _files(path: Path) -> Iterator[Path]:
    yield path
    for number in count(2):
        yield path.with_name(f"{path.name}.{number}")


def _existing_files(path: Path) -> Iterator[Path]:
    return takewhile(key_files.exists, _files(path))


def _lock(path: Path) -> int | None:
    """The file, open and locked, unless another process has it. Raises `OSError`."""
    fd = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(fd)
        return None
    except OSError:
        pass  # a file system without locks
    return fd


class Witness:
    """One process's witness. Without a file, it notices only a restore made while it runs."""

    def __init__(self, path: Path | None = None, earlier: Sequence[Path] = ()) -> None:
        """`earlier` are witnesses whose place this one takes. They are only read."""
        self.mark: Mark | None = None
        self._path = path
        self._earlier = earlier
        self._deployment = ""
        self._found: list[Mark] = []
        self._latest_ms = 0
        self._fd: int | None = None
        self._failing = False

    def open(self, deployment: str) -> None:
        """Raises `CannotOpen`."""
        self._deployment = deployment
        if self._path is None:
            return
        try:
            self._fd = next(fd for fd in map(_lock, _files(self._path)) if fd is not None)
        except OSError as error:
            message = f"cannot write the witness {error.filename}: {error.strerror}"
            raise CannotOpen(message) from None
        self._found = read_marks([self._path, *self._earlier], deployment)
        self.mark = max(self._found, key=lambda each: each.at_ms, default=None)

    def take_over(self, connection: Connection) -> None:
        """Put the strictest of the marks found into this process's file, and clear the unused."""
        latest = queries.quarantine(connection)
        self._latest_ms = max([latest.at_ms if latest else 0, *(m.at_ms for m in self._found)])
        self.mark = strictest(self._found, connection)
        if self._path and self.mark and self._write(self.mark):
            for each in _existing_files(self._path):
                with suppress(OSError):
                    if (fd := _lock(each)) is not None:
                        with os.fdopen(fd, "wb") as unused:
                            unused.truncate()

    def note(self, seq: int, event_hash: str, at_ms: int) -> None:
        if seq == 0 or (self.mark and self.mark.hash == event_hash):
            return
        # A clock that is set back must not make this note seem older than an earlier quarantine.
        self._latest_ms = max(self._latest_ms, at_ms)
        self.mark = Mark(self._deployment, seq, event_hash, self._latest_ms)
        self._write(self.mark)

    def _write(self, mark: Mark) -> bool:
        if self._fd is None:
            return False
        written = encode(mark)
        try:
            os.pwrite(self._fd, b"%b %08x\n" % (written, crc32(written)), 0)
            self._failing = False
        except OSError as error:
            if not self._failing:
                log.error("cannot write the witness %s: %s", self._path, error.strerror)
            self._failing = True
        return not self._failing

    def close(self) -> None:
        fd, self._fd = self._fd, None
        if fd is not None:
            os.close(fd)
