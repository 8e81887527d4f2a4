"""The journal's commands that need no gateway: they work from a configuration, or a file alone.

Each raises `JournalError`, `ConfigError` or `OSError`, whose text is for the operator.
"""

import asyncio
import glob
import json
import re
import time
from collections.abc import Awaitable, Callable, Set
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, Protocol, TypeVar

import rfc8785

from effectgate import wire
from effectgate.config import Config
from effectgate.config.revision import revision_of
from effectgate.engine import upkeep, views
from effectgate.engine.custody import new_journal, own_keys
from effectgate.intake import parse_json
from effectgate_journal import backups, exports, migrations, queries, signing
from effectgate_journal.audit import database as audit
from effectgate_journal.audit.events import ChainCheck
from effectgate_journal.audit.findings import Findings
from effectgate_journal.commands.command import Ping
from effectgate_journal.errors import CannotOpen, JournalError, Refused
from effectgate_journal.journal import Journal, belongs_to
from effectgate_journal.locations import read_only
from effectgate_journal.witness import Mark, read_mark

T = TypeVar("T")

_SQLITE = b"SQLite format 3\0"
_RECEIPT = re.compile(rb'"receipt"\s*:')
_DEEPEST_RECEIPT = 300


class Progress(Protocol):
    def begin(self, what: str, total: int | None) -> None: ...

    def advance(self, by: int = 1) -> None: ...


def with_journal(config: Config, work: Callable[[Journal], Awaitable[T]]) -> T:
    """Open it as a gateway would, so that a restore is noticed, and seal what is written."""
    with read_only(config.journal.url):  # a mistyped URL must not start a new journal
        pass
    return asyncio.run(_opened(config, new_journal(config.journal), work))


async def _opened(
    config: Config,
    journal: Journal,
    work: Callable[[Journal], Awaitable[T]],
    first: Callable[[], Awaitable[None]] | None = None,
) -> T:
    try:
        if first:
            await first()
        await journal.open(config.deployment)
        await journal.submit(Ping())
        result = await work(journal)
        await journal.seal()
        return result
    finally:
        await journal.close()


def migrate(config: Config) -> tuple[str | None, str]:
    """The format that it had, and the one it has."""
    journal, had = new_journal(config.journal), None

    async def look() -> None:
        nonlocal had
        had = await journal.database.rewrite(migrations.upgrade)

    asyncio.run(_opened(config, journal, upkeep.status, look))
    return had, migrations.HEAD


def backup(config: Config, file: Path, progress: Progress) -> int:
    """Returns the number of events."""
    if file.exists():
        raise CannotOpen(f"{file} exists, and a backup replaces nothing")
    with read_only(config.journal.url) as source:
        belongs_to(config.deployment, source)
        count = queries.event_count(source)
        progress.begin("Copying", count)
        backups.write(source, file, progress.advance)
    if damage := _damage(file, progress):  # better known now than on the day it is needed
        raise CannotOpen(
            f"wrote {file}, but it cannot be restored, as the journal is damaged: {damage}"
        )
    return count


def _damage(backup: Path, progress: Progress) -> str | None:
    """Whose keys signed it is not asked: they may have been lost with the journal."""
    problems = _verify_database(backup, frozenset(), None, progress).problems
    return f"{problems[0].where}: {problems[0].message}" if problems else None


