"""The journal's commands that need no gateway: they work from a configuration, or a file alone.

Each raises `JournalError`, `ConfigError` or `OSError`, whose text is for the operator.
"""

import asyncio
import json
import re
import time
from collections.abc import Awaitable, Callable, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import BinaryIO, Protocol, TypeVar

import rfc8785

from effectgate import wire
from effectgate.admin import upkeep
from effectgate.config import Config
from effectgate.config.plans.plan import revision_of
from effectgate.runtime import open_journal
from effectgate.runtime.open_journal import Purpose
from effectgate.runtime.state_folder import StateFolder
from effectgate.strict_json import parse_json
from effectgate.views import event_documents
from effectgate_journal import backups, migrations
from effectgate_journal.audit import database as audit
from effectgate_journal.audit import exports
from effectgate_journal.audit.events import ChainCheck
from effectgate_journal.audit.findings import Findings
from effectgate_journal.commands.command import Ping
from effectgate_journal.commands.restoring import ForgetDataKey
from effectgate_journal.errors import CannotOpen, JournalError, Refused
from effectgate_journal.journal import Journal, belongs_to
from effectgate_journal.model.signature import Signature
from effectgate_journal.storage import identity, key_files, queries, signing
from effectgate_journal.storage.database import Database
from effectgate_journal.storage.identity import Identity
from effectgate_journal.storage.locations import read_only, sqlite_path
from effectgate_journal.storage.witness import Mark, read_marks, strictest

T = TypeVar("T")
Work = Callable[[Journal], Awaitable[T]]

_SQLITE = b"SQLite format 3\0"
_RECEIPT = re.compile(rb'"receipt"\s*:')
_DEEPEST_RECEIPT = 300


class Progress(Protocol):
    def begin(self, what: str, total: int | None) -> None: ...

    def advance(self, by: int = 1) -> None: ...


@dataclass(frozen=True, slots=True)
class Key:
    file: Path
    needed: str | None
    """The data key's id or the public key, if the journal depends on one."""
    fault: str | None
    """Why the file is not that key."""


@dataclass(frozen=True, slots=True)
class Keys:
    witness: Path
    signing_key: Key
    public_keys: Path
    data_key: Key


@dataclass(frozen=True, slots=True)
class Restored:
    status: wire.Journal
    replaced: Path | None
    """The file that keeps what the journal held before, if it held anything."""
    carried_over: bool
    new_signing_key: bool
    lost_data_key: bool
    lost_labels: bool
    """Scopes are in use, and this restore could not carry them over."""


def with_journal(config: Config, work: Work[T]) -> T:
    """Open the journal as a gateway would, which notices a restore. Do `work`, then checkpoint."""
    with read_only(config.journal.url):  # a mistyped URL must not start a new journal
        pass
    return asyncio.run(_opened(config, open_journal.database_of(config), work))


async def _opened(
    config: Config, database: Database, work: Work[T], purpose: Purpose = "upkeep"
) -> T:
    journal = await open_journal.open_journal(config, database, purpose)
    try:
        await journal.submit(Ping())
        result = await work(journal)
        await journal.checkpoint()
        return result
    finally:
        await journal.close()


async def _then_open(
    first: Awaitable[T], config: Config, database: Database, purpose: Purpose = "upkeep"
) -> tuple[T, wire.Journal]:
    """Work on the bare database, and then open the journal and read its status."""
    try:
        result = await first
    except BaseException:
        await database.close()
        raise
    return result, await _opened(config, database, upkeep.status, purpose)


def migrate(config: Config) -> tuple[str | None, str]:
    """Returns the format that the journal had, and the one that it has now."""
    database = open_journal.database_of(config)
    had, _ = asyncio.run(_then_open(database.rewrite(migrations.upgrade), config, database))
    return had, migrations.HEAD


def keys(config: Config, backup: Path | None = None) -> Keys:
    """The files outside the database that the journal, or a backup of it, is opened with."""
    found = _identity(config, backup)
    files = open_journal.files_of(config, found)

    def key(file: Path, needed: str | None, check: Callable[[Identity, Path], str | None]) -> Key:
        try:
            return Key(file, needed, check(found, file))
        except CannotOpen as error:
            return Key(file, needed, str(error))

    latest = found.signing_keys[-1] if found.signing_keys else None
    signing_key = key(files.signing_key, latest, open_journal.signing_key_fault)
    data_key = key(files.data_key, found.data_key, open_journal.data_key_fault)
    return Keys(files.witness, signing_key, signing.public_file(files.signing_key), data_key)


def _identity(config: Config, backup: Path | None = None) -> Identity:
    with read_only(backup or config.journal.url) as source:
        belongs_to(config.deployment, source, "the backup" if backup else "the journal")
        return identity.read(source)


