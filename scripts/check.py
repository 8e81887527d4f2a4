"""What `make test` runs: every check, even after one fails, and then what failed or was left out.

Arguments go to pytest.
"""

import os
import subprocess
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scripts.programs import provide
from tests.support.programs import TOOLS

PACK = "policies/effectgate_policies/pack"

# These need no outside program, so they run while the programs are installed.
SOURCE_CHECKS = [["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"]]
LATER_CHECKS = [
    ["opa", "test", "--fail-on-empty", PACK],
    ["regal", "lint", PACK],
    ["pytest", "-n", "3", "--dist", "worksteal", *sys.argv[1:]],
]


def run_all(checks: Iterable[list[str]]) -> list[str]:
    """Returns the commands that failed."""
    # On PATH as well, because a gateway under test looks for `opa` there.
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path(), str(TOOLS)])
    env = {**os.environ, "PATH": path, "REGAL_DISABLE_VERSION_CHECK": "1"}
    failed = []
    for check in checks:
        print(f"\n$ {' '.join(check)}", flush=True)
        if subprocess.run(check, env=env).returncode != 0:
            failed.append(" ".join(check))
    return failed


def main() -> int:
    with ThreadPoolExecutor() as pool:
        installing = pool.submit(provide)
        failed = run_all(SOURCE_CHECKS)
    missing = installing.result()
    gaps = [f"{each.needed_for} ({each.name}: {reason})" for each, reason in missing.items()]
    if missing and os.environ.get("CI") == "true":
        print("CI may skip nothing, and cannot run:", *gaps, sep="\n  ")
        return 1

    absent = {each.name for each in missing}
    failed += run_all(check for check in LATER_CHECKS if check[0] not in absent)

    if gaps:
        print("\nNot run:", *gaps, sep="\n  ")
    if failed:
        print("\nFailed:", *failed, sep="\n  ")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
