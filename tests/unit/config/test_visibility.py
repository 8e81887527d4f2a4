"""What an expression may read where: above all, no target's own answer can verify itself."""

import pytest

from tests.unit.config.conftest import CALL, LOOK, PROBE, with_tool


def probing(**keys):
    return {"validation": {"probes": [{**PROBE, **keys}]}}


def steps(*paths):
    named = zip("ab", paths, strict=True)
    return {"call": None, "steps": [{"name": n, "call": {**CALL, "path": p}} for n, p in named]}


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        (probing(expect="response.body == steps.main.result"), "`steps` cannot be used here"),
        (probing(expect="response.body == [steps][0]"), "`steps` cannot be used here"),
        (probing(expect="response.body == .steps.main"), "`steps` cannot be used here"),
        (probing(expect="response.body.all(x, x in steps)"), "`steps` cannot be used here"),
        (probing(fail_when="response.body != steps.main.result"), "`steps` cannot be used here"),
        (probing(expect="true"), "must use `response`"),
        (probing(expect="args.id == 'response'"), "must use `response`"),
        (probing(expect="[1].all(response, response == 1)"), "must use `response`"),
        (probing(expect="size(response.text)"), "must give true or false"),
        (probing(expect="response.headers.ETag == ''"), "write `etag`"),
        (probing(expect="response.exit_code == 0"), "not known here"),
        ({"rejected_when": "args.id == 1"}, "must use `response`"),
        ({"reconcile": {"call": LOOK, "applied_when": "true"}}, "must use `response`"),
        ({"call": {**CALL, "json": "${env.KEY}"}}, "`env` cannot be used here"),
        ({"call": {**CALL, "json": "${response.body}"}}, "there is no reply yet"),
        ({"call": {**CALL, "json": "${before.x.body}"}}, "no pre-read comes before it"),
        ({"effect_key": "${operation.id}"}, "`operation.id` is not known here"),
        ({"resource": "${step.key}"}, "`step` cannot be used here"),
        (steps("/${steps.b.result}", "/"), "`steps` cannot be used here"),
        (steps("/", "/${steps.b.result}"), "`steps.b` is not known here"),
    ],
)
def test_what_a_place_must_not_see_is_refused_at_load(load, keys, said):
    assert said in load.problem(with_tool(**keys)).cause


def test_a_probe_finds_its_object_by_a_result_and_compares_it_with_a_pre_read(load):
    plan = load.plan(
        before=[{"name": "old", "call": LOOK}],
        **probing(
            call={**LOOK, "path": "/${steps.main.result.id}"},
            expect="response.body.version > before.old.body.version",
        ),
    )
    (probe,) = plan.validation.probes
    scope = {"steps": {"main": {"result": {"id": 7}}}, "before": {"old": {"body": {"version": 1}}}}

    assert probe.call.prepare(scope).request.path == "/7"
    assert probe.expect.holds({**scope, "response": {"body": {"version": 2}}})


def test_a_target_cannot_be_steered_by_an_argument(load):
    problem = load.problem({"targets": {"a": {"http": {"url": "http://${args.host}"}}}})

    assert "expected ${env.NAME} here" in problem.cause
