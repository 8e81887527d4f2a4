"""What `make generate` runs: it writes every generated file again. A test fails if one is stale."""

import os
import subprocess
import sys

from effectgate.config.schema.editor import schema_text
from tests import ROOT
from tests.support.programs import TOOLS

GENERATORS = [
    "policies.rebuild",  # the compiled built-in policy, and the schema of its input
    "scripts.diagram",  # the states, in the architecture page
    "tests.acceptance.cli.reference",
    "tests.integration.docs.mcp_reference",
    "tests.integration.docs.rest_reference",
    "tests.compatibility.surface",  # it refuses to record a change that would break a program
]


def main() -> int:
    (ROOT / "docs/effectgate.schema.json").write_text(schema_text(), encoding="utf-8")
    env = {**os.environ, "PATH": os.pathsep.join([*os.get_exec_path(), str(TOOLS)])}
    runs = [subprocess.run([sys.executable, "-m", each], cwd=ROOT, env=env) for each in GENERATORS]
    return 1 if any(run.returncode for run in runs) else 0


if __name__ == "__main__":
    sys.exit(main())