def replace_data_key(config: Config) -> wire.Journal:
    """Go on without the data key that the journal depends on, in quarantine."""
    found = _identity(config)
    file = open_journal.files_of(config, found).data_key
    if found.data_key is None or not open_journal.data_key_fault(found, file):
        raise CannotOpen("the journal's data key is not missing, so nothing was changed")
    database, forget = open_journal.database_of(config), ForgetDataKey(found.data_key)

    async def first() -> None:
        keyless = Journal(database)
        await keyless.open(config.deployment)
        await keyless.submit(forget)

    return asyncio.run(_then_open(first(), config, database))[1]


def replace_signing_key(config: Config) -> tuple[str, ...]:
    """Go on with another key. Returns the journal's former keys, which are now trusted."""
    found, state = _identity(config), StateFolder(config)
    journal_id = state.id_of(found)
    file = state.files(journal_id).signing_key
    if not journal_id or not open_journal.signing_key_fault(found, file):
        raise CannotOpen("the journal's signing key is not missing, so nothing was changed")
    # With these beside it, the next key is a successor like any other.
    signing.add_public_keys(state.prepare(journal_id).signing_key, found.signing_keys)
    return found.signing_keys


def backup(config: Config, file: Path, progress: Progress) -> int:
    """Returns the number of events."""
    if file.exists():
        raise CannotOpen(f"{file} exists, and a backup replaces nothing. Choose another name")
    with read_only(config.journal.url) as source:
        belongs_to(config.deployment, source)
        events = queries.event_count(source)
        progress.begin("Copying", events)
        backups.write(source, file, progress.advance)
    if damage := _damage(file, progress):  # better known now than on the day it is needed
        raise CannotOpen(
            f"wrote {file}, but it cannot be restored, as the journal is damaged: {damage}"
        )
    return events


def _damage(backup: Path, progress: Progress) -> str | None:
    """The first problem in a backup. Any signer is accepted, since the keys may be lost too."""
    problems = _verify_database(backup, frozenset(), (), progress).problems
    return f"{problems[0].where}: {problems[0].message}" if problems else None


def restore(config: Config, file: Path, progress: Progress, *, lost_data_key: bool) -> Restored:
    if not _is_backup(file):
        raise CannotOpen(f"{file} is not a backup made by `effectgate journal backup`")
    own_file = sqlite_path(config.journal.url)
    if own_file and own_file.resolve() == file.resolve():
        raise CannotOpen(f"{file} is the journal itself")
    found, state = _identity(config, file), StateFolder(config)
    if damage := _damage(file, progress):
        raise CannotOpen(f"the backup is damaged: {damage}")
    owner, present_id = None, state.id_here()
    with suppress(JournalError), read_only(config.journal.url) as present:  # it may be ruined
        owner = queries.setting("deployment", present)
        present_id = state.id_of(identity.read(present))
    if owner not in (None, config.deployment):
        raise CannotOpen(f"the journal to be replaced belongs to deployment {owner!r}")
    files = state.prepare(journal_id) if (journal_id := state.id_of(found)) else state.files(None)
    has_key = key_files.exists(files.data_key)
    if (fault := open_journal.data_key_fault(found, files.data_key)) and not lost_data_key:
        advice = open_journal.how_to_supply("data_key_file", is_taken=has_key)
        raise CannotOpen(
            f"nothing was restored: the backup needs data key {found.data_key} to read its "
            f"redacted values, and {fault}. {advice}. If it is lost for good, add --lost-data-key"
        )
    unsigned = open_journal.signing_key_fault(found, files.signing_key)
    new_key = bool(unsigned) and not open_journal.may_go_unsigned(config)
    # SQLite's file is renamed, since it may be too damaged to read. PostgreSQL's rows are copied.
    beside = own_file.resolve() if own_file else file
    aside = _unused(f"{beside}.replaced-")
    plan = backups.Restore(
        file,
        aside,
        _marks(config, present_id),
        lambda replaced: not _damage(replaced, progress),
        key_files.read_data_key(files.data_key).id if has_key else None,
        progress.advance,
    )
    database = open_journal.database_of(config, aside=aside)
    with read_only(file) as source:
        progress.begin("Restoring", queries.event_count(source))
    purpose: Purpose = "new signing key" if new_key else "upkeep"
    copying = database.rewrite(partial(plan.run, database))
    carried_over, status = asyncio.run(_then_open(copying, config, database, purpose))
    replaced, lost_labels = aside if aside.exists() else None, _has_lost_labels(config)
    return Restored(status, replaced, carried_over, new_key, bool(fault), lost_labels)


