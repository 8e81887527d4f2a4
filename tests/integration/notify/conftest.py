from contextlib import closing

import pytest

from tests.integration.notify.inbox import Inbox


@pytest.fixture
def inbox():
    with closing(Inbox()) as made:
        yield made
