"""Reads a folder's Rego and data files into memory once, so the revision matches the build."""

import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from effectgate_policies.build.data_files import read_data
from effectgate_policies.errors import InvalidPolicy

PACK = Path(__file__).parents[1] / "pack"
MAX_BYTES = 32 * 1024 * 1024
MAX_FILES = 10_000

_DATA_FILES = ("data.json", "data.yaml", "data.yml")
_CASE_FILES = ("_test.yaml", "_test.yml")
_CONFIGURATION = ("effectgate.yaml", "effectgate.yml")
_BACKUP = re.compile(r".*(~|\.(bak|backup|old|orig|rej|save|swp|tmp))|#.*#", re.DOTALL)
_LIKE_DATA = re.compile(r"data(\..*)?|.*\.(json[5cl]?|ya?ml|toml|[ct]sv|xlsx?)(\W.*)?", re.DOTALL)
_LIKE_REGO = re.compile(r".*\.rego\W.*", re.DOTALL)
_REGO_TEXT = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|#[^\n]*+)*+package[ \t]+[\w.]+[ \t\r]*[\n#]")
_HEAD_BYTES = 64 * 1024


@dataclass(frozen=True, slots=True)
class Sources:
    """The text of each file by relative path. Messages put `origin` before those paths."""

    origin: Path
    files: Mapping[str, str]

    def without_tests(self) -> "Sources":
        names = [name for name in self.files if not name.lower().endswith("_test.rego")]
        return Sources(self.origin, {name: self.files[name] for name in names})

    def rego(self) -> dict[str, str]:
        """Returns the Rego files under names that OPA loads, as it would skip `mail.REGO`."""
        return {
            name if name.endswith(".rego") else f"{name}.rego": text
            for name, text in self.files.items()
            if is_rego(name)
        }

    def locate(self, pattern: str) -> str:
        """Returns `file:line` for the first match of the pattern's first group, or the origin."""
        for name, text in self.files.items():
            for found in re.finditer(pattern, text):
                if found[1]:
                    line = text.count("\n", 0, found.start()) + 1
                    return f"{self.origin / name}:{line}"
        return str(self.origin)

    def data(self) -> bytes:
        """Merges the data files into one JSON document, or raises `InvalidPolicy`."""
        files = {name: text for name, text in self.files.items() if not is_rego(name)}
        return read_data(self.origin, files)

    def digest(self) -> str:
        return digest(json.dumps(sorted(self.files.items())).encode())


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def is_rego(name: str) -> bool:
    return name.lower().endswith(".rego")


def is_source(origin: Path, name: str, head: bytes) -> bool:
    """Tells whether a file is Rego or data, given its name and its first bytes.

    Raises `InvalidPolicy` for a file that looks like one of them but has the wrong name, because
    skipping it could switch off a `deny`.
    """
    path = PurePosixPath(name.lower())
    if any(part.startswith(".") for part in path.parts) or _BACKUP.fullmatch(path.name):
        return False
    if is_rego(name) or path.name in _DATA_FILES:
        return True
    if path.name.endswith(_CASE_FILES) or path.name in _CONFIGURATION:
        return False
    if _LIKE_REGO.fullmatch(path.name) or _REGO_TEXT.match(head):
        raise InvalidPolicy(
            f"{origin / name}: this looks like Rego, but its name does not end in .rego; "
            "rename it, or move it out of the folder"
        )
    if _LIKE_DATA.fullmatch(path.name):
        stem = PurePosixPath(name).name.partition(".")[0]
        home = "" if stem.lower() == "data" else f"{stem}/"
        raise InvalidPolicy(
            f"{origin / name}: policy data is read only from files named data.json or data.yaml; "
            f"save this as {home}data.{'json' if '.json' in path.name else 'yaml'}, name it like "
            "grants_test.yaml if it holds test cases, or move it out of the folder"
        )
    return False


def decode(path: Path, content: bytes) -> str:
    """Decodes UTF-8, dropping a byte order mark and normalising line ends."""
    try:
        return content.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InvalidPolicy(f"{path}:{line}: the file is not UTF-8; save it as UTF-8") from None


def pack_sources() -> Sources:
    return read_folder(PACK).without_tests()


def read_folder(folder: Path) -> Sources:
    """Reads every Rego and data file under a folder, or raises `InvalidPolicy`."""
    files: dict[str, str] = {}
    room = MAX_BYTES
    try:
        for path in _walk(folder):
            name = path.relative_to(folder).as_posix()
            if is_source(folder, name, _head(path)):
                room -= path.stat().st_size
                if room < 0:
                    raise InvalidPolicy(f"{folder}: the policy is over {MAX_BYTES >> 20} MiB")
                files[name] = decode(path, path.read_bytes())
    except OSError as error:
        _unreadable(error)
    return Sources(folder, files)


def _head(path: Path) -> bytes:
    # The folder may hold a SQLite journal. Opening and closing that would release its locks.
    if path.suffix.lower() not in (".txt", ".reg", ".opa", ".policy") or not path.is_file():
        return b""
    with suppress(OSError), path.open("rb") as file:
        return file.read(_HEAD_BYTES)
    return b""


def case_files(folder: Path, *, nested: bool = True) -> list[Path]:
    """Lists the YAML test case files in a folder. Raises `InvalidPolicy`."""
    paths = _walk(folder) if nested else sorted(folder.glob("[!.]*"))
    return [path for path in paths if path.name.lower().endswith(_CASE_FILES)]


def _walk(folder: Path) -> Iterator[Path]:
    # A mounted ConfigMap holds links into a hidden folder, so follow links and skip hidden names.
    seen = 0
    for parent, folders, names in os.walk(folder, onerror=_unreadable, followlinks=True):
        seen += len(folders) + len(names)
        if seen > MAX_FILES:
            raise InvalidPolicy(
                f"{folder} has over {MAX_FILES} files; give the Rego its own folder"
            )
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (Path(parent, name) for name in sorted(names) if not name.startswith("."))


def _unreadable(error: OSError) -> None:
    raise InvalidPolicy(f"{error.filename}: {error.strerror}") from None
