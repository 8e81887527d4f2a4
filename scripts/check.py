"""What `make test` runs: every check, even after one fails, and then what failed or was left out.

Arguments go to pytest.
"""

import os
import subprocess
import sys
from pathlib import Path

from scripts.programs import provide
from tests.support.programs import TOOLS

PACK = "policies/effectgate_policies/pack"

CHECKS = [
    ["ruff", "check"],
    ["ruff", "format", "--check"],
    ["mypy"],
    ["lint-imports"],
    ["opa", "test", "--fail-on-empty", PACK],
    ["regal", "lint", PACK],
    ["pytest", "-n", "3", *sys.argv[1:]],
]


def main() -> int:
    missing = provide()
    gaps = [f"{each.needed_for} ({each.name}: {reason})" for each, reason in missing.items()]
    if missing and os.environ.get("CI") == "true":
        print("CI may skip nothing, and cannot run:", *gaps, sep="\n  ")
        return 1

    # On PATH as well, because a gateway under test looks for `opa` there.
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path(), str(TOOLS)])
    env = {**os.environ, "PATH": path, "REGAL_DISABLE_VERSION_CHECK": "1"}
    failed = []
    for check in CHECKS:
        if not any(check[0] == each.name for each in missing):
            print(f"\n$ {' '.join(check)}", flush=True)
            if subprocess.run(check, env=env).returncode != 0:
                failed.append(" ".join(check))

    if gaps:
        print("\nNot run:", *gaps, sep="\n  ")
    if failed:
        print("\nFailed:", *failed, sep="\n  ")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
