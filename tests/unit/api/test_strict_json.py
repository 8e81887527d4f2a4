"""A caller's numbers arrive as they were written, or not at all."""

import pytest

from effectgate.json_shape import count_values
from effectgate.strict_json import parse_json
from effectgate_journal.errors import Refused


@pytest.mark.parametrize(
    "number", [b"9007199254740993.0", b"-9007199254740993e0", b"1.2345678901234567891e19"]
)
def test_a_large_integer_is_not_rounded_however_it_is_written(number):
    with pytest.raises(Refused, match="would be rounded"):
        parse_json(number, 2)


def test_numbers_that_survive_are_taken():
    written = b"[9007199254740991.0, 1e30, -1.5E+300, 0.1, 0.30000000000000004441]"
    assert parse_json(written, 2) == [2**53 - 1, 1e30, -1.5e300, 0.1, 0.1 + 0.2]


@pytest.mark.parametrize(
    ("item", "values"),
    [(b"1", 1), (b"[ ]", 1), (b"[[]]", 2), (b'{"a,[": {}, "\\\\": "\\",{}"}', 3), (b'["[]"]', 2)],
)
def test_values_are_counted_whatever_strings_hold(item, values):
    raw = b"[%s]" % b",".join([item] * 200)
    assert count_values(raw, 200 * values) == 200 * values
    assert count_values(raw, 200 * values - 1) >= 200 * values
