"""Finding the outside programs that some tests need."""

import os
import shutil
from pathlib import Path
from typing import NoReturn

import pytest

from tests import ROOT

TOOLS = ROOT / ".tools" / "bin"
_LIBRARIES = ("lib/*-linux-*", "lib64", "lib", "local/lib")


def find_program(name: str) -> Path | None:
    """Look on PATH, among what `make test` installed, and where Debian keeps servers."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [*os.get_exec_path(), TOOLS, *debian, "/usr/sbin"]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    return Path(found) if found else None


def program(name: str) -> Path:
    """The path of a program. If there is none, skip the test, or fail it under CI=true."""
    __tracebackhide__ = True
    return find_program(name) or _missing(name)


def library(name: str) -> Path:
    """The path of a shared library under a system's `lib` folder. Its absence is as a program's."""
    __tracebackhide__ = True
    found = (each for folder in _LIBRARIES for each in Path("/usr").glob(f"{folder}/{name}"))
    return next(found, None) or _missing(name)


def _missing(name: str) -> NoReturn:
    __tracebackhide__ = True
    if os.environ.get("CI") == "true":
        pytest.fail(f"{name} is not installed", pytrace=False)
    pytest.skip(f"{name} is not installed")
