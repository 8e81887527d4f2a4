import json

import pytest
from typer.testing import CliRunner

from effectgate.cli import app


@pytest.fixture(params=["sqlite", "postgres"])
def journal(request):
    """The `journal` section, for each database. Its witness and keys are the default ones."""
    return {} if request.param == "sqlite" else {"url": request.getfixturevalue("postgres_url")}


@pytest.fixture
def command():
    """Run `effectgate journal ...` in this process. Gives the JSON printed, or else the error."""

    def run(gateway, *arguments, status=0):
        config = ["--config", gateway.config_file] if gateway else []
        argv = map(str, ["journal", *arguments, *config, "--json"])
        env = {"EFFECTGATE_TOKEN": None, "EFFECTGATE_TOKEN_FILE": None}
        result = CliRunner().invoke(app, list(argv), env=env, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if result.stdout else result.stderr

    return run
