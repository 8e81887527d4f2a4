"""A task's whole life through the typed client, ending with what an auditor takes away."""

import pytest

from effectgate.client import Client, Unsettled
from tests.support.configs import FREE_LIMIT


def test_task_is_opened_reviewed_claimed_and_reported(world):
    with Client(*world.settings()) as agent, Client(*world.settings("operator")) as operator:
        opening = {"budget": {"tokens": 100}, "questions": ["cause"], "key": "run-7"}
        task = agent.open_task(**opening)["id"]
        assert agent.open_task(**opening)["id"] == task
        assert not agent.claim(task)["supported"]
        for _ in range(2):
            assert agent.report_usage(task, tokens=60, id="turn-1")["used"]["tokens"] == 60

        arguments = world.refund(FREE_LIMIT + 1)
        with pytest.raises(Unsettled) as waiting:
            agent.call("refund", arguments, task_id=task)
        held = waiting.value.operation
        assert agent.observe(task, "disputed", contradicts=["owed"])["evidence_revision"] == 1
        world.gateway.approver.approve(held)
        assert "disputed" in world.gateway.run("review", held["id"], subject="operator").stdout
        assert world.effects(arguments) == []
        operator.review(held["id"], 1)
        assert agent.wait(held["id"], wait_s=60)["verified"]

        assert agent.claim(task)["open_questions"] == ["cause"]
        assert operator.answer(task, "cause", "billed twice")["accepted"]
        assert [each["id"] for each in operator.tasks(state="accepted")["items"]] == [task]
        assert agent.cancel_task(agent.open_task()["id"])["state"] == "cancelled"
        assert operator.report(since="1h")["tasks"]["by_state"] == {"accepted": 1, "cancelled": 1}
        assert agent.receipt(held["id"])["receipt"]["task_id"] == task