def _has_lost_labels(config: Config) -> bool:
    if not config.uses_scopes:
        return False
    with read_only(config.journal.url) as restored:
        latest = queries.quarantine(restored)
    return bool(latest and latest.labels_lost and latest.labels_lost.at_ms == latest.at_ms)


def _unused(prefix: str) -> Path:
    paths = (Path(f"{prefix}{each}") for each in count(time.time_ns() // 1_000_000))
    return next(each for each in paths if not each.exists())


def export(config: Config, out: BinaryIO, progress: Progress) -> None:
    found = _identity(config)
    marks = _marks(config, StateFolder(config).id_of(found))
    trusted, key_file = _own_keys(config, found), open_journal.files_of(config, found).signing_key
    signer = signing.Signer(key_file) if trusted else None
    with read_only(config.journal.url) as source:
        if (mark := strictest(marks, source)) and audit.contradicts(mark, source):
            raise CannotOpen(f"the journal lacks event {mark.seq}, which its witness saw")
        progress.begin("Exporting", queries.event_count(source))
        redact = partial(event_documents.exported, config)
        for line in exports.lines(source, signer, trusted, redact):
            out.write(line)
            progress.advance()


def given_keys(file: Path) -> frozenset[str]:
    """The public keys in the file that `--public-key` names."""
    return signing.read_public_keys(file)


def trusted_keys(config: Config, file: Path | None) -> frozenset[str]:
    """The configured journal's public keys, for checking it or a file that came from it."""
    if file is None:
        return _own_keys(config, _identity(config))
    state = StateFolder(config)
    journal_id = state.id_here()
    if journal_id is None and config.journal.signing_key_file is None:
        with suppress(JournalError):  # a file can be checked while the journal is away
            journal_id = state.id_of(_identity(config, file if _is_backup(file) else None))
    key_file = state.files(journal_id).signing_key
    return _keys_in(key_file, needed=not open_journal.may_go_unsigned(config))


def _own_keys(config: Config, found: Identity) -> frozenset[str]:
    signed = bool(found.signing_keys) or found.has_checkpoint
    needed = bool(config.journal.signing_key_file) or (
        signed and not open_journal.may_go_unsigned(config)
    )
    return _keys_in(open_journal.files_of(config, found).signing_key, needed=needed)


def _keys_in(key_file: Path, *, needed: bool) -> frozenset[str]:
    trusted = open_journal.public_keys(key_file)
    if needed and not trusted:
        raise CannotOpen(f"there is no signing key {key_file}. `verify` also takes --public-key")
    return trusted


def verify_journal(config: Config, trusted: Set[str], progress: Progress) -> Findings:
    marks = _marks(config, StateFolder(config).id_of(_identity(config)))
    return _verify_database(config.journal.url, trusted, marks, progress)


def verify_file(file: Path, trusted: Set[str], progress: Progress) -> Findings:
    """A backup, an export or a receipt."""
    if _is_backup(file):
        return _verify_database(file, trusted, (), progress)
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
    place: str | Path, trusted: Set[str], marks: Sequence[Mark], progress: Progress
) -> Findings:
    with read_only(place) as connection:
        progress.begin("Verifying", audit.size(connection))
        mark = strictest(marks, connection)
        return audit.check(connection, trusted, mark, _revision, progress.advance)


def _verify_receipt(file: Path, trusted: Set[str]) -> Findings:
    if not trusted:
        raise CannotOpen("a receipt cannot be verified without its signer's key. Give --public-key")
    whole = None
    with suppress(Refused):
        whole = parse_json(file.read_bytes(), _DEEPEST_RECEIPT)
    if not isinstance(whole, dict) or whole.keys() != {"receipt", "public_key", "signature"}:
        raise CannotOpen(f"{file} cannot be read as a receipt")
    signature = Signature(str(whole["public_key"]), str(whole["signature"]))
    account = rfc8785.dumps(whole["receipt"])
    check = ChainCheck("", trusted)
    if check.is_trusted(signature, "receipt", account, "the receipt"):
        events = whole["receipt"]["events"]
        check.found.events = len(events)
        check.found.last_seq = check.found.signed_through = events[-1]["seq"]
        check.found.last_hash = events[-1]["hash"]
    return check.found


def _revision(document: str) -> str | None:
    try:
        return revision_of(json.loads(document))
    except (ValueError, TypeError, AttributeError, LookupError):
        return None


def _marks(config: Config, journal_id: str | None) -> list[Mark]:
    state = StateFolder(config)
    witnesses = [state.files(journal_id).witness, *state.earlier_witnesses(journal_id)]
    return read_marks(witnesses, config.deployment)


def _is_backup(file: Path) -> bool:
    with file.open("rb") as opened:
        return opened.read(len(_SQLITE)) == _SQLITE
