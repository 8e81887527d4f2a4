"""Runs a folder of `examples/` in a real gateway, changing nothing but the port it listens on."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests import ROOT
from tests.support.configs import token_of
from tests.support.programs import TOOLS

EXAMPLES = ROOT / "examples"


@pytest.fixture
def example(gateways):
    """`example("git")` starts it. `gateway.caller("ops-lead")` holds `OPS_LEAD_TOKEN`."""

    def make(name, *, env=None, start=True, **options):
        text = (EXAMPLES / name / "effectgate.yaml").read_text(encoding="utf-8")
        tokens = {
            f"{holder}_TOKEN": token_of(holder.lower().replace("_", "-"))
            for holder in re.findall(r"token_env: (\w+)_TOKEN", text)
        }
        path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path(), str(TOOLS)])
        text = re.sub(r"(?m)^listen: .*\n", "", text) + "listen: 127.0.0.1:0\n"
        gateway = gateways(
            text, env={"PATH": path, **tokens, **(env or {})}, start=False, **options
        )
        if (EXAMPLES / name / "policy").is_dir():
            shutil.copytree(EXAMPLES / name / "policy", gateway.folder / "policy")
        return gateway.start() if start else gateway

    return make
