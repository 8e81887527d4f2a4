"""The outside programs that the checks need, and getting those that this machine lacks."""

import shutil
import subprocess
from typing import NamedTuple

from tests.support.programs import TOOLS, find_program


class Program(NamedTuple):
    name: str
    package: str  # on conda-forge
    needed_for: str


PROGRAMS = [
    Program("opa", "opa=1.17.0", "the Rego tests, and the tests of custom policy and OPA servers"),
    Program("regal", "regal=0.39", "the Rego linter"),
    Program("initdb", "postgresql", "the tests on PostgreSQL"),
    Program("pgbouncer", "pgbouncer", "the tests behind PgBouncer"),
]


def provide() -> dict[Program, str]:
    """Install what is missing. Returns each program that still is, with the reason."""
    missing = {}
    for program in PROGRAMS:
        if find_program(program.name) is None and (reason := _install(program)):
            missing[program] = reason
    return missing


def _install(program: Program) -> str | None:
    micromamba = shutil.which("micromamba")
    if micromamba is None:
        return "it is not on PATH, and neither is micromamba, which could install it"
    print(f"Installing {program.package} from conda-forge into .tools", flush=True)
    # An environment for each, so that a package that is unavailable does not hold back the rest.
    prefix = TOOLS.parent / program.name
    channel = ["--override-channels", "--channel", "conda-forge"]
    made = subprocess.run(
        [micromamba, "create", "--yes", "--quiet", "--prefix", prefix, *channel, program.package]
    )
    installed = prefix / "bin" / program.name
    if made.returncode != 0 or not installed.exists():
        return f"it is not on PATH, and micromamba could not install {program.package}"
    TOOLS.mkdir(exist_ok=True)
    (TOOLS / program.name).unlink(missing_ok=True)
    (TOOLS / program.name).symlink_to(".." / installed.relative_to(TOOLS.parent))
    return None
