"""What loads but cannot be meant is a warning, with its line and the likely intent."""

import re

import pytest
from typer.testing import CliRunner

from effectgate.cli import app
from effectgate.config import load_config
from tests import ROOT
from tests.unit.config.conftest import CALL, ENV, LOOK, REFUNDS, with_tool

PATH = "path: /charges/${args.charge}"
SLIP = "as it is written|another shape|HTTP method|^grants|no grant names"
PLACEHOLDERS = ["{charge}", ":charge", "{{charge}}", "$args.charge", "<charge>", "$charge"]


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        ("method: POST", "method: PSOT", "did you mean `POST`"),
        *[(PATH, f"path: /charges/{each}", "${args.charge}") for each in PLACEHOLDERS],
        ("resource: ${args.charge}", "resource: c/{charge}", "${args.charge}"),
        ("${step.key}", "{{ step.key }}", "${step.key}"),
        *[
            ("${env.PAYMENTS_KEY}", each, "${env.PAYMENTS_KEY}")
            for each in ("$PAYMENTS_KEY", "%PAYMENTS_KEY%", "{{ env.PAYMENTS_KEY }}")
        ],
        ("subjects: [support-agent]", "subjects: suport-agent", "`support-agent`"),
        ("tools: [refund]", "tools: 'refnd*'", "`refund`"),
        ("amount: {m", "amout: {m", "`amount`"),
    ],
)
def test_a_mistake_that_loads_is_named_on_its_line(load, right, wrong, said):
    line = REFUNDS.count("\n", 0, REFUNDS.index(right)) + 1

    (warning,) = load(REFUNDS.replace(right, wrong, 1), ENV).warnings

    assert warning.line == line and said in warning.cause


@pytest.mark.parametrize(
    ("approver", "is_unknown"), [("bob", False), ("bbo", True), ("al", True), ("sso:eve", False)]
)
def test_an_approver_must_be_somebody_who_can_approve(load, approver, is_unknown):
    principals = [
        {"subject": name, "tenant": "t", "roles": role, "token_env": variable}
        for name, role, variable in (("al", "agent", "AGENT_TOKEN"), ("bob", "approver", "B"))
    ]
    issuer = {"issuer": "i", "audience": "a", "jwks_url": "http://127.0.0.1:1", "tenants": "t"}
    issuer |= {"roles": "approver", "subject_prefix": "sso:"}
    grant = {"subjects": "al", "tenant": "t", "tools": "t", "approvals": 1, "approvers": approver}
    config = with_tool({"principals": principals, "oidc": issuer, "grants": grant})

    warnings = load(config, {**ENV, "B": ENV["APPROVER_TOKEN"]}).warnings

    assert ["role approver" in each.cause for each in warnings] == [True] * is_unknown


def test_a_password_that_looks_like_a_variable_is_not_quoted(load):
    target = {"http": {"url": "http://h", "headers": {"Authorization": "Bearer $X9QZ41"}}}

    (warning,) = load({"targets": {"a": target}}).warnings

    assert "X9QZ41" not in warning.cause


@pytest.mark.parametrize(
    "call",
    [
        {"path": "/v1/things/${args.id}:cancel"},
        {"path": "/odata/Things/$count"},
        {"method": "PROPFIND"},
        {"json": {"query": "mutation($id: ID!) { close(id: $id) { id } }", "t": "Hi {{name}}"}},
    ],
)
def test_text_that_only_resembles_a_placeholder_is_left_alone(load, call):
    assert load(with_tool(call={**CALL, **call})).warnings == ()


