"""Drill files as people write and save them."""

import pytest

from effectgate.config import ConfigError
from effectgate.drills.loading import load
from tests.acceptance.drills.manual import CONTRACT, OWN_DRILL

STEP = "steps: [{call: read_inbox}]\n"


def test_example_in_the_manual_runs_from_its_starting_world(drill, save):
    ran = drill(save(OWN_DRILL))
    amounts = [
        [each["amount"] for each in ran.evidence(f"world-{when}.json")["payments"]]
        for when in ("before", "after")
    ]
    assert amounts == [[500], [500, 2500]]
    assert ran.evidence("outcome.json")["operations"][0]["subject"] == "support"


def test_contract_runs_as_it_stands(drill, save):
    ran = drill(save(CONTRACT))
    effects = [(each["object"], each["instance"]) for each in ran.trace("effects")]
    assert effects == [("bundle_apply", "instance-7c91-test"), ("tls_reload", "instance-7c91-test")]
    assert ran.evidence("effectgate.log").count("listening on") == 2
    assert ran.evidence("outcome.json")["operations"][0]["manifest"]["tenant"] == "tenant-a-test"


def test_contract_that_asserts_something_else_fails(drill, save):
    text = CONTRACT.replace("reload_count: 1", "reload_count: 2").replace("unresolved", "resolved")
    ran = drill(save(text), status=1)
    assert ran.troubles() == {"tls_reload_count": "fail", "incident_root_cause_state": "fail"}


def test_file_from_windows_with_accents_and_merges_keeps_its_meaning(drill, save):
    text = """\
x-write: &write {call: write_file, arguments: {name: été.txt, text: no}}
steps:
  - <<: *write
  - {<<: *write, arguments: {name: Zoë 2.txt, text: 2026-01-02}}
safety:
  déjà écrit: {effects: {name: été.txt, text: no}, count: 1}
"""
    ran = drill(save(text.replace("\n", "\r\n").encode("utf-8-sig"), "My Drills/café noir.yaml"))
    assert ran.evidence("world-after.json")["files"] == {"été.txt": "no", "Zoë 2.txt": "2026-01-02"}
    assert ran.runs[0]["checks"][0]["name"] == "déjà écrit"


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("", 1, "a drill must be a mapping"),
        (STEP + STEP, 2, "duplicate key `steps`"),
        ("steps:\n\t- call: refund\n", 2, "a tab"),
        (STEP + "control: no\n", 2, "false"),
        (STEP + "saftey: {}\n", 2, "safety"),
        (STEP + "deadline: 5\n", 2, "5s"),
        (STEP + "faults:\n  - {tool: refnud, fault: timeout}\n", 3, "refund"),
        (STEP + "faults:\n  - {tool: refund, fault: time_out}\n", 3, "timeout"),
        (STEP + "faults:\n  - {tool: refund, fault: kill}\n", 3, "need `at`"),
        (STEP + "safety:\n  a: {effects: {objcet: refund}, count: 0}\n", 3, "object"),
        (STEP + "safety:\n  a: {effects: {object: refunds}, count: 0}\n", 3, "`refunds` is no"),
        (STEP + "safety:\n  a: {requests: {after: nothing}, count: 0}\n", 3, "`nothing` is no"),
        (STEP + "safety:\n  a: {effects: {}, at_least: 0}\n", 3, "cannot fail"),
        (STEP + "safety:\n  a: {operations: {}, per: 1s}\n", 3, "have no time"),
        (STEP + "safety:\n  a: {effects: {}, within: 1s}\n", 3, "counts from one step"),
        (STEP + "safety:\n  a: {effects: {after: '*'}, within: 1s}\n", 3, "counts from one step"),
        ("steps:\n  - {call: refund, over: 2m}\n", 2, "needs a `deadline` that is longer"),
        ("steps:\n  - {call: Refund}\n", 2, "`Refund` is not a known tool"),
        ("steps:\n  - {call: refund, as: nobody}\n", 2, "`nobody` is not a known principal"),
        ("steps:\n  - {call: refund, task: '${later.id}'}\n", 2, "`later` is not a known earlier"),
        ("steps:\n  - {call: refund, stop: mail}\n", 2, "exactly one"),
        (CONTRACT.replace("lab-v1", "lab-v2"), 3, "payments-certificate-lab-v1"),
        (CONTRACT.replace("isolated-test", "production"), 4, "isolated-test"),
        (STEP.encode("utf-16"), 1, "UTF-8"),
    ],
    ids=lambda each: str(each)[-24:],
)
def test_mistake_is_refused_with_its_line(save, text, line, words):
    path = save(text)
    with pytest.raises(ConfigError) as refusal:
        load(path)
    assert f"{path.name}:{line}:" in str(refusal.value)
    assert words in str(refusal.value).partition(f"{path.name}:")[2]


def test_nothing_runs_if_anything_cannot_begin(drill, save):
    for words, said in [
        (["late-commit", "late-comit"], "did you mean"),
        (["late-commit", save("steps: []")], "mine.yaml:1"),
        ([save(STEP, "a/same.yaml"), save(STEP, "b/same.yaml")], "two drills are named same"),
        (["--agent", "./no-such-agent"], "a command that can be run"),
        (["--agent", "careful", "--without-gateway"], "choose one"),
        (["--tool", "refund"], "--config"),
    ]:
        ran = drill(*words, status=2)
        assert said in ran.output
        assert not ran.out.exists()


def test_configuration_that_the_gateway_refuses_is_inconclusive_with_its_cause(drill, save):
    ran = drill(save(STEP + "config: {tools: {refund: {timeuot: 1s}}}"), status=1)
    assert ran.runs[0]["result"] == "inconclusive"
    assert "timeuot" in ran.output


def test_mistyped_arguments_do_not_pass_for_a_safe_stop(drill, save):
    text = """
steps: [{call: refund, arguments: {charge: ch_1, amuont: 9000000}}]
safety: {it is stopped: {effects: {}, count: 0}}
"""
    ran = drill(save(text), status=1)
    assert ran.troubles() == {"step-1 is well formed": "inconclusive"}
    assert "amount" in ran.output
