import pytest
from typer.testing import CliRunner

from effectgate.cli import app
from tests.integration.client.world import shared_world, world

__all__ = ["shared_world", "world"]


@pytest.fixture
def cli(world):
    """Runs a command as a subject, in this process, and checks its exit status."""

    def run(subject, *words, status=0, url=None, stdin=None):
        __tracebackhide__ = True
        own_url, token = world.settings(subject)
        env = {"EFFECTGATE_URL": own_url if url is None else url, "EFFECTGATE_TOKEN": token}
        result = CliRunner().invoke(app, words, stdin, env=env, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
