"""Keys reach a target in the order that the caller or the owner wrote, and a resend keeps it."""

import json

import pytest
from hypothesis import given

from effectgate.config import Plan
from effectgate.config.expressions.cel import compile_expression
from effectgate.config.plans.key_order import arranged, order_of, sorted_throughout
from tests.unit.config.conftest import CALL
from tests.unit.config.test_expressions import JSON

BA, AB = {"b": 1, "a": 1}, {"a": 1, "b": 1}
ARGS = {"ba": BA, "ab": AB, "both": [BA, AB], "field": "z"}


def value(source, args=ARGS):
    return compile_expression(source).value({"args": args})


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("args.?ba.orValue({})", BA),
        ("args.?ba", BA),
        ("args.?absent.orValue({'b': 1, 'a': 1})", BA),
        ("args.field == 'z' ? args.ba : args.ab", BA),
        ("args.field != 'z' ? args.ba : args.ab", AB),
        ("args.both.filter(each, each.a == 1)", [BA, AB]),
        ("args.both.map(s, {'sort': s, 'n': 5})", [{"sort": s, "n": 5} for s in (BA, AB)]),
        ("{args.field: -1, 'name': 1, // a comment: }\n}", {"z": -1, "name": 1}),
        ("{?'z': args.?field, ?'y': args.?absent, 'x': ','}", {"z": "z", "x": ","}),
        ("{true ? 'z' : 'y': true ? 1 : 2, args.?k.orValue('k'): [1, 2]}", {"z": 1, "k": [1, 2]}),
        ("{'z': {'b': 1, 'a': 1}, 'y': {}}", {"z": BA, "y": {}}),
        ("args.ba.all(key, args.ba[key] == 1) ? args.ba : {}", BA),
        ("size(args.ba) == 2 ? args.ba : {}", BA),
    ],
)
def test_an_expression_keeps_the_order_of_its_data_and_of_its_own_maps(source, expected):
    assert json.dumps(value(source)) == json.dumps(expected)


@given(JSON)
def test_any_json_passes_through_an_expression_in_order(data):
    assert json.dumps(value("[args.x][0]", {"x": data})) == json.dumps(data)


@pytest.mark.parametrize("data", [{"\x01order": 5}, {"b": 1, "\x01order": ["a"], "a": 2}])
def test_data_that_looks_like_a_tag_stays_data(data):
    assert json.dumps(value("[args.x, args.ba]", {"x": data, "ba": BA})) == json.dumps([data, BA])


@given(JSON)
def test_a_noted_order_is_put_back_exactly(tree):
    assert json.dumps(arranged(sorted_throughout(tree), order_of(tree))) == json.dumps(tree)


def test_the_stored_form_of_an_order_stays_as_it_is():
    assert order_of({"b": {"x": 1, "y": 2}, "a": 3}) == "1,0;0,1"


def test_reordering_a_call_keeps_its_revision_and_the_bytes_of_its_resends(load):
    def body(call):
        return call.prepare({"args": {"note": BA}}).request.body

    first = load.plan(call={**CALL, "json": {"z": "${args.note}", "sort": {"y": 1, "x": 1}}})
    later = load.plan(call={**CALL, "json": {"sort": {"x": 1, "y": 1}, "z": "${args.note}"}})
    sent, edited = first.steps[0].call, later.steps[0].call

    assert first.revision == later.revision
    assert body(sent) == b'{"z":{"b":1,"a":1},"sort":{"y":1,"x":1}}'
    assert body(Plan.from_document(first.document).steps[0].call) == body(sent)
    assert body(edited) == b'{"sort":{"x":1,"y":1},"z":{"b":1,"a":1}}'
    assert body(edited.in_order(sent.key_order)) == body(sent)
    assert body(sent.in_order(None)) == b'{"sort":{"x":1,"y":1},"z":{"a":1,"b":1}}'
