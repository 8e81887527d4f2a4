import pytest

from effectgate.config import ExpressionError
from effectgate.config.expressions.cel import at, compile_expression


def summed(items):
    return compile_expression("sum(args.items)").value({"args": {"items": items}})


def test_a_sum_is_exact_and_is_an_integer_only_if_every_item_is():
    for items, expected in [
        ([], 0),
        ([2**53, 1], 2**53 + 1),
        ([0.1, 0.2], 0.3),
        ([19.99, 5, -0.99], 24.0),
        (["19.99", "0.01"], 20.0),
        ([0.01] * 5000, 50.0),
    ]:
        assert (summed(items), type(summed(items))) == (expected, type(expected))
    lines = {"args": {"lines": [{"usd": 0.1}, {"usd": 1}], "most": 1.1}}
    assert compile_expression("sum(args.lines.map(l, l.usd)) <= args.most").value(lines)
    assert compile_expression("sum(args.lines.map(l, l.usd)) + 1").value(lines) == 2.1


def test_what_cannot_be_added_is_an_error_and_is_never_skipped():
    for items in [1, None], [True], ["ten"], [[1]], [2**63 - 1, 1], [1e308, 1e308], "12":
        with pytest.raises(ExpressionError):
            summed(items)


def test_now_is_the_time_that_it_is_given():
    scope = at({"args": {"padding": ["x"] * 5000}}, 1_800_000_000_123)
    assert compile_expression("string(now)").value(scope) == "2027-01-15T08:00:00.123Z"
    in_a_worker = "args.padding.all(x, int(now - duration('1h')) == 1799996400)"
    assert compile_expression(in_a_worker).value(scope)
