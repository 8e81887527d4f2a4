"""Finding the outside programs that some tests need."""

import os
import shutil
from pathlib import Path

import pytest

TOOLS = Path(__file__).resolve().parents[2] / ".tools" / "bin"


def find_program(name: str) -> Path | None:
    """Look on PATH, among what `make test` installed, and where Debian keeps servers."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [*os.get_exec_path(), TOOLS, *debian, "/usr/sbin"]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    return Path(found) if found else None


def program(name: str) -> Path:
    """The path of a program. If there is none, skip the test, or fail it under CI=true."""
    __tracebackhide__ = True
    if found := find_program(name):
        return found
    if os.environ.get("CI") == "true":
        pytest.fail(f"{name} is not installed", pytrace=False)
    pytest.skip(f"{name} is not installed")
