"""Rego and data files, read once into memory so that what is compiled is what was digested."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from effectgate_policies.errors import InvalidPolicy

PACK = Path(__file__).with_name("pack")
MAX_BYTES = 32 * 1024 * 1024
MAX_FILES = 10_000

_DATA_FILES = ("data.json", "data.yaml", "data.yml")
_CASE_FILES = ("_test.yaml", "_test.yml")

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Sources:
    """Text by relative path. `origin` is what a message puts before those paths."""

    origin: Path
    files: Mapping[str, str]

    def without_tests(self) -> "Sources":
        kept = {name: text for name, text in self.files.items() if not name.endswith("_test.rego")}
        return Sources(self.origin, kept)

    def digest(self) -> str:
        return digest(json.dumps(sorted(self.files.items())).encode())


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def is_source(name: str) -> bool:
    return name.endswith(".rego") or PurePosixPath(name).name in _DATA_FILES


def decode(path: Path, content: bytes) -> str:
    """The same text however the file was saved. Raises `InvalidPolicy`."""
    try:
        text = content.decode("utf-8-sig").replace("\r\n", "\n")
        if path.suffix == ".json":
            json.loads(text)  # opa would give no line
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InvalidPolicy(f"{path}:{line}: not UTF-8; save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        raise InvalidPolicy(f"{path}:{error.lineno}: not JSON: {error.msg}") from None
    return text


def pack_sources() -> Sources:
    return read_folder(PACK).without_tests()


def read_folder(folder: Path) -> Sources:
    """Raises `InvalidPolicy`."""
    files: dict[str, str] = {}
    room = MAX_BYTES
    try:
        for path in _walk(folder):
            if is_source(path.name):
                room -= path.stat().st_size
                if room < 0:
                    raise InvalidPolicy(f"{folder}: more than {MAX_BYTES >> 20} MiB of policy")
                files[path.relative_to(folder).as_posix()] = decode(path, path.read_bytes())
            elif path.suffix in (".json", ".yaml", ".yml") and not path.name.endswith(_CASE_FILES):
                logger.warning("%s is not policy data: only data.json and data.yaml are", path)
    except OSError as error:
        raise InvalidPolicy(f"{error.filename}: {error.strerror}") from None
    return Sources(folder, files)


def case_files(folder: Path, *, nested: bool = True) -> list[Path]:
    """The files of YAML test cases in a folder. Raises `InvalidPolicy`."""
    paths = _walk(folder) if nested else sorted(folder.glob("[!.]*"))
    return [path for path in paths if path.name.endswith(_CASE_FILES)]


def _walk(folder: Path) -> Iterator[Path]:
    # A mounted ConfigMap is links into a hidden folder: follow the first, skip the second.
    seen = 0
    for parent, folders, names in os.walk(folder, onerror=_unreadable, followlinks=True):
        seen += len(folders) + len(names)
        if seen > MAX_FILES:
            raise InvalidPolicy(f"{folder}: more than {MAX_FILES} files; give Rego its own folder")
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def _unreadable(error: OSError) -> None:
    raise InvalidPolicy(f"{error.filename}: {error.strerror}")
