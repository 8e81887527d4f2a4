"""Reads and writes OPA bundles: gzipped tars of Rego, data, a manifest and WebAssembly."""

import gzip
import io
import json
import tarfile
import zlib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import msgspec

from effectgate_policies.build.sources import MAX_BYTES, MAX_FILES
from effectgate_policies.errors import InvalidPolicy
from effectgate_policies.policy import PreReadUse

WASM = "policy.wasm"
DATA = "data.json"
MANIFEST = ".manifest"
NEEDS_DATA = "effectgate_needs_data"
PRE_READS_USED = "effectgate_pre_reads_used"


def read_bundle(path: Path) -> dict[str, bytes]:
    """Returns the bundle's files by relative path. Raises `InvalidPolicy`."""
    files: dict[str, bytes] = {}
    room = MAX_BYTES
    try:
        with tarfile.open(path, "r:gz") as archive:
            for count, member in enumerate(archive):
                room -= member.size
                if room < 0 or count > MAX_FILES:
                    raise InvalidPolicy(
                        f"{path} exceeds {MAX_BYTES >> 20} MiB or {MAX_FILES} files"
                    )
                name = PurePosixPath(member.name.lstrip("/"))
                if member.isdir():
                    continue
                content = archive.extractfile(member) if member.isfile() else None
                if content is None or ".." in name.parts:
                    raise InvalidPolicy(f"{path}: {member.name!r} is not a file inside the bundle")
                files[str(name)] = content.read()
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError):
        raise InvalidPolicy(
            f"{path}: this is not a complete .tar.gz bundle; run `effectgate policy build`"
        ) from None
    except OSError as error:
        raise InvalidPolicy(f"{path}: {error.strerror}") from None
    return files


def bundle_revision(path: Path, files: Mapping[str, bytes]) -> str:
    try:
        return str(json.loads(files.get(MANIFEST, b"{}")).get("revision", ""))
    except (ValueError, AttributeError):
        raise InvalidPolicy(f"{path}: its {MANIFEST} is not a JSON object") from None


def needed_data(files: Mapping[str, bytes]) -> list[tuple[str, ...]]:
    """Returns the data paths that the bundle's rules read and that its build did not include."""
    match json.loads(files.get(MANIFEST, b"{}")):
        case {"metadata": dict(metadata)} if isinstance(paths := metadata.get(NEEDS_DATA), list):
            return [tuple(map(str, path)) for path in paths if path and isinstance(path, list)]
    return []


def pre_reads_used(path: Path, files: Mapping[str, bytes]) -> tuple[PreReadUse, ...] | None:
    """Returns what its build found the rules to read of `input.before`, or None for nothing."""
    match json.loads(files.get(MANIFEST, b"{}")):
        case {"metadata": dict(metadata)} if PRE_READS_USED in metadata:
            try:
                return msgspec.convert(metadata[PRE_READS_USED], tuple[PreReadUse, ...])
            except msgspec.ValidationError:
                raise InvalidPolicy(f"{path}: its {MANIFEST} is damaged; build it again") from None
    return None


def pack_bundle(files: Mapping[str, bytes]) -> bytes:
    """Archives the files. The same files always give the same bytes."""
    tar = io.BytesIO()
    with tarfile.open(fileobj=tar, mode="w") as archive:
        for name, content in sorted(files.items()):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return gzip.compress(tar.getvalue(), mtime=0)
