import pytest

from tests.client.world import open_world


@pytest.fixture(scope="package")
def shared_world(tmp_path_factory):
    with open_world(tmp_path_factory.mktemp("world")) as world:
        yield world


@pytest.fixture
def world(shared_world):
    yield shared_world
    shared_world.target.release()


@pytest.fixture(autouse=True)
def no_tracing_service(monkeypatch):
    """A developer's own settings must not make a framework report these runs anywhere."""
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    for prefix in ("LANGSMITH", "LANGCHAIN"):
        monkeypatch.setenv(f"{prefix}_TRACING", "false")
        monkeypatch.setenv(f"{prefix}_TRACING_V2", "false")
