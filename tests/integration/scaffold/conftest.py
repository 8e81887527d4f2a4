import json
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from effectgate.cli import app

PYTHON = (sys.executable, "-S")
"""For servers that need only the standard library, which start sooner without `site`."""
SCHEMA = {
    "type": "object",
    "properties": {"item": {"$ref": "#/definitions/item"}},
    "definitions": {"item": {"type": "string", "const": "1"}},
}


class Server:
    """The tools of `server.py`, and a configuration that imports them."""

    def __init__(self, folder):
        self.file = folder / "tools.json"
        self.config_file = folder / "effectgate.yaml"
        self.lock_file = folder / "effectgate.lock"
        self.command = [*PYTHON, str(Path(__file__).with_name("server.py")), str(self.file)]
        self.tools = {}
        for name in ("put", "get", "drop", "announce", "exit"):
            self.offer(name)

    def offer(self, name, **keys):
        self.tools[name] = {"name": name, "inputSchema": SCHEMA, **keys}
        self._save()

    def withdraw(self, name):
        del self.tools[name]
        self._save()

    def configure(self, *arguments, **sections):
        config = {
            "targets": {"store": {"mcp": {"command": [*self.command, *arguments]}}},
            "services": {"store": {}},
            "tools_from": [
                {"target": "store", "service": "store", "defaults": {"validation": "none"}}
            ],
            **sections,
        }
        self.config_file.write_text(json.dumps(config))
        return config

    @property
    def listings(self):
        return len(self.file.with_suffix(".listings").read_text().split())

    def _save(self):
        self.file.write_text(json.dumps(list(self.tools.values())))


@pytest.fixture
def server(tmp_path):
    return Server(tmp_path)


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a command in `tmp_path`, in this process, and insists on its exit code."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments, code=0):
        result = CliRunner().invoke(app, [str(each) for each in arguments], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return invoke
