"""Expressions give plain JSON or an error, and an error never quotes data."""

import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from effectgate.config import Condition, ExpressionError
from effectgate.config.expressions.cel import InvalidExpression, compile_expression

JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**53), 2**53)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.text().filter(lambda key: "\0" not in key), inner, max_size=3)
    ),
    max_leaves=8,
)
ARGS = {"n": 10, "name": "private", "items": [{"id": 1}, {"id": 2}], "a-b": "x\0y"}


def value(source, args=ARGS):
    return compile_expression(source).value({"args": args})


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("args.items[1].id", 2),
        ("args.n == 10.0", True),
        ("args.items.map(each, each.id)", [1, 2]),
        ("args.?absent.orValue('none')", "none"),
        ("has(args.absent)", False),
        ("args.name.upperAscii()", "PRIVATE"),
        ("base64.encode(bytes('hi'))", "aGk="),
        ("sha256(args.name)", hashlib.sha256(b"private").hexdigest()),
        ("sha256(args['a-b'])", hashlib.sha256(b"x\0y").hexdigest()),
        ("args['a-b'] == 'x'", False),
    ],
)
def test_an_expression_gives_its_value(source, expected):
    assert value(source) == expected


@pytest.mark.parametrize(
    ("source", "whole", "fraction"),
    [
        ("args.x * 100.0", 2000.0, 19.99 * 100),
        ("100 * args.x", 2000, 1999.0),
        ("args.x / 8", 2, 19.99 / 8),
        ("1 - args.x - -2.5e-1 * 2", -18.5, -18.49),
        ("size([1, 2]) * 1.5 + args.x", 23.0, 3 + 19.99),
        ("7 % 4 * args.x / 2.0", 30.0, 3 * 19.99 / 2),
        ("args.x + 1 > 20.5 ? 'a*b' + string(args.x * 0.0) : '-'", "a*b0", "a*b0"),
        ("[1, 0.5].map(k, args.x * k) + [0]", [20, 10.0, 0], [19.99, 9.995, 0]),
        ("args.?x.optMap(x, x + 0.5 + 1) // 1 * 2", 21.5, 19.99 + 0.5 + 1),
        ("{'b': args.x * 0.0, 'a': 1}", {"b": 0.0, "a": 1}, {"b": 0.0, "a": 1}),
        ("args.x" + " + 1 + 0.5" * 10, 35.0, pytest.approx(34.99)),
    ],
)
def test_integers_and_doubles_mix_and_integers_alone_stay_integers(source, whole, fraction):
    assert repr(value(source, {"x": 20})) == repr(whole)
    assert value(source, {"x": 19.99}) == fraction


@pytest.mark.parametrize(
    ("source", "x", "expected"),
    [
        *[("scaled(args.x, 2)", *each) for each in ((20, 2000), (19.99, 1999), (1.005, 101))],
        *[("scaled(args.x, 2)", *each) for each in ((-1.005, -101), ("1.0049", 100))],
        ("round(args.x * 100.0)", 19.99, 1999),
        ("round(args.x, 2)", 2.675, 2.68),
        ("int(args.x)", "9007199254740993", 2**53 + 1),
        ("quote_int64(args.x)", 2**53 + 1, "9007199254740993"),
        ("quote_int64(args.x)", None, None),
        (
            "quote_int64(args.x)",
            {"z": [-(2**53), 2**53 - 1, True], "a": "x\0y"},
            {"z": ["-9007199254740992", 2**53 - 1, True], "a": "x\0y"},
        ),
    ],
)
def test_a_number_can_be_kept_exact(source, x, expected):
    assert repr(value(source, {"x": x})) == repr(expected)


@given(JSON)
def test_json_passes_through_an_expression_unchanged(data):
    assert value("[args.x][0]", {"x": data}) == data


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("args.absent", "it has no value"),
        ("args.absent + 1", "`absent` is missing"),
        ("args.items[5].id", "is missing"),
        ("args[args.name]", "a key is missing"),
        ("args.name > 5", "wrong type"),
        ("int(args.name)", "cannot be converted"),
        ("scaled(args.name, 2)", "cannot be converted"),
        ("scaled(args.n, 18)", "overflows"),
        ("args.name * 1.5", "wrong type"),
        ("args.n / 0", "division by zero"),
        ("1.0 / 0.0", "not a finite number"),
        ("bytes(args.name)", "not JSON"),
        ("'a'.matches(args.name + '(')", "regular expression"),
    ],
)
def test_a_failure_is_an_error_that_quotes_no_data(source, said):
    with pytest.raises(ExpressionError, match=said) as failure:
        value(source)

    assert "private" not in str(failure.value)


@pytest.mark.parametrize("almost", ["true", 1, None, [True]])
def test_a_condition_takes_nothing_else_for_true(almost):
    with pytest.raises(ExpressionError, match="not true or false"):
        Condition(compile_expression("args.x")).holds({"args": {"x": almost}})


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("arg.n", "did you mean `args`"),
        ("${args.n}", "without"),
        ("args.n +", "not a valid"),
        ("2 * 1.5 + size(1) + ('a' * 2)", "not a valid"),
    ],
)
def test_a_bad_expression_does_not_compile(source, said):
    with pytest.raises(InvalidExpression, match=said):
        compile_expression(source)


def test_an_amount_times_an_integer_loses_no_cent():
    in_cents = compile_expression("int(args.usd * 100)")
    for cents in range(1900, 2100):
        assert in_cents.value({"args": {"usd": cents / 100}}) == cents
