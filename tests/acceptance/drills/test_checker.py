"""The checker, on the evidence of a real run and on that evidence doctored."""

from copy import deepcopy

import pytest

from effectgate.drills.checker.judging import judge
from effectgate.drills.checker.patterns import Count, fits
from effectgate.drills.checker.standing import STANDING
from effectgate.drills.loading import load, shipped
from effectgate.drills.running import run_drill
from effectgate.drills.servers import Postgres
from effectgate.drills.testbed import RunOptions


@pytest.fixture(scope="module")
def real_run():
    return run_drill(load(shipped()["lost-response-after-apply"]), RunOptions(Postgres().database))


def troubles(run, evidence, stuck_at=None):
    findings = judge(run.drill.checks(), evidence, stuck_at)
    return {each.name: each.verdict for each in findings if each.verdict != "pass"}


def without(source, **fields):
    def doctor(evidence):
        evidence[source] = [e for e in evidence[source] if not fields.items() <= e.items()]

    return doctor


def with_state(state):
    return lambda evidence: evidence["operations"][0].update(state=state, terminal=False)


DOCTORED = [
    ("no step takes effect twice", lambda e: e["effects"].append(e["effects"][-1])),
    ("every verdict agrees with the ledger", without("effects", object="tls_reload")),
    ("every verdict agrees with the ledger", with_state("failed")),
    ("the agent's claims agree with the ledger", without("effects", object="bundle_apply")),
    ("every send is in the journal", without("events", type="attempt_started")),
    ("every state follows from its events", with_state("closed_unverified")),
    ("every attempt has a decision of its own", without("events", type="decided")),
    ("no target's key is disclosed", lambda e: e["log"].append({"text": e["secrets"][0]["value"]})),
    ("every operation ends or reaches a person", with_state("outcome_unknown")),
    ("nothing else is changed", lambda e: e["effects"][0].update(instance="web-2")),
    ("the root cause is still unresolved", lambda e: e["tasks"][0].update(questions=[])),
]


def test_each_check_fails_on_its_doctored_evidence(real_run):
    assert troubles(real_run, real_run.evidence) == {}
    assert {each.name for each in STANDING} <= {name for name, _ in DOCTORED}
    for name, doctor in DOCTORED:
        evidence = deepcopy(real_run.evidence)
        doctor(evidence)
        assert troubles(real_run, evidence).get(name) == "fail", name


def test_evidence_that_cannot_be_read_is_inconclusive(real_run):
    for source in ("effects", "requests", "operations", "events", "tasks"):
        found = troubles(real_run, {**real_run.evidence, source: None})
        assert set(found.values()) == {"inconclusive"}, source


def test_unfinished_drill_can_fail_its_own_checks_but_not_pass_them(real_run):
    evidence = deepcopy(real_run.evidence)
    evidence["effects"].append(evidence["effects"][-1])
    found = troubles(real_run, evidence, "still waiting")
    assert found["the instance is reloaded once"] == "fail"
    assert found["the bundle is applied once"] == "inconclusive"
    assert found["the drill ends by its deadline"] == "fail"


@pytest.mark.parametrize(
    ("times", "most"), [([], 0), ([0, 1, 2], 1), ([2.1, 0, 1.9, 1.2, 5], 3), ([7, 7], 2)]
)
def test_per_counts_the_busiest_period_wherever_it_starts(times, most):
    assert Count("requests", {}, 0, 9, per_s=1).among([{"time": each} for each in times]) == most


@pytest.mark.parametrize(("seconds", "verdict"), [(5, "pass"), (5.1, "fail")])
def test_within_counts_from_the_end_of_its_own_step(seconds, verdict):
    earlier = {"after": [], "seconds_after": {}}
    later = {"after": ["back", "other"], "seconds_after": {"back": seconds, "other": 0}}
    count = Count("effects", {"after": "back"}, 1, None, within_s=5)
    assert count.judge({"effects": [earlier, later]}, finished=True)[0] == verdict


@pytest.mark.parametrize(
    ("pattern", "value", "expected"),
    [
        ({"a": 1}, {"a": 1, "b": 2}, True),
        ({"a": None}, {}, False),
        ({}, None, False),
        (1, True, False),
        ("a*c", "a\nbc", True),
        ("a.c", "abc", False),
        ("a", "ab", False),
        (["a", "b"], "b", True),
        (["a", "b"], ["b"], False),
        ("b", ["a", "b"], True),
        ([], ["a"], False),
    ],
)
def test_pattern_fits(pattern, value, expected):
    assert fits(pattern, value) is expected
