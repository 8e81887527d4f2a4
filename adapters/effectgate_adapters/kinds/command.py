"""The `command` kind: run one program, with no shell, and read its exit code and output."""

import asyncio
import errno
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from effectgate_adapters import contract
from effectgate_adapters.answers import TooLarge, decoded, excerpt
from effectgate_adapters.backpressure import reserve
from effectgate_adapters.contract import Fields, Filled, InvalidCall, InvalidTarget, Outcome, Reply
from effectgate_adapters.fields import as_text, own_text, plain, text
from effectgate_adapters.process import Child, NotStarted, chunks, identity_of, started
from effectgate_adapters.settings import Environment, Settings


class CommandSettings(Settings):
    """Programs on the gateway's machine."""

    cwd: Path = Path()
    """The folder they run in. By default, that of the configuration file."""
    env: Environment = Field(default={}, repr=False)
    """Their whole environment, apart from the gateway's `PATH`."""
    user: str | None = Field(default=None, min_length=1)
    """The name or number of the user they run as. The gateway needs the right to change user."""


@dataclass(frozen=True, slots=True)
class Command:
    argv: tuple[str, ...]
    stdin: bytes


class CommandAdapter:
    def __init__(self, settings: CommandSettings, *, folder: Path, max_reply_bytes: int) -> None:
        self._cwd = (folder / settings.cwd).absolute()
        if not self._cwd.is_dir():
            raise InvalidTarget(f"cwd {self._cwd} is not a folder")
        self._env = settings.env
        self._identity = identity_of(settings.user) if settings.user else None
        self._max_reply_bytes = max_reply_bytes
        self._running: set[Child] = set()
        self._closed = False

    async def send(self, request: Command, *, timeout_s: float) -> Reply:
        if self._closed:
            return Reply(Outcome.NOT_SENT, "the target is closed")
        stdout, stderr = bytearray(), bytearray()
        code = None
        deadline = asyncio.get_running_loop().time() + timeout_s
        running = started(
            request.argv, cwd=self._cwd, env=self._env, identity=self._identity, deadline=deadline
        )
        try:
            async with running as child, asyncio.timeout_at(deadline):
                await self._finish(child, request.stdin, stdout, stderr)
            if child.timed_out:
                raise TimeoutError
            code = child.returncode
            if code is None:
                detail = "its supervisor was killed"
            else:
                detail = f"exit {code}" if code >= 0 else f"ended by signal {-code}"
        except NotStarted as error:
            # Arguments that are too long are this call's fault, and no sign of an outage.
            is_too_long = str(error).endswith(os.strerror(errno.E2BIG))
            return Reply(Outcome.REJECTED if is_too_long else Outcome.NOT_SENT, str(error))
        except TimeoutError:
            detail = "timed out, and was ended"
        except TooLarge as error:
            detail = f"{error}, so the program was ended"
        record = {"exit_code": code, "stdout": excerpt(stdout), "stderr": excerpt(stderr)}
        # A program that was killed gave no answer, and no `rejected_when` may read one into it.
        if code is None or code < 0:
            return Reply(Outcome.UNKNOWN, detail, record=record)
        response = {"exit_code": code, "stdout": decoded(stdout), "stderr": decoded(stderr)}
        outcome = Outcome.UNKNOWN if code else Outcome.APPLIED
        return Reply(outcome, detail, response, record, is_error=code != 0)

    def secrets(self) -> frozenset[str]:
        return frozenset()

    async def close(self) -> None:
        self._closed = True
        for child in self._running:
            child.kill()

    async def _finish(
        self, child: Child, stdin: bytes, stdout: bytearray, stderr: bytearray
    ) -> None:
        async def collect(stream: asyncio.StreamReader, output: bytearray) -> None:
            async for chunk in chunks(stream):
                output += chunk
                if len(stdout) + len(stderr) > self._max_reply_bytes:
                    raise TooLarge(self._max_reply_bytes)
                await reserve(len(stdout) + len(stderr))

        if not child.stdin.is_closing():
            child.stdin.write(stdin)
            child.stdin.close()
        self._running.add(child)
        if self._closed:  # while it was starting
            child.kill()
        try:
            async with asyncio.TaskGroup() as readers:
                readers.create_task(collect(child.stdout, stdout))
                readers.create_task(collect(child.stderr, stderr))
                await child.exited.wait()
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        finally:
            self._running.remove(child)
        # A program that succeeded may have started a service. After a failure, nothing stays.
        if child.returncode == 0:
            child.release()


class CommandKind:
    settings = CommandSettings
    call_keys = frozenset({"argv", "stdin"})
    response_keys = frozenset({"exit_code", "stdout", "stderr"})
    secret_keys = frozenset({"env"})
    mutates = True
    open = CommandAdapter
    capabilities = contract.Capabilities(stops_on_cancel=True)

    def address(self, settings: CommandSettings) -> str:
        return f"command:{settings.cwd}" + (f" as {settings.user}" if settings.user else "")

    def prepare(self, fields: Fields) -> Command:
        argv = tuple(_argv(fields.get("argv")))
        return Command(argv, text(fields.get("stdin", ""), ("stdin",)).encode())


def _argv(elements: Any) -> Iterator[str]:
    if not isinstance(elements, list | tuple) or not elements:
        raise InvalidCall("must be a list that starts with the program", ("argv",))
    own_text(elements[0], ("argv", 0))
    options_ended = False
    for index, element in enumerate(elements):
        field = ("argv", index)
        value = plain(element, field)
        supplied = isinstance(element, Filled)
        for item in value if supplied and isinstance(value, list) else (value,):
            word = as_text(item, field)
            if "\0" in word:
                raise InvalidCall("cannot hold a NUL character", field)
            if supplied and word.startswith("-") and not (options_ended or _is_option(element)):
                raise InvalidCall("a supplied value cannot start with - before a --", field)
            yield word
        options_ended = options_ended or element == "--"


def _is_option(element: Filled) -> bool:
    """Whether the dash comes from the configuration, as in `--message=${args.text}`."""
    first = element.pieces[0]
    return isinstance(first, str) and first.startswith("-")
