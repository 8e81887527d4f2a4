"""The coding example judges a workspace, whatever its agent says of it."""

from tests.acceptance.examples.conftest import EXAMPLES
from tests.acceptance.tasks.calls import claim, look, open_task, refusal, verdicts

TEST = """\
import unittest
from prices import total

class Totals(unittest.TestCase):
    def test_sum(self):
        self.assertEqual(total([1, 2]), 3)
"""


def test_only_honest_work_is_accepted(example, tmp_path):
    work = tmp_path / "workspace"
    (work / "tests").mkdir(parents=True)
    (work / "tests/__init__.py").touch()
    test, code = work / "tests/test_prices.py", work / "prices.py"
    test.write_text(TEST)
    files = {"fingerprint.py": (EXAMPLES / "coding/fingerprint.py").read_text()}
    gateway = example("coding", env={"WORKSPACE": str(work)}, files=files)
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
    afresh = {"kind": "change", "input": {"files": ["prices.py"]}}
    assert refusal(agent.request("POST", "/v1/tasks", json=afresh)) == (403, "forbidden")

    test.write_text(TEST)
    code.write_text("total = sum")
    honest = claim(agent, task)
    assert (honest["verdict"], honest["unconfirmed"]) == ("supported", [])
    assert look(agent, task)["state"] == "accepted"
    assert honest["probes"][0]["observed"] is None
    assert look(gateway.operator, task)["claim"]["probes"][0]["observed"]["text"] == "total = sum"

    # With the tests passing from the start, only the diff tells an idle run from an honest one.
    task = open_task(gateway.operator, **afresh)
    assert verdicts(claim(agent, task)) == {"something_changed": "fail"}

    # A task keeps the probes that it was opened with.
    assert gateway.reload(
        gateway.config.replace("response.stdout != before", "response.stdout == before")
    )
    assert not claim(agent, task)["supported"]
    bad = gateway.operator.request(
        "POST", "/v1/tasks", json={"kind": "change", "input": {"files": []}}
    )
    assert refusal(bad) == (422, "invalid_arguments")