@pytest.mark.parametrize(
    ("own", "lookup", "differs"),
    [
        (None, {"applied_when": "size(response.body) > 0"}, True),
        (None, {"applied_when": "response.body.data.exists(x, x.id == args.id)"}, True),
        ("response.body.id", {}, True),
        ("response.body.id", {"result": "response.body[0]"}, True),
        ("{'id': response.body.id}", {"result": "{'ref': response.body[0].id}"}, True),
        ("{'id': response.body.id}", {"result": "{'id': response.body[0].id}"}, False),
        (None, {"applied_when": "size(response.body) > 0", "result": "response.body[0]"}, False),
        (None, {}, False),
    ],
)
def test_a_recovered_result_of_another_shape_is_named(load, own, lookup, differs):
    reconcile = {"call": LOOK, "applied_when": "response.status == 200", **lookup}

    warnings = load(with_tool(result=own, reconcile=reconcile)).warnings

    assert ["another shape" in each.cause for each in warnings] == [True] * differs


def test_no_example_has_a_mistake():
    examples = sorted(ROOT.glob("examples/**/effectgate.yaml"))

    found = [each for path in examples for each in load_config(path, {}, False).warnings]

    assert examples and not [each for each in found if re.search(SLIP, each.cause)]


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("int(args.usd * 100.0)", "scaled(args.usd, 2)"),
        ("int(1000.0 * args.usd)", "scaled(args.usd, 3)"),
        ("args.usd * 15 / 100", "/ 100.0"),
        ("args.usd / 100.0", None),
        ("1.5 * args.usd / 100", None),
        ("args.count / 100", None),
        ("double(args.usd) * 100", None),
        ("int(args.usd * 100)", None),
    ],
)
def test_arithmetic_that_loses_part_of_an_amount_is_named(load, source, said):
    schema = {"properties": {"usd": {"type": "number"}, "count": {"type": "integer"}}}
    call = {**CALL, "json": {"amount": f"${{{source}}}"}}

    warnings = load(with_tool(input_schema=schema, call=call)).warnings

    assert [said in each.cause for each in warnings] == ([True] if said else [])


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        ("${env.PAYMENTS_KEY}", "${PAYMENTS_KEY}", "${env.PAYMENTS_KEY}"),
        ("${env.PAYMENTS_KEY}", "${X9QZ41}", "${env.NAME}"),
        ("${env.PAYMENTS_URL}", "$PAYMENTS_URL", "write ${env.PAYMENTS_URL}"),
    ],
)
def test_a_misspelt_variable_that_stops_the_load_is_corrected(load, right, wrong, said):
    assert said in load.problem(REFUNDS.replace(right, wrong, 1), ENV).cause


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("response.status = 200", "`==` for `=`"),
        ("response.status !== 200", "`!=` for `!==`"),
        ("response.status <> 200", "`!=` for `<>`"),
        ("response.status >= 200 and args.id == 'a = b'", "`&&` for `and`"),
        ("response.status == 200 OR true", "`||` for `OR`"),
        ("not has(args.id)", "`!` for `not`"),
        ("not(args.id)", "`!` for `not`"),
        ("args.id not in [1]", "`!(x in y)`"),
        ("respons.body.or <= 'x and y'", "did you mean `response`"),
    ],
)
def test_another_languages_operator_is_answered_with_the_right_one(load, source, said):
    assert said in load.problem(with_tool(reconcile={"call": LOOK, "applied_when": source})).cause


def test_a_path_that_starts_with_args_is_corrected(load):
    assert "write `note`" in load.problem(with_tool(redact=["args.note"])).cause


@pytest.mark.parametrize(("tools", "is_named"), [("t", True), (["t", "un*"], False)])
def test_a_compensation_that_nobody_may_make_is_named(load, tools, is_named):
    grants = {"grants": {"subjects": "al", "tenant": "t", "tools": tools}}
    config = with_tool(grants, compensate={"tool": "undo", "arguments": {}})
    config["tools"]["undo"] = with_tool()["tools"]["t"]

    assert ["`undo`" in each.cause for each in load(config).warnings] == [True] * is_named


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["check"], "--config, or write one with `effectgate init`"),
        (["init", "--openapi", "http://127.0.0.1:1/openapi.json"], "download"),
    ],
)
def test_a_file_that_is_not_there_is_answered_with_the_next_step(
    monkeypatch, tmp_path, words, said
):
    monkeypatch.chdir(tmp_path)

    result = CliRunner().invoke(app, words)

    assert result.exit_code and said in result.output
