"""The command as a whole: its help, its page in the docs, and what needs no gateway."""

import json
import subprocess
import sys
from importlib.metadata import version

import pytest
from typer.testing import CliRunner

from effectgate.cli import app
from effectgate.identity.tokens import token_sha256
from tests.acceptance.cli.reference import PAGE, current_page


def test_the_reference_is_current():
    advice = "run: make generate"
    assert PAGE.read_text(encoding="utf-8") == current_page(), advice


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "effectgate", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "effectgate.cli" in loaded
    assert not loaded & {"aiohttp", "fastapi", "httpx2", "mcp", "pydantic", "sqlalchemy"}


@pytest.mark.parametrize("command", ["", "resolve", "check", "journal", "journal prune"])
def test_help_shows_no_value_beside_a_flag(command):
    shown = CliRunner().invoke(app, [*command.split(), "--help"]).stdout
    assert "--help" in shown
    assert "bool" not in shown


def test_the_version_is_the_installed_one():
    assert CliRunner().invoke(app, ["--version"]).stdout == f"effectgate {version('effectgate')}\n"


def test_each_new_token_is_different_and_comes_with_its_hash():
    one = json.loads(CliRunner().invoke(app, ["token", "new", "--json"]).stdout)
    _, token, _, digest = CliRunner().invoke(app, ["token", "new"]).stdout.split()
    assert one["token"] != token
    assert (one["token_sha256"], digest) == (token_sha256(one["token"]), token_sha256(token))
