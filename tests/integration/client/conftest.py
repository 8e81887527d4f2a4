import pytest

from tests.integration.client.world import shared_world, world

__all__ = ["shared_world", "world"]


@pytest.fixture(autouse=True)
def no_tracing_service(monkeypatch):
    """A developer's own settings must not make a framework report these runs anywhere."""
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    for prefix in ("LANGSMITH", "LANGCHAIN"):
        monkeypatch.setenv(f"{prefix}_TRACING", "false")
        monkeypatch.setenv(f"{prefix}_TRACING_V2", "false")
