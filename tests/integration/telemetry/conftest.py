from contextlib import closing

import pytest

from tests.integration.telemetry.collector import Collector


@pytest.fixture
def collector():
    with closing(Collector()) as made:
        yield made
