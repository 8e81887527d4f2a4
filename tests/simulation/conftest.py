"""Seeds share their opened configurations, which are closed once."""

import pytest

from tests.simulation import configs


@pytest.fixture(scope="package", autouse=True)
def _configurations():
    yield
    configs.close()
