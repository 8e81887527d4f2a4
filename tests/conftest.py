"""Fixtures and settings for the whole suite.

Each fixture imports what it needs, so that a test pays only for the parts it uses.
"""

import pytest
from hypothesis import HealthCheck, settings

# The same examples on every run, and no verdict that depends on how busy the machine is.
settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def postgres():
    """This session's own PostgreSQL cluster. A test may stop, start and restart it."""
    from tests.support.postgres import Cluster

    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def postgres_url(postgres):
    """The `postgresql://` URL of an empty database."""
    with postgres.database() as url:
        yield url
