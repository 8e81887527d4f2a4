"""The `file` kind: read one file under a fixed root.

Links are resolved first, and the result must lie under the root. The resolved path is then opened
a folder at a time with links forbidden, so one planted after the check leads nowhere.
"""

import asyncio
import hashlib
import os
import stat
import threading
from contextlib import ExitStack
from pathlib import Path

from effectgate_adapters import backpressure
from effectgate_adapters.answers import Unreadable, cause, decoded, excerpt
from effectgate_adapters.contract import Fields, InvalidCall, InvalidTarget, Outcome, Reply
from effectgate_adapters.fields import text
from effectgate_adapters.settings import Settings

_CHUNK_BYTES = 2**20
_MAX_PATH_BYTES = 4096


class FileSettings(Settings):
    """Files on the gateway's machine, for reading."""

    root: Path
    """The folder that holds them. Nothing outside it is read."""


class FileAdapter:
    def __init__(self, settings: FileSettings, *, folder: Path, max_reply_bytes: int) -> None:
        root = folder / settings.root
        if not root.is_dir():
            raise InvalidTarget(f"root {root} is not a folder")
        self._root = root.absolute()
        self._max_reply_bytes = max_reply_bytes
        self._closed = False

    async def send(self, request: str, *, timeout_s: float) -> Reply:
        if self._closed:
            return Reply(Outcome.NOT_SENT, "the target is closed")
        abandoned, is_reserved = threading.Event(), False
        try:
            async with backpressure.timeout(timeout_s):
                while True:
                    found = await asyncio.to_thread(self._look, request, abandoned, is_reserved)
                    if isinstance(found, Reply):
                        return found
                    await backpressure.reserve(found)
                    is_reserved = True
        except OSError as error:
            return Reply(Outcome.UNKNOWN, f"not read: {cause(error)}")
        except Unreadable as error:
            return Reply(Outcome.UNKNOWN, f"not read: {error}")
        finally:
            abandoned.set()

    def secrets(self) -> frozenset[str]:
        return frozenset()

    async def close(self) -> None:
        self._closed = True

    def _look(self, relative: str, abandoned: threading.Event, is_reserved: bool) -> Reply | int:
        """Read the file, or give the bytes to reserve first, so that no thread waits for them."""
        root = Path(os.path.realpath(self._root))
        path = Path(os.path.realpath(root / relative))
        if not path.is_relative_to(root):
            return Reply(Outcome.REJECTED, "the path leads outside the root")
        *folders, name = path.relative_to(root).parts or (".",)

        with ExitStack() as descriptors:

            def opened(name: str | Path, flags: int, folder: int | None) -> int:
                descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | flags, dir_fd=folder)
                descriptors.callback(os.close, descriptor)
                return descriptor

            try:
                folder = opened(root, os.O_DIRECTORY, None)
            except OSError as error:
                # A volume that is not mounted says nothing about the files on it.
                return Reply(Outcome.NOT_SENT, f"the root cannot be opened: {cause(error)}")
            try:
                for part in folders:
                    _mode(part, folder)
                    folder = opened(part, os.O_DIRECTORY, folder)
                if not stat.S_ISREG(_mode(name, folder)):
                    return _answer("not a regular file", exists=True)
                # Without O_NONBLOCK, a FIFO put here since the check would hold this thread.
                descriptor = opened(name, os.O_NONBLOCK, folder)
            except (FileNotFoundError, NotADirectoryError):
                return _answer("no such file", exists=False)
            size_bytes = min(os.fstat(descriptor).st_size, self._max_reply_bytes)
            if size_bytes > backpressure.SMALL_REPLY_BYTES and not is_reserved:
                return size_bytes
            return self._read(descriptor, abandoned)

    def _read(self, descriptor: int, abandoned: threading.Event) -> Reply:
        digest, size, start = hashlib.sha256(), 0, bytearray()
        while chunk := os.read(descriptor, _CHUNK_BYTES):
            if abandoned.is_set():
                raise Unreadable("the call was abandoned")
            digest.update(chunk)
            if size <= self._max_reply_bytes:
                start += chunk
            size += len(chunk)
        summary = {"exists": True, "size": size, "sha256": digest.hexdigest()}
        # Part of a text would let "does not contain" pass, so it is all or nothing.
        whole = decoded(start) if size <= self._max_reply_bytes else None
        response, record = {**summary, "text": whole}, {**summary, "text": excerpt(start)}
        return Reply(Outcome.APPLIED, f"read {size} bytes", response, record)


def _mode(name: str, folder: int) -> int:
    mode = os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode
    if stat.S_ISLNK(mode):
        raise Unreadable("a link loops, or changed while it was followed")
    return mode


def _answer(detail: str, *, exists: bool) -> Reply:
    response = {"exists": exists, "size": None, "sha256": None, "text": None}
    return Reply(Outcome.APPLIED, detail, response, dict(response))


class FileKind:
    settings = FileSettings
    call_keys = frozenset({"path"})
    response_keys = frozenset({"exists", "size", "sha256", "text"})
    secret_keys: frozenset[str] = frozenset()
    mutates = False
    open = FileAdapter

    def address(self, settings: FileSettings) -> str:
        return f"file:{settings.root}"

    def prepare(self, fields: Fields) -> str:
        path = text(fields.get("path", ""), ("path",))
        if "\0" in path or len(path.encode()) > _MAX_PATH_BYTES:
            raise InvalidCall(f"cannot hold NUL or be over {_MAX_PATH_BYTES} bytes", ("path",))
        if not {"", ".", ".."}.isdisjoint(path.split("/")):
            raise InvalidCall(
                "must be relative to the root, with no segment that is empty, . or ..", ("path",)
            )
        return path
