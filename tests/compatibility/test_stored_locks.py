"""A lock written by any release opens, with the same revisions, and its server has not drifted.

Each folder of `locks/` holds what that release's `effectgate lock` wrote for the server that its
JSON file describes, and the revisions that the release then gave. Never edit them.
"""

import json
import shutil
from pathlib import Path

import pytest

from effectgate.config import load_config
from effectgate.scaffold.locking import lock_tools
from tests.integration.scaffold import server, varying_server

STORED = sorted(Path(__file__).with_name("locks").iterdir())


@pytest.mark.parametrize("stored", STORED, ids=lambda each: each.name)
def test_a_stored_lock_keeps_its_revisions_and_its_bytes(stored, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "copy")
    for script in (server, varying_server):
        shutil.copy(script.__file__, folder)

    assert lock_tools(folder / "effectgate.yaml") == []

    tools = load_config(folder / "effectgate.yaml").tools
    revisions = {name: tool.plan.revision for name, tool in tools.items()}
    assert revisions == json.loads((stored / "revisions.json").read_bytes())
    assert (folder / "effectgate.lock").read_bytes() == (stored / "effectgate.lock").read_bytes()