def restore(config: Config, file: Path, progress: Progress) -> tuple[wire.Journal, Path | None]:
    """The journal as it is now, and the file that keeps what it held before, if anything."""
    if _start_of(file) != _SQLITE:
        raise CannotOpen(f"{file} is not a backup made by `effectgate journal backup`")
    own_file = backups.sqlite_file(config.journal.url)
    if own_file == file.resolve():
        raise CannotOpen(f"{file} is the journal itself")
    with read_only(file) as source:
        belongs_to(config.deployment, source, "the backup")
    if damage := _damage(file, progress):
        raise CannotOpen(f"the backup is damaged: {damage}")
    owner = None
    with suppress(JournalError), read_only(config.journal.url) as present:  # it may be ruined
        owner = queries.setting("deployment", present)
    if owner not in (None, config.deployment):
        raise CannotOpen(f"the journal to be replaced belongs to deployment {owner!r}")
    # SQLite's file is renamed, since it may be too damaged to read. PostgreSQL's rows are copied.
    beside = own_file or file
    earlier = _set_aside(beside)
    aside = beside.with_name(f"{beside.name}.replaced-{time.time_ns() // 1_000_000}")
    journal = new_journal(config.journal, to_replace=True)

    async def copy() -> None:
        await journal.database.rewrite(
            partial(backups.replace_with, file, aside, journal.database, progress.advance)
        )

    with read_only(file) as source:
        progress.begin("Restoring", queries.event_count(source))
    status = asyncio.run(_opened(config, journal, upkeep.status, copy))
    return status, max(_set_aside(beside) - earlier, default=None)


def _set_aside(beside: Path) -> set[Path]:
    return set(beside.parent.glob(f"{glob.escape(beside.name)}.replaced-*[0-9]"))


def export(config: Config, out: BinaryIO, progress: Progress) -> None:
    mark, key_file = _mark(config), config.journal.signing_key_file
    signer = signing.Signer(key_file) if key_file else None
    with read_only(config.journal.url) as source:
        belongs_to(config.deployment, source)
        if mark and audit.contradicts(mark, source):
            raise CannotOpen(f"the journal lacks event {mark.seq}, which its witness saw")
        progress.begin("Exporting", queries.event_count(source))
        redact = partial(views.exported, config)
        for line in exports.lines(source, signer, own_keys(config.journal), redact):
            out.write(line)
            progress.advance()


def verify_journal(config: Config, trusted: Set[str], progress: Progress) -> Findings:
    with read_only(config.journal.url) as connection:
        belongs_to(config.deployment, connection)
    return _verify_database(config.journal.url, trusted, _mark(config), progress)


def verify_file(file: Path, trusted: Set[str], progress: Progress) -> Findings:
    """A backup, an export or a receipt."""
    if _start_of(file) == _SQLITE:
        return _verify_database(file, trusted, None, progress)
    with file.open("rb") as lines:
        if _RECEIPT.search(lines.read(1024).partition(b'"record"')[0]):
            return _verify_receipt(file, trusted)
        lines.seek(0)
        progress.begin("Verifying", file.stat().st_size)
        return exports.check(map(partial(_counted, progress), lines), trusted)


def _counted(progress: Progress, line: bytes) -> bytes:
    progress.advance(len(line))
    return line


def _verify_database(
    place: str | Path, trusted: Set[str], mark: Mark | None, progress: Progress
) -> Findings:
    with read_only(place) as connection:
        progress.begin("Verifying", audit.size(connection))
        return audit.check(connection, trusted, mark, _revision, progress.advance)


def _verify_receipt(file: Path, trusted: Set[str]) -> Findings:
    if not trusted:
        raise CannotOpen("a receipt is only as good as its signature: give --public-key")
    whole = None
    with suppress(Refused):
        whole = parse_json(file.read_bytes(), _DEEPEST_RECEIPT)
    if not isinstance(whole, dict) or whole.keys() != {"receipt", "public_key", "signature"}:
        raise CannotOpen(f"{file} cannot be read as a receipt")
    seal = signing.Seal(str(whole["public_key"]), str(whole["signature"]))
    account = rfc8785.dumps(whole["receipt"])
    check = ChainCheck("", trusted)
    if check.is_vouched(seal, "receipt", account, "the receipt"):
        events = whole["receipt"]["events"]
        check.found.events = len(events)
        check.found.last_seq = check.found.signed_through = events[-1]["seq"]
        check.found.last_hash = events[-1]["hash"]
    return check.found


def _revision(document: str) -> str | None:
    try:
        return revision_of(json.loads(document))
    except (ValueError, TypeError, AttributeError):
        return None


def _mark(config: Config) -> Mark | None:
    file = config.journal.witness_file
    return read_mark(file, config.deployment) if file else None


def _start_of(file: Path) -> bytes:
    with file.open("rb") as opened:
        return opened.read(len(_SQLITE))
