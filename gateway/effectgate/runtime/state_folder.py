"""Where a journal's witness and keys are, when its configuration does not say.

They are in the user's state folder, so that no copy of the journal takes them along:

    $XDG_STATE_HOME/effectgate/journals/ID/    witness, signing-key and its .pub, data-key
    $XDG_STATE_HOME/effectgate/places/DIGEST   the id of the journal last opened at one place

The id is stored in the journal, so a journal that is moved keeps its files. A place is a
deployment with a SQLite file or a PostgreSQL database. When another journal turns up at a place,
such as an empty one, it is checked against the witness of the one that was there before. A
journal's file `place` says where it was last opened, so one that has moved on is not waited for.
"""

import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from tempfile import NamedTemporaryFile

from effectgate.config import Config
from effectgate.state_home import NEEDS_VOLUME, state_home
from effectgate_journal.errors import CannotOpen
from effectgate_journal.storage import identity, key_files
from effectgate_journal.storage.identity import Identity
from effectgate_journal.storage.locations import address, sqlite_path
from effectgate_journal.storage.signing import public_file

log = logging.getLogger(__name__)

_ADVICE = (
    "Set XDG_STATE_HOME to a writable folder that lasts, or set witness_file, "
    "signing_key_file and data_key_file under `journal`"
)


@dataclass(frozen=True, slots=True)
class Files:
    witness: Path
    signing_key: Path
    data_key: Path


def state_folder() -> Path:
    """Raises `CannotOpen`."""
    if folder := state_home():
        return folder
    raise CannotOpen(f"this user has no home folder to keep the journal's keys in. {_ADVICE}")


class StateFolder:
    """One configuration's view of it. Each method raises `CannotOpen`."""

    def __init__(self, config: Config) -> None:
        settings = self._settings = config.journal
        self._is_needed = not (
            settings.witness_file and settings.signing_key_file and settings.data_key_file
        )
        place = f"{config.deployment}\n{address(settings.url)}"
        self._place = sha256(os.fsencode(place)).hexdigest()[:32]
        # Where earlier releases kept them.
        file = sqlite_path(settings.url)
        self._old_witness = file and file.with_name(f"{file.stem}.witness")
        self._old_key = file and file.with_name(f"{file.stem}.signing-key")

    def id_here(self) -> str | None:
        """The journal that was last opened at this place, unless it has been moved since."""
        if not self._is_needed:
            return None
        journal_id = _text(state_folder() / "places" / self._place)
        is_here = identity.ID.fullmatch(journal_id) and (
            _text(_folder(journal_id) / "place") == self._place
        )
        return journal_id if is_here else None

    def id_of(self, found: Identity) -> str | None:
        """None for a journal that is still empty and has no id."""
        if found.id or found.origin is None or not self._is_needed:
            return found.id or found.origin
        if os.path.isdir(_folder(found.origin)) or _has_key(self._old_key):  # noqa: PTH112
            return found.origin
        return self.id_here() or found.origin  # it lost its id while a gateway was using it

    def files(self, journal_id: str | None) -> Files:
        """Where the witness and keys are now. It creates and moves nothing."""
        settings, name = self._settings, journal_id or "new"
        key = settings.signing_key_file or _folder(name) / "signing-key"
        if not settings.signing_key_file and self._old_key and not _has_key(key):
            key = self._old_key if _has_key(self._old_key) else key
        return Files(
            settings.witness_file or _folder(name) / "witness",
            key,
            settings.data_key_file or _folder(name) / "data-key",
        )

    def earlier_witnesses(self, journal_id: str | None) -> list[Path]:
        """The witnesses that the journal must agree with besides its own."""
        if self._settings.witness_file:
            return []
        before = self.id_here()
        found = [_folder(before) / "witness"] if before and before != journal_id else []
        return [*found, self._old_witness] if self._old_witness else found

    def prepare(self, journal_id: str) -> Files:
        """Make the journal's folder, and move a signing key from beside the journal into it."""
        if not self._is_needed:
            return self.files(journal_id)
        root, folder = state_folder(), _folder(journal_id)
        if os.environ.get(NEEDS_VOLUME) and not _is_on_a_volume(root):
            raise CannotOpen(
                f"the journal's keys would be lost with this container: mount a volume at "
                f"{root.parent}, other than the journal's"
            )
        try:
            for each in (root.parent, root, root / "places", folder.parent, folder):
                if not each.is_dir():
                    each.mkdir(0o700, parents=True, exist_ok=True)
                    key_files.flush_folder(each.parent)
        except OSError as error:
            raise CannotOpen(f"cannot create {folder}: {error.strerror}. {_ADVICE}") from None
        if self._old_key and not self._settings.signing_key_file:
            _move_key(self._old_key, folder / "signing-key")
        return self.files(journal_id)

    def settle(self, journal_id: str) -> None:
        """Note that the journal is here, once its own witness has what the earlier ones saw."""
        if not self._is_needed:
            return
        try:
            _write(_folder(journal_id) / "place", self._place)
            _write(state_folder() / "places" / self._place, journal_id)
            if self._old_witness and not self._settings.witness_file:
                self._old_witness.unlink(missing_ok=True)
        except OSError as error:
            message = f"cannot write {error.filename}: {error.strerror}"
            raise CannotOpen(f"{message}. {_ADVICE}") from None


def _folder(journal_id: str) -> Path:
    return state_folder() / "journals" / journal_id


def _has_key(path: Path | None) -> bool:
    return path is not None and any(map(key_files.exists, (path, public_file(path))))


def _move_key(old: Path, new: Path) -> None:
    """Move a key and its public half. A file is removed only once its copy is on disk."""
    pairs = [(old, new), (public_file(old), public_file(new))]
    pairs = [(source, copy) for source, copy in pairs if key_files.exists(source)]
    same = [key_files.exists(b) and key_files.read(a) == key_files.read(b) for a, b in pairs]
    if pairs and _has_key(new) and not any(same):
        log.warning("%s is not used, as the journal's signing key is in %s", old, new.parent)
        return
    for source, copy in pairs:
        if key_files.create(copy, key_files.read(source)):
            log.info("moved %s to %s", source, copy)
    for source, copy in pairs:
        if key_files.read(source) in key_files.read(copy):
            with suppress(OSError):
                source.unlink()


def _text(path: Path) -> str:
    return key_files.read(path).decode(errors="replace").strip() if key_files.exists(path) else ""


def _write(path: Path, text: str) -> None:
    if _text(path) != text:
        with NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
            draft.write(f"{text}\n")
        Path(draft.name).replace(path)


def _is_on_a_volume(folder: Path) -> bool:
    # `Path.is_mount` misses a folder that is bound from the same file system.
    lines = key_files.read(Path("/proc/self/mountinfo")).splitlines()
    mounts = {Path(os.fsdecode(each.split()[4].replace(rb"\040", b" "))) for each in lines}
    return any(folder.resolve().is_relative_to(each) for each in mounts - {Path("/")})
