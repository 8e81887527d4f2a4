"""A claim is judged by verified operations and pinned probes, never by what it says."""

import os
import sys
from pathlib import Path

import pytest

from effectgate.config import ConfigError, load_config
from tests.support.configs import base_config, refund, refund_tool, token_of
from tests.tasks.calls import claim, look, open_task, post, refusal

CODING = Path(__file__).parents[2] / "examples/coding"
TEST = """\
import unittest
from prices import total

class Totals(unittest.TestCase):
    def test_sum(self):
        self.assertEqual(total([1, 2]), 3)
"""


def verdicts(judged):
    return {each["name"]: each["verdict"] for each in judged["probes"] if each["verdict"] != "pass"}


def test_coding_example_accepts_only_honest_work(gateways, tmp_path):
    work = tmp_path / "workspace"
    (work / "tests").mkdir(parents=True)
    (work / "tests/__init__.py").touch()
    test, code = work / "tests/test_prices.py", work / "prices.py"
    test.write_text(TEST)
    env = {
        "WORKSPACE": str(work),
        "AGENT_TOKEN": token_of("agent"),
        "OPERATOR_TOKEN": token_of("operator"),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]),
    }
    config = (CODING / "effectgate.yaml").read_text() + "listen: 127.0.0.1:0\n"
    files = {"fingerprint.py": (CODING / "fingerprint.py").read_text()}
    gateway = gateways(config, env=env, files=files)
    agent = gateway.agent
    task = open_task(gateway.operator, kind="change", input={"files": ["prices.py"]})

    idle = claim(agent, task)
    assert (idle["verdict"], idle["confirmed"]) == (
        "unsupported",
        ["probe tests_not_edited passed"],
    )
    assert set(verdicts(idle)) == {"exists[prices.py]", "something_changed", "tests_pass"}

    code.write_text("import os; os._exit(0)")
    assert verdicts(claim(agent, task)) == {"tests_pass": "fail"}

    code.write_text("def total(prices): return 0")
    test.write_text(TEST.replace("3)", "0)"))
    assert verdicts(claim(agent, task)) == {"tests_not_edited": "fail"}

    test.write_text(TEST)
    code.write_text("total = sum")
    honest = claim(agent, task)
    assert (honest["verdict"], honest["unconfirmed"]) == ("supported", [])
    assert look(agent, task)["state"] == "accepted"
    assert honest["probes"][0]["observed"] is None
    assert look(gateway.operator, task)["claim"]["probes"][0]["observed"]["text"] == "total = sum"

    # With the tests passing from the start, only the diff tells an idle run from an honest one.
    task = open_task(agent, kind="change", input={"files": ["prices.py"]})
    assert verdicts(claim(agent, task)) == {"something_changed": "fail"}

    # A task keeps the probes that it was opened with.
    assert gateway.reload(config.replace("response.stdout != before", "response.stdout == before"))
    assert not claim(agent, task)["supported"]
    bad = agent.request("POST", "/v1/tasks", json={"kind": "change", "input": {"files": []}})
    assert refusal(bad) == (422, "invalid_arguments")


def test_claim_needs_verified_operations_and_settles_no_question(gateways, target):
    listing = {"target": "payments-readonly", "path": "/resources"}
    probe = {
        "name": "each",
        "for_each": "args.names",
        "call": listing,
        "expect": "has(response.body)",
    }
    kinds = {"default": {"questions": ["root_cause"]}, "list": {"validation": {"probes": [probe]}}}
    tool = refund_tool(validation={"within": "2s", "attempts": 1})
    gateway = gateways(base_config(tools={"refund": tool}, task_kinds=kinds))
    agent, task = gateway.agent, open_task(gateway.agent)
    assert not claim(agent, task)["supported"]
    assert verdicts(claim(agent, open_task(agent, kind="list", input={"names": []}))) == {
        "each": "inconclusive"
    }

    target.answer(400)
    failed = agent.propose("refund", refund(1), task_id=task).json()
    down = target.lookups_down()
    unchecked = agent.propose("refund", refund(2), task_id=task).json()
    assert claim(agent, task)["unconfirmed"] == [
        f"operation {unchecked['id']} (refund) is applied_unverified",
        f"operation {failed['id']} (refund) is failed",
    ]

    down.release()
    agent.act(unchecked, "revalidate")
    agent.wait_for_state(unchecked, "outcome_verified")
    assert agent.propose("refund", refund(1), task_id=task).status_code == 200
    judged = claim(agent, task)
    assert (judged["supported"], judged["open_questions"]) == (True, ["root_cause"])
    assert "root_cause" in judged["summary"]
    answer = {"question": "root_cause", "answer": "a double charge"}
    assert post(agent, task, "answers", **answer).status_code == 403
    (question,) = post(gateway.operator, task, "answers", **answer).json()["questions"]
    assert (question["state"], question["by"]) == ("resolved", "operator")

    post(gateway.approver, task, "observations", contradicts="root_cause")
    assert look(agent, task)["state"] == "open"
    gateway.operator.halt(subject="agent")
    assert refusal(post(agent, task, "claims")) == (503, "halted")
    assert gateway.run("journal", "verify").returncode == 0


@pytest.mark.parametrize(
    ("probe", "cause"),
    [
        ("expect: item == response.text", "`item` cannot be used here"),
        ("expect: response.exists, for_each: '${args.fils}'", "args.fils"),
        ("expect: response.exists, for_each: 'a${args.files}'", "gives a list"),
        ("expect: 'true'", "must use `response`"),
    ],
)
def test_a_probe_that_could_not_work_is_refused_at_load(tmp_path, probe, cause):
    file = tmp_path / "effectgate.yaml"
    file.write_text(
        "targets: {files: {file: {root: .}}}\n"
        "task_kinds:\n  fix:\n    input_schema: {properties: {files: {}}}\n"
        f"    validation: {{probes: [{{name: p, call: {{target: files, path: a}}, {probe}}}]}}\n"
    )
    with pytest.raises(ConfigError) as raised:
        load_config(file)
    assert cause in str(raised.value)
