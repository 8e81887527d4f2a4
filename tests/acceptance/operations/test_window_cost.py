"""Checking a window takes the database no more steps after a long history than a short one."""

import pytest
from sqlalchemy import StaticPool, create_engine

from effectgate_journal.model.holds import ActiveOperation, Holds, Resources
from effectgate_journal.model.limits import MICROS, Window
from effectgate_journal.model.states import State
from effectgate_journal.storage import schema
from effectgate_journal.storage.usage import Usage

ACTIVE = ActiveOperation(
    *("op_1", 1, "acme", "agent", "put", "api", "op_1", State.DISPATCH_PENDING, "sha256:0"),
    resource="new",
    cost_micros=str(MICROS),
)
_EACH = "WITH RECURSIVE each(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM each WHERE n < ?)"


def steps_to_refuse(measure, history):
    """One operation settled in each millisecond, so the last five fill the window."""
    engine = create_engine("sqlite://", poolclass=StaticPool)
    steps = []
    with engine.connect() as connection:
        schema.metadata.create_all(connection, [schema.usage, schema.touches])
        for table, row in (("usage", f"n, n, n * {MICROS}, n, 0"), ("touches", "n, n")):
            fill = f"{_EACH} INSERT INTO {table} SELECT 'api', {row} FROM each"
            connection.exec_driver_sql(fill, (history,))
        connection.connection.driver_connection.set_progress_handler(lambda: steps.append(1), 1)
        for limit, admitted in ((5, False), (6, True)):
            usage, window = Usage("api", connection), Window(measure, limit, per_ms=5)
            assert usage.admits(window, Holds(Resources()), ACTIVE, history) == admitted
            assert usage.frees_in_ms(window, history) == 1
    engine.dispose()
    return len(steps)


@pytest.mark.parametrize("measure", ["count", "cost", "resources"])
def test_checking_a_window_does_not_read_the_history(measure):
    assert 0 < steps_to_refuse(measure, 50_000) <= steps_to_refuse(measure, 10)
