"""Writes the log to standard error, as one JSON object a line or as plain text on a terminal.

An error's text often quotes the value that caused it, and a library may log what it was given. So a
traceback shows only locations and types, and values are cut from a library's messages.
"""

import json
import logging
import os
import re
import select
import sys
import traceback
from collections.abc import Callable, Iterable
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler
from pathlib import Path

from effectgate.config.source.credentials import is_distinctive, masked
from effectgate.printable import printable
from effectgate.telemetry.instruments import LOG_LINES_DROPPED
from effectgate.views.documents import timestamp

_STDERR = 2
_READERS_PATIENCE_S = 0.2
_MOST_CAUSES = 5
_FILE_BYTES = 4 * 2**20
_secrets: Callable[[], Iterable[str]] = frozenset


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Plain() if os.isatty(_STDERR) else _Json())
    handler.addFilter(_UnlessStalled())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("effectgate").setLevel(logging.INFO)
    logging.captureWarnings(True)
    # No line shows this information. The logging HOWTO gives this way to skip collecting it.
    logging._srcfile = None
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging.raiseExceptions = False  # that report would quote the record's values
    sys.excepthook = lambda *error: logging.getLogger(__name__).critical("crashed", exc_info=error)


def also_log_to(file: Path) -> None:
    """Keep the latest lines in a file, and those before them in one more with the suffix `.1`."""
    handler = _PrivateFile(file, maxBytes=_FILE_BYTES, backupCount=1, delay=True)
    handler.setFormatter(_Json())
    logging.getLogger().addHandler(handler)


def leave_standard_error() -> None:
    """Let go of it, which tells its reader that there is no more to come."""
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), _STDERR)


def keep_out_of_logs(secrets: Callable[[], Iterable[str]]) -> None:
    global _secrets
    _secrets = secrets


class _PrivateFile(RotatingFileHandler):
    def _open(self) -> TextIOWrapper:
        Path(self.baseFilename).touch(0o600)
        return super()._open()


class _UnlessStalled(logging.Filter):
    """Drops log lines while nobody reads them, since a full pipe would block the whole gateway."""

    _stalled = False

    def filter(self, record: logging.LogRecord) -> bool:
        patience_s = 0 if self._stalled else _READERS_PATIENCE_S
        self._stalled = not select.select([], [_STDERR], [], patience_s)[1]
        if self._stalled:
            LOG_LINES_DROPPED.inc()
        return not self._stalled


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps(_entry(record))


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = _entry(record)
        del entry["logger"]
        text = " ".join(entry.pop(key) for key in ("time", "level", "message"))
        trace = entry.pop("traceback", "")
        text += "".join(f" {key}={value}" for key, value in entry.items())
        return "\n".join(map(printable, f"{text}\n{trace}".rstrip().split("\n")))


def _entry(record: logging.LogRecord) -> dict[str, str]:
    entry = {
        "time": timestamp(int(record.created * 1000)),
        "level": record.levelname.lower(),
        "logger": record.name,
    }
    if fields := getattr(record, "fields", None):  # ids and names only
        return {**entry, "message": record.getMessage(), **fields}
    entry["message"] = _message(record, list(_secrets()))
    if record.exc_info and record.exc_info[1]:
        entry["traceback"] = _traceback(record.exc_info[1])
    return entry


def _message(record: logging.LogRecord, secrets: list[str]) -> str:
    if not record.name.startswith("effectgate"):
        # A value that the library has already put into its message usually follows one of these.
        start = re.split(r"""[\n({\[<'"=]""", str(record.msg), maxsplit=1)[0]
        return masked(start.strip(), secrets)
    # A line's own wording is public, so a word missing from it would show what the secret is.
    # A secret that could be such a word is therefore looked for only in the values.
    if record.args and isinstance(record.args, tuple):
        text = str(record.msg) % tuple(_masked_value(each, secrets) for each in record.args)
        return masked(text, filter(is_distinctive, secrets))
    return masked(record.getMessage(), secrets if record.args else filter(is_distinctive, secrets))


def _masked_value(value: object, secrets: list[str]) -> object:
    if isinstance(value, int | float):
        return value
    shown = masked(str(value), secrets)
    return value if shown == str(value) else shown


def _traceback(last: BaseException) -> str:
    lines: list[str] = []
    error: BaseException | None = last
    for number in range(_MOST_CAUSES):
        if error is None:
            break
        lines.append(f"{'caused by ' * bool(number)}{type(error).__qualname__}")
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
            file = Path(*Path(frame.f_code.co_filename).parts[-3:])
            lines.append(f"  {file}:{line} in {frame.f_code.co_qualname}")
        inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else None
        error = inner or error.__cause__ or error.__context__
    return "\n".join(lines)
