"""The totals of a `by` value agree with adding up its operations, and cost the same at any size."""

import random
from contextlib import contextmanager

from sqlalchemy import create_engine, insert

from effectgate_journal.model.groupings import Grouping, Spending
from effectgate_journal.storage import schema
from effectgate_journal.storage.value_usage import ValueUsages

GROUPING = Grouping(1, "${args.customer}", None, 10**6, has_resources=True, from_ms=0)


@contextmanager
def tables():
    engine = create_engine("sqlite://")
    with engine.connect() as connection:
        schema.metadata.create_all(connection, [schema.value_usage, schema.value_touches])
        yield connection
    engine.dispose()


def test_totals_are_exact_in_whatever_order_a_recount_adds_to_them():
    chance, now_ms, spent = random.Random(1), 100, {"a": [], "b": []}

    def spending(at_ms):
        return Spending(at_ms, chance.choice([0, 7, 2**70]), (f"r{chance.randrange(30)}",))

    with tables() as connection:
        for _ in range(60):
            usages, now_ms = ValueUsages(connection), now_ms + chance.randrange(3)
            for value in chance.choices("ab", k=3):
                usage, start_ms = usages.of(GROUPING, value), chance.randrange(now_ms + 2)
                if chance.random() < 0.5:
                    usage.add(*(added := [spending(now_ms)]))
                else:
                    usage.add_earlier(added := [spending(chance.randint(1, now_ms)) for _ in "12"])
                spent[value] += added
                inside = [each for each in spent[value] if each.at_ms > start_ms]
                exact = len(inside), sum(each.cost_micros for each in inside)
                assert usage.spent(start_ms) == exact <= usage.spent_at_most(start_ms)
                assert usage.oldest_ms(start_ms) == min((e.at_ms for e in inside), default=None)
                resources = {each.resources[0] for each in inside}
                assert usage.touched(start_ms).keys() == resources
                assert usage.touched_at_most(start_ms) >= len(resources)
            for table, rows in usages.unwritten_rows().items():
                for row in rows:
                    connection.execute(insert(table).prefix_with("OR REPLACE").values(row))


def steps_to_check(size):
    """SQLite's steps for one value with this much history, among as many other values."""
    numbers = f"WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < {size})"
    steps = []
    with tables() as connection:
        for value in ("'own'", "'other' || n"):
            for table, row in (("value_usage", "n, 1, 1, n, n"), ("value_touches", "n, n")):
                connection.exec_driver_sql(
                    f"{numbers} INSERT INTO {table} SELECT 1, {value}, {row} FROM s"
                )
        connection.connection.driver_connection.set_progress_handler(lambda: steps.append(1), 1)
        usage = ValueUsages(connection).of(GROUPING, "own")
        assert usage.spent(1) == (size - 1, size - 1)
        assert usage.touched_at_most(size - 5) == len(usage.touched(size - 5)) == 5
    return len(steps)


def test_checking_a_value_reads_neither_its_history_nor_other_values():
    assert 0 < steps_to_check(20_000) <= steps_to_check(10)
