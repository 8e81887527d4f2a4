import pytest


@pytest.fixture(params=["sqlite", "postgres"])
def journal(request):
    """The `journal` section for each database: a test that takes it is a conformance test."""
    if request.param == "sqlite":
        return {"url": "sqlite:///effectgate.db"}
    return {"url": request.getfixturevalue("postgres_url"), "lease": "3s"}
