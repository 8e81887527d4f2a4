"""The relay's side of the meeting place: it joins a gateway that suits it, or else starts one.

A gateway suits a relay if it runs the configuration as the relay's own would: the file as it is
now, with the same values in its variables. Joining any other could act in the wrong account.

Everything here blocks, and what it has to tell the user goes to standard error.
"""

import os
import socket
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from effectgate.errors import EffectgateError
from effectgate.printable import printable
from effectgate.serving.meeting_place import STOPPING, Greeting, MeetingPlace, digests

_MOST_TRIES = 100
_LONGEST_START_S = 600
"""A start can include a migration of the journal, or another gateway's `shutdown_grace`."""
_LONGEST_GREETING_BYTES = 2**20
_DECIDING_S = 1
_STOPPING_S = 10
_MAY_DIFFER = frozenset({"PATH"})
"""Each client has its own, and it selects no account."""


class NoGateway(EffectgateError):
    """None could be joined or started. The text is for whoever reads the client's log."""


@dataclass(frozen=True, slots=True, eq=False)
class Attachment:
    """A place among a gateway's clients, which keeps a background gateway running."""

    http_address: str
    _place: MeetingPlace
    _connection: socket.socket

    @property
    def is_serving(self) -> bool:
        """False once the gateway has begun to stop, or has died."""
        try:
            self._connection.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def leave(self) -> None:
        """Leave, and wait for the gateway to exit if that makes it stop."""
        _leave(self._connection)
        self._place.close()


def attach(config_file: Path, *, may_start: bool) -> Attachment:
    """Raises `NoGateway` and `NoMeetingPlace`."""
    with ExitStack() as on_failure:
        place = on_failure.enter_context(closing(MeetingPlace(config_file)))
        gateway_id, connection = _join_or_start(place, config_file, may_start)
        on_failure.pop_all()
    connection.setblocking(False)
    return Attachment(place.http_address(gateway_id), place, connection)


def tell_user(text: str) -> None:
    _to_standard_error(f"effectgate: {printable(text)}\n".encode())


def _join_or_start(
    place: MeetingPlace, config_file: Path, may_start: bool
) -> tuple[str, socket.socket]:
    unsuited: dict[str, str] = {}
    for _ in range(_MOST_TRIES):
        output = None
        with place.locked():
            others = (each for each in place.gateway_ids() if each not in unsuited)
            tried = ((each, place.connect(each)) for each in others)
            gateway_id, connection = next((each for each in tried if each[1]), ("", None))
            if connection is None and not may_start:
                raise NoGateway("no gateway is running")
            if connection is None:
                gateway_id, connection, output = _start(place, config_file)
        line = _await_greeting(connection, output, place)
        greeting = Greeting.decode(line)
        if greeting and (output or not (objection := _objection(greeting))):
            _introduce(greeting, place)
            return gateway_id, connection
        _leave(connection)
        if output:
            running = place.gateway_ids()
            causes = (cause for each, cause in unsuited.items() if each in running)
            raise NoGateway(
                " ".join(["the gateway did not start; the log above says why.", *causes])
            )
        if greeting:
            unsuited[gateway_id] = _explained(greeting, objection)
        elif line and line != STOPPING:
            unsuited[gateway_id] = "A gateway of another release runs this configuration. Stop it."
    raise NoGateway(f"the gateways in {place.folder} keep turning this client away")


def _start(place: MeetingPlace, config_file: Path) -> tuple[str, socket.socket, socket.socket]:
    """Start a gateway. Return its id, a connection to it, and its standard error."""
    entrance, (output, theirs) = place.add(), socket.socketpair()
    with entrance.clients, entrance.http, theirs:
        connection = place.connect(entrance.gateway_id)  # so it has a client from the first
        if connection is None:
            raise NoGateway(f"something removes the sockets in {place.folder}")
        descriptors = entrance.clients.fileno(), entrance.http.fileno()
        # With -P, it imports nothing from the current folder, where an agent may write.
        program = sys.executable, "-P", "-m", "effectgate.serving.background"
        subprocess.run(
            [*program, config_file, entrance.gateway_id, *map(str, descriptors)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=theirs.fileno(),
            pass_fds=descriptors,
            start_new_session=True,
            check=False,
        )
    return entrance.gateway_id, connection, output


def _await_greeting(
    connection: socket.socket, output: socket.socket | None, place: MeetingPlace
) -> bytes:
    """Return the gateway's first line, or no bytes if it exits first. Pass on its `output`."""
    try:
        if output:
            with output:
                output.settimeout(_LONGEST_START_S)
                while said := output.recv(2**16):
                    _to_standard_error(said)
        connection.settimeout(_LONGEST_START_S)
        with connection.makefile("rb", buffering=0) as lines:  # a buffer could swallow STOPPING
            return lines.readline(_LONGEST_GREETING_BYTES)
    except TimeoutError:
        connection.close()
        raise NoGateway(f"the gateway at {place.folder} does not answer") from None
    except OSError:
        return b""


def _objection(greeting: Greeting) -> str | None:
    if greeting.is_outdated:
        return "could not take over the latest edit of it"
    own = digests(greeting.variables.keys() - _MAY_DIFFER, greeting.salt)
    # `effectgate serve` is there to hold credentials that its clients lack.
    compared = (name for name, value in own.items() if value or greeting.in_background)
    if names := sorted(name for name in compared if own[name] != greeting.variables[name]):
        return f"differs from this client in {', '.join(names)}"
    return None


def _explained(greeting: Greeting, objection: str | None) -> str:
    way_out = "Quit its clients and let its calls end" if greeting.in_background else "Stop it"
    return (
        f"Process {greeting.pid} already runs this configuration, but {objection}. "
        f"{way_out}, or set EFFECTGATE_URL={greeting.url} to use it as it is."
    )


def _introduce(greeting: Greeting, place: MeetingPlace) -> None:
    log = f", and its log is {place.log_file}" * greeting.in_background
    tell_user(
        f"the gateway is process {greeting.pid}{log}. "
        f"To approve or halt, use EFFECTGATE_URL={greeting.url}"
    )
    if greeting.version != (installed := version("effectgate")):
        way_out = "quit all its clients" if greeting.in_background else "restart it"
        tell_user(f"it is version {greeting.version}. To run {installed}, {way_out}")


def _leave(connection: socket.socket) -> None:
    with connection, suppress(OSError):
        connection.shutdown(socket.SHUT_WR)
        connection.settimeout(_DECIDING_S)
        if connection.recv(2**10):
            connection.settimeout(_STOPPING_S)
            connection.recv(1)


def _to_standard_error(data: bytes) -> None:
    with suppress(OSError):
        while data:
            data = data[os.write(2, data) :]
