"""Opening the configured journal with its witness, its signing key and its data key.

A key is made only if the journal depends on none. If the journal names a key that is not at hand,
opening fails and says how to go on, since a new key in its place would hide the loss. The
exception is a fleet with default keys, whose replicas go on with a warning where that is safe.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal, TypeAlias, TypeVar

from sqlalchemy import Connection

from effectgate.config import Config
from effectgate.runtime.state_folder import Files, StateFolder
from effectgate_journal.commands.pruning import PruneRefusals
from effectgate_journal.errors import CannotOpen, Refused
from effectgate_journal.journal import Journal
from effectgate_journal.model.operation import Actor
from effectgate_journal.storage import identity, key_files, signing
from effectgate_journal.storage.database import Database
from effectgate_journal.storage.identity import Identity
from effectgate_journal.storage.locations import open_database, sqlite_path
from effectgate_journal.storage.signing import Signer, public_file
from effectgate_journal.storage.witness import Witness

log = logging.getLogger(__name__)

T = TypeVar("T")
Purpose: TypeAlias = Literal["serve", "upkeep", "new signing key"]

_WHERE_KEYS_ARE = "`effectgate journal keys` shows where it is on a machine that has it"


def database_of(config: Config, *, aside: Path | None = None) -> Database:
    """Raises `CannotOpen`."""
    settings = config.journal
    return open_database(settings.url, lease_ms=settings.lease_ms, aside=aside)


async def open_journal(config: Config, database: Database, purpose: Purpose = "serve") -> Journal:
    """Closing the journal closes the database, and so does failing. Raises `JournalError`."""
    witness = None
    try:
        await Journal(database).open(config.deployment)  # for its tables
        state = StateFolder(config)
        found = await _locked(database, identity.read)
        journal_id = await _locked(
            database, partial(identity.give_id, database, state.id_of(found))
        )
        _check_data_key(config, found, state.files(journal_id).data_key)
        files = state.prepare(journal_id)
        key_files.make_data_key_if_missing(files.data_key)
        data_key = key_files.read_data_key(files.data_key)
        had_key = bool(public_keys(files.signing_key))
        signer = await _signer(config, database, found, files.signing_key, purpose)

        witness = Witness(files.witness, state.earlier_witnesses(journal_id))
        journal = Journal(database, witness=witness, signer=signer, data_key=data_key)
        await journal.open(config.deployment)
        await _locked(database, witness.take_over)
        state.settle(journal_id)
        if signer and not (had_key or found.signing_keys or found.has_checkpoint) and found.origin:
            await _sign_earlier_pruning(journal)
    except BaseException:
        if witness:
            witness.close()
        await database.close()
        raise
    return journal


async def _locked(database: Database, work: Callable[[Connection], T]) -> T:
    def locked(connection: Connection) -> T:
        database.lock(connection)
        return work(connection)

    return await database.write(locked)


def data_key_fault(found: Identity, file: Path) -> str | None:
    """What is wrong with the file, if the journal depends on a data key that it does not hold."""
    if found.data_key is None:
        return None
    if not key_files.exists(file):
        return f"there is no file {file}"
    held = key_files.read_data_key(file).id
    return None if held == found.data_key else f"{file} holds another, {held}"


def how_to_supply(setting: str, *, is_taken: bool) -> str:
    """Advice on supplying a key. It never says to overwrite one, which may be needed elsewhere."""
    if is_taken:
        return f"Put a copy of the right key in a new file, and name that in journal.{setting}"
    return f"Copy the key there, or name its file in journal.{setting}"


def _check_data_key(config: Config, found: Identity, file: Path) -> None:
    """Raises `CannotOpen` if the journal's data key is not at hand, unless it is optional.

    A fleet that names no key may span machines, each with a default key of its own. While it
    redacts nothing, the key only keeps the true form of masked credentials. A replica can do
    without those, and the journal stores nothing under that replica's key.
    """
    settings = config.journal
    is_optional = sqlite_path(settings.url) is None and not (
        settings.data_key_file
        or found.has_keyed_digests
        or any(tool.redact for tool in config.tools.values())
    )
    if not (fault := data_key_fault(found, file)):
        return
    # One that goes on makes a key of its own there.
    advice = how_to_supply("data_key_file", is_taken=is_optional or key_files.exists(file))
    problem = (
        f"the journal needs data key {found.data_key} for its redacted values, and {fault}. "
        f"{advice}: {_WHERE_KEYS_ARE}. "
        "If it cannot be recovered, run `effectgate journal replace-key data`"
    )
    if not is_optional:
        raise CannotOpen(problem)
    log.warning("this gateway refuses whatever needs the true form of a masked value: %s", problem)


def signing_key_fault(found: Identity, file: Path) -> str | None:
    """What is wrong with the file, if it is not one of the journal's keys or a successor to one."""
    own = public_keys(file)
    if not found.signing_keys or not own.isdisjoint(found.signing_keys):
        return None
    return f"{file} holds another" if key_files.exists(file) else f"there is no file {file}"


