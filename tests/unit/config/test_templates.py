"""A template's values stay values, and names built from different parts differ."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from effectgate.config import InvalidArguments
from effectgate.config.expressions.templates import compile_tree, literal, render_tree, trimmed
from effectgate.config.plans.keys import compile_key
from effectgate_adapters import plain
from tests.unit.config.conftest import CALL, with_tool
from tests.unit.config.test_expressions import JSON

TRICKY = st.lists(st.sampled_from(["$", "{", "}", "${", "args.a", "'", "\\", "\n", " "])).map(
    "".join
)
PARTS = st.text("ab/|%2F7C:\n", max_size=4)
OPERATION = {"id": "op", "tenant": "acme", "subject": "agent"}


def rendered(tree, **args):
    return plain(render_tree(compile_tree(tree), {"args": args}))


@given(TRICKY)
def test_escaped_text_renders_as_itself(text):
    assert rendered(literal(text)) == text
    assert rendered(trimmed(literal(text))) == text


@given(TRICKY)
def test_a_value_is_never_read_as_a_template(text):
    assert rendered("<${args.b}>", a="leaked", b=text) == f"<{text}>"


@given(JSON)
def test_a_whole_placeholder_keeps_its_type(data):
    assert rendered({"k": "${args.a}"}, a=data) == {"k": data}


def test_braces_inside_an_expression_do_not_end_it():
    assert rendered("${ {'k': '}'}.k }!") == "}!"


@given(
    st.sampled_from(["/", "", "a", "%", "|", "::"]), st.lists(st.tuples(PARTS, PARTS), max_size=30)
)
def test_different_parts_give_different_names(between, drawn):
    key = compile_key(f"k:${{args.a}}{between}${{args.b}}")
    pairs = {*drawn, *((a + between + b, "") for a, b in drawn)}
    pairs |= {(a, b + between) for a, b in drawn}

    assert len({key.render({"args": {"a": a, "b": b}}) for a, b in pairs}) == len(pairs)


def test_one_number_gives_one_name():
    key = compile_key("${args.a}")

    assert key.render({"args": {"a": 1.0}}) == key.render({"args": {"a": 1}}) == "1"


def test_an_absent_argument_omits_its_key(load):
    plan = load.plan(call={**CALL, "json": {"id": "${args.id}", "note": "${args.note}"}})

    assert json.loads(plan.steps[0].call.prepare({"args": {"id": 7}}).request.body) == {"id": 7}


@pytest.mark.parametrize(
    ("keys", "args", "said"),
    [
        ({"call": {**CALL, "path": "/a/${args.id}/${operation.id}"}}, {"id": ".."}, "cannot be"),
        ({"call": {**CALL, "path": "${args.id}"}}, {}, "`path` needs it"),
        ({"call": {**CALL, "json": ["${args.id}"]}}, {}, "cannot be left out"),
        ({"call": {**CALL, "headers": {"A": "${args.id}"}}}, {"id": "a\r\nB: c"}, "line break"),
        ({"cost": "${args.amount}"}, {"amount": -1}, "cost: "),
        ({"cost": "${args.amount}"}, {"amount": True}, "cost: "),
        ({"resource": "${args.id}"}, {"id": ""}, "1 to 1024 bytes"),
        ({"effect_key": "${args.id}"}, {"id": {}}, "must be text"),
        (
            {"call": {**CALL, "target": {"by": "${args.id}", "one_of": {"a": "api"}}}},
            {"id": "other"},
            "must be one of a",
        ),
    ],
)
def test_arguments_that_cannot_be_rendered_are_refused_before_admission(load, keys, args, said):
    plan = load.plan(**keys)

    with pytest.raises(InvalidArguments, match=said):
        plan.bind({"args": args, "operation": OPERATION})


def test_bad_arguments_are_named_and_not_quoted(load):
    schema = {
        "required": ["id"],
        "additionalProperties": False,
        "properties": {"id": {}, "amount": {"type": "integer"}, "note": {}},
    }
    tool = load(with_tool(input_schema=schema)).tools["t"]

    with pytest.raises(InvalidArguments) as refusal:
        tool.check_arguments({"amount": "private", "ntoe": "private"})

    assert set(str(refusal.value).split("; ")) == {
        "arguments.id: is required",
        'arguments.amount: the value is not of type "integer"',
        "arguments.ntoe: is not allowed (did you mean `note`?)",
    }
