"""The private folder in which `effectgate mcp` finds the gateways that run one configuration.

    lock          held while someone looks for a gateway or adds one
    ID.clients    a socket, to which each relay stays connected for as long as it runs
    ID.http       a socket on which the gateway serves its API
    log           the log of the gateways that relays have started

Only this user can enter the folder, so whoever answers there is no stranger, and the relay needs
neither the address in `listen` nor its certificate.

A gateway that is ready writes a `Greeting` to each relay that connects, and `STOPPING` when it
begins to stop. A relay writes nothing, and leaves by closing its half. The gateway then closes its
own half at once if it has other reasons to run, and otherwise only by exiting.

Relays and gateways of different releases meet here, so add to this format and never change it.
"""

import fcntl
import hmac
import json
import os
import secrets
import socket
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields
from hashlib import sha256
from pathlib import Path
from typing import Self

from effectgate.errors import EffectgateError
from effectgate.state_home import NEEDS_VOLUME, state_home

STOPPING = b"stopping\n"

_BACKLOG = 1024
_LOCK_WAIT_S = 30
_LONGEST_ADDRESS_BYTES = 103
"""Of a socket's path, on macOS. Linux allows four more."""
_LONGEST_NAME = "12345678.clients"
_DESCRIPTORS = Path("/proc/self/fd")


class NoMeetingPlace(EffectgateError):
    """The folder cannot be made or used. The text is for whoever started the command."""


@dataclass(frozen=True, slots=True)
class Greeting:
    version: str
    pid: int
    url: str
    """Where people reach it."""
    in_background: bool
    is_outdated: bool
    """The configuration has an edit that this gateway cannot follow."""
    salt: str
    variables: dict[str, str | None]
    """The `digests` of the environment variables that its configuration uses."""

    def encode(self) -> bytes:
        return json.dumps(asdict(self)).encode() + b"\n"

    @classmethod
    def decode(cls, line: bytes) -> Self | None:
        with suppress(ValueError, KeyError, TypeError):
            data = json.loads(line)
            return cls(**{each.name: data[each.name] for each in fields(cls)})
        return None


def digests(names: Iterable[str], salt: str) -> dict[str, str | None]:
    """Stand-ins for the values that these variables have in this process. None means unset."""
    values = {name: os.environb.get(os.fsencode(name)) for name in names}
    return {
        name: None if value is None else hmac.digest(salt.encode(), value, "sha256").hex()
        for name, value in values.items()
    }


class MeetingPlace:
    def __init__(self, config_file: Path) -> None:
        """Make the folder if it is missing. Raises `NoMeetingPlace`."""
        # A link to the file itself is not followed, since relative paths start beside the link.
        config = Path(os.path.realpath(config_file.absolute().parent), config_file.name)
        name, faults = sha256(os.fsencode(config)).hexdigest()[:16], []
        for root in _roots():
            self.folder = root / name
            try:
                _make_private(self.folder)
                self._descriptor = os.open(self.folder, os.O_RDONLY)
            except OSError as error:
                faults.append(f"{self.folder}: {error.strerror}")
                continue
            for short in self.folder, _DESCRIPTORS / str(self._descriptor):
                fits = len(os.fsencode(short / _LONGEST_NAME)) <= _LONGEST_ADDRESS_BYTES
                if fits and short.is_dir():
                    self._short = short
                    return
            self.close()
            faults.append(f"{self.folder}: the path is too long for a socket")
        raise NoMeetingPlace(
            f"there is no folder in which MCP clients can find their gateway ({'; '.join(faults)})."
            " Set XDG_STATE_HOME to a writable folder"
        )

    def close(self) -> None:
        os.close(self._descriptor)

    @property
    def log_file(self) -> Path:
        return self.folder / "log"

    def http_address(self, gateway_id: str) -> str:
        """It is valid in this process, until `close`."""
        return str(self._short / f"{gateway_id}.http")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Raises `NoMeetingPlace`, also for an `OSError` in the block."""
        file = self.folder / "lock"
        try:
            file.touch(0o600)
            with file.open("ab") as lock:
                deadline_s = time.monotonic() + _LOCK_WAIT_S
                while not _try_lock(lock.fileno()):
                    if time.monotonic() > deadline_s:
                        raise NoMeetingPlace(f"another process will not let go of {file}")
                    time.sleep(0.005)
                yield
        except OSError as error:
            raise NoMeetingPlace(f"cannot use {self.folder}: {error.strerror or error}") from None

    def gateway_ids(self) -> list[str]:
        return sorted(each.stem for each in self.folder.glob("*.clients"))

    def connect(self, gateway_id: str) -> socket.socket | None:
        """Connect as a client, or clear away a gateway that has died. Hold the lock."""
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.settimeout(_LOCK_WAIT_S)
            connection.connect(str(self._short / f"{gateway_id}.clients"))
        except OSError as error:
            connection.close()
            if not isinstance(error, ConnectionRefusedError | FileNotFoundError):
                raise
            self.remove(gateway_id)
            return None
        return connection

    def add(self) -> "Entrance":
        """Open a new gateway's sockets, where relays can wait while it starts. Hold the lock."""
        gateway_id = secrets.token_hex(4)
        clients, http = (self._listen(f"{gateway_id}.{kind}") for kind in ("clients", "http"))
        return Entrance(gateway_id, clients, http)

    def remove(self, gateway_id: str) -> None:
        for kind in "http", "clients":
            with suppress(OSError):
                (self.folder / f"{gateway_id}.{kind}").unlink()

    def _listen(self, name: str) -> socket.socket:
        address = self._short / name
        listening = socket.create_server(str(address), family=socket.AF_UNIX, backlog=_BACKLOG)
        address.chmod(0o600)
        return listening


@dataclass(frozen=True, slots=True)
class Entrance:
    """One gateway's listening sockets."""

    gateway_id: str
    clients: socket.socket
    http: socket.socket


def _roots() -> Iterator[Path]:
    """A configuration that names its key files needs no state folder, so there is a second."""
    if (home := state_home()) and not os.environ.get(NEEDS_VOLUME):
        yield home / "gateways"
    with suppress(FileNotFoundError):
        yield Path(tempfile.gettempdir(), f"effectgate-{os.geteuid()}")


def _make_private(folder: Path) -> None:
    for each in reversed([folder, *folder.parents[:3]]):
        if not each.is_dir():
            each.mkdir(0o700, parents=True, exist_ok=True)
        if each in (folder.parent, folder):
            status = each.lstat()
            if status.st_uid != os.geteuid() or status.st_mode & 0o022:
                raise PermissionError(0, f"{each} is not private to this user")


def _try_lock(descriptor: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False