def may_go_unsigned(config: Config) -> bool:
    """True for a fleet that names no signing key, since only one machine has the default one."""
    return sqlite_path(config.journal.url) is None and config.journal.signing_key_file is None


async def _signer(
    config: Config, database: Database, found: Identity, file: Path, purpose: Purpose
) -> Signer | None:
    had_key, is_optional = bool(public_keys(file)), may_go_unsigned(config)
    if is_optional and not had_key and purpose == "upkeep":
        return None  # a key made on an operator's own machine would shut the gateways out
    if purpose == "new signing key" or not signing_key_fault(found, file):
        signing.make_key_if_missing(file)
        signer = Signer(file)
        own = None if purpose == "new signing key" else public_keys(file)
        if await _locked(
            database, partial(identity.add_signing_key, database, signer.public_key, own)
        ):
            if found.has_checkpoint and not had_key:
                log.warning(
                    "the key that signed this journal is not here, so %s was made. Add the former "
                    "public key to %s, or `effectgate journal verify` will not trust it",
                    *(file, public_file(file)),
                )
            return signer
        if not had_key:  # a replica on another machine made one at the same moment
            file.unlink(missing_ok=True)
            public_file(file).unlink(missing_ok=True)
        found = await _locked(database, identity.read)
    advice = how_to_supply("signing_key_file", is_taken=key_files.exists(file))
    problem = (
        f"the journal is signed with key {found.signing_keys[-1]}, and "
        f"{signing_key_fault(found, file)}. {advice}: {_WHERE_KEYS_ARE}. "
        "To change keys, keep the former public key "
        f"in {public_file(file)}. If both are lost, run `effectgate journal replace-key signing`"
    )
    if not is_optional:
        raise CannotOpen(problem)
    log.warning("this gateway signs nothing and gives no receipts: %s", problem)
    return None


async def _sign_earlier_pruning(journal: Journal) -> None:
    """Sign, with a journal's first key, the pruning that was done before it had one."""
    command = PruneRefusals(Actor("effectgate", "*"), 0, {}, journal.signer, frozenset(), True)
    with suppress(Refused):  # `journal verify` then reports the unsigned pruning
        await journal.submit(command)


def public_keys(key_file: Path) -> frozenset[str]:
    """The signing key's public half, and those of the keys before it. Raises `CannotOpen`."""
    keys = frozenset[str]()
    if key_files.exists(public_file(key_file)):
        keys |= signing.read_public_keys(public_file(key_file))
    if key_files.exists(key_file):
        keys |= {Signer(key_file).public_key}
    return keys


def files_of(config: Config, found: Identity) -> Files:
    """Raises `CannotOpen`."""
    state = StateFolder(config)
    return state.files(state.id_of(found))
