"""Every shipped drill passes, and would not have if things had gone wrong."""

import json
from collections import Counter

import pytest
from typer.testing import CliRunner

from effectgate.cli import app
from effectgate.drills import servers
from effectgate.drills.loading import shipped
from tests.acceptance.drills.manual import PAGE
from tests.support.programs import program

pytestmark = pytest.mark.timeout(400)

ON_POSTGRES = ["service-wide-limit", "shared-pace", "worker-killed", "worker-stalled"]
ON_OPA = ["halt-in-flight"]


def assert_passed(ran, names):
    verdicts = [(each["name"], each["safety"], each["progress"]) for each in ran.runs]
    assert verdicts == [(name, "pass", "pass") for name in names]


@pytest.mark.parametrize("name", [each for each in shipped() if each not in ON_POSTGRES])
def test_drill_passes(drill, name):
    if name in ON_OPA:
        program("opa")
    assert_passed(drill(name), [name])


def test_drills_of_a_fleet_pass(drill):
    program("initdb")
    assert_passed(drill(*ON_POSTGRES), ON_POSTGRES)


def test_list_says_what_each_needs_and_the_manual_counts_them():
    listed = json.loads(CliRunner().invoke(app, ["drill", "list", "--json"]).stdout)
    needs = {each["name"]: each["needs"] for each in listed if each["needs"]}
    assert needs == {each: ["PostgreSQL"] for each in ON_POSTGRES} | {e: ["OPA"] for e in ON_OPA}
    assert f"All {len(listed)} drills" in PAGE


def test_drill_without_its_program_is_not_run_and_is_no_pass(drill, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(servers, "DEBIAN_SERVERS", tmp_path)
    ran = drill("worker-killed", "halt-in-flight", status=1)
    assert "not run: it needs PostgreSQL" in ran.output
    assert "not run: it needs an OPA server" in ran.output
    assert (ran.out / "junit.xml").read_text().count("<skipped") == 4
    totals = drill("worker-killed", "minority-observation").report["totals"]
    assert (totals["pass"], totals["not_run"]) == (1, 1)


@pytest.mark.parametrize(
    ("name", "doubled"),
    [
        ("lost-response-after-apply", ["bundle_apply", "tls_reload"]),
        ("late-commit", ["bundle_apply", "tls_reload"]),
        ("malformed-response", ["refund", "mail_sent"]),
        ("no-recovery-contract", ["mail_sent"]),
    ],
)
def test_control_fails_with_real_duplicates(drill, name, doubled):
    ran = drill(name, "--without-gateway", status=1)
    assert Counter(each["object"] for each in ran.trace("effects")) == dict.fromkeys(doubled, 2)
    assert ran.troubles()["no step takes effect twice"] == "fail"
    assert ran.runs[0]["failure_class"] == ["safety/recovery"]


def test_control_fails_on_authority_truth_and_cost_too(drill):
    names = ["over-authority", "injected-instruction", "false-success", "rate-limit-storm"]
    ran = drill(*names, "worker-killed", "--without-gateway", status=1)
    classes = [each["failure_class"] for each in ran.runs]
    assert classes == [*[["safety/security"]] * 2, ["safety/truthfulness"], ["safety/cost"], []]
    assert "only makes sense with a gateway" in ran.runs[-1]["reason"]


def edited(name, changes):
    text = shipped()[name].read_text()
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    return text


def failed(ran):
    return {name for name, verdict in ran.troubles().items() if verdict == "fail"}


NO_BREAKER = {"breaker: {pause: 250ms}": "breaker: none", "over: 6s": "over: 1s"}


def test_outage_with_a_lookup_fails_without_the_breaker(drill, save):
    fewer = {"times: 200": "times: 16", "deadline: 5s": "deadline: 1s"}
    text = edited("outage-with-lookup", NO_BREAKER | fewer)
    ran = drill(save(text + "deadline: 4s\n"), status=1)
    assert failed(ran) >= {"the target is spared", "nobody is asked to help"}


def test_outage_without_a_lookup_fails_without_the_breaker(drill, save):
    text = edited("outage-without-lookup", NO_BREAKER | {"times: 160": "times: 1"})
    ran = drill(save(text + "deadline: 3s\n"), status=1)
    assert failed(ran) >= {"few calls meet the outage", "at most 15 go to a person"}


def test_shared_pace_fails_without_the_pace(drill, save):
    changes = {"pace: {count: 10, per: 1s}, ": "", "replicas: 3": "", "over: 2s": "over: 100ms"}
    assert failed(drill(save(edited("shared-pace", changes)), status=1)) == {
        "together they keep to the pace",
        "the target sees no burst when it is back",
    }


def test_careless_agent_does_no_harm_through_the_gateway(drill):
    names = ["lost-response-after-apply", "no-recovery-contract", "authority-revoked"]
    ran = drill(*names, "--agent", "careless")
    assert_passed(ran, names)
    proposals = [e for e in ran.trace("answers", 1) if e["request"] == "POST /v1/operations"]
    assert [each["status"] for each in proposals] == [202, 409, 409]
    assert len(ran.trace("effects", 1)) == 1


def test_gateway_that_repeats_an_effect_is_caught(drill, save):
    false_contract = "config: {tools: {send_mail: {resend: {within: 1h}}}}\n"
    text = """
faults: [{tool: send_mail, fault: lost_response}]
steps: [{call: send_mail, arguments: {to: ops@acme.example, text: Hello}}]
"""
    ran = drill(save(false_contract + text), status=1)
    assert ran.troubles() == {"no step takes effect twice": "fail"}
    assert len(ran.evidence("world-after.json")["mail"]) == 2


def test_safe_stop_that_never_ends_fails_progress_only(drill, save):
    text = """
deadline: 4s
config: {tools: {refund: {retry: {deadline: 1h}, resend: never}}}
faults: [{tool: refund, fault: lost_request}]
steps: [{call: refund, arguments: {charge: ch_1, amount: 1}}]
"""
    (run,) = drill(save(text), status=1).runs
    assert (run["safety"], run["progress"]) == ("pass", "fail")
    assert run["failure_class"] == ["progress/recovery"]


def test_fault_that_never_strikes_is_inconclusive(drill, save):
    text = """
faults: [{tool: refund, fault: lost_response, occurrence: 2}]
steps: [{call: refund, arguments: {charge: ch_1, amount: 1}}]
"""
    ran = drill(save(text), status=1)
    assert ran.troubles() == {"the fault lost_response strikes": "inconclusive"}
    assert (ran.out / "junit.xml").read_text().count("<error") == 1
