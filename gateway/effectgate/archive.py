"""The journal's commands that need no gateway: they work from a configuration, or a file alone.

Each raises `JournalError`, `ConfigError` or `OSError`, whose text is for the operator.
"""

import asyncio
import json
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
from effectgate.engine.custody import new_journal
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
    return count


def restore(config: Config, file: Path, progress: Progress) -> wire.Journal:
    if _start_of(file) != _SQLITE:
        raise CannotOpen(f"{file} is not a backup made by `effectgate journal backup`")
    with read_only(file) as source:
        belongs_to(config.deployment, source, "the backup")
    if problems := _verify_database(file, frozenset(), None, progress).problems:
        raise CannotOpen(f"the backup is damaged: {problems[0].where}: {problems[0].message}")
    owner = None
    with suppress(JournalError), read_only(config.journal.url) as present:  # it may be ruined
        owner = queries.setting("deployment", present)
    if owner not in (None, config.deployment):
        raise CannotOpen(f"the journal to be replaced belongs to deployment {owner!r}")
    journal = new_journal(config.journal, to_replace=True)

    async def copy() -> None:
        await journal.database.rewrite(
            partial(backups.replace_with, file, journal.database, progress.advance)
        )

    with read_only(file) as source:
        progress.begin("Restoring", queries.event_count(source))
    return asyncio.run(_opened(config, journal, upkeep.status, copy))


def export(config: Config, out: BinaryIO, progress: Progress) -> None:
    mark, key_file = _mark(config), config.journal.signing_key_file
    signer = signing.Signer(key_file) if key_file else None
    with read_only(config.journal.url) as source:
        belongs_to(config.deployment, source)
        if mark and audit.contradicts(mark, source):
            raise CannotOpen(f"the journal lacks event {mark.seq}, which its witness saw")
        progress.begin("Exporting", queries.event_count(source))
        for line in exports.lines(source, signer, partial(views.exported, config)):
            out.write(line)
            progress.advance()


def own_keys(config: Config) -> frozenset[str]:
    """The signing key's public half, and those of the keys before it."""
    key_file, keys = config.journal.signing_key_file, frozenset[str]()
    if key_file and signing.public_file(key_file).exists():
        keys |= signing.read_public_keys(signing.public_file(key_file))
    if key_file and (key_file.exists() or not keys):
        keys |= {signing.Signer(key_file).public_key}
    return keys


def verify_journal(config: Config, trusted: Set[str], progress: Progress) -> Findings:
    with read_only(config.journal.url) as connection:
        belongs_to(config.deployment, connection)
    return _verify_database(config.journal.url, trusted, _mark(config), progress)


def verify_file(file: Path, trusted: Set[str], progress: Progress) -> Findings:
    """A backup, an export or a receipt."""
    if _start_of(file) == _SQLITE:
        return _verify_database(file, trusted, None, progress)
    with file.open("rb") as lines:
        if b'"receipt"' in lines.read(256):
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
    try:
        whole = parse_json(file.read_bytes(), _DEEPEST_RECEIPT)
        seal = signing.Seal(str(whole["public_key"]), str(whole["signature"]))
        account = rfc8785.dumps(whole["receipt"])
    except (Refused, LookupError, TypeError):
        raise CannotOpen(f"{file} cannot be read as a receipt") from None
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
