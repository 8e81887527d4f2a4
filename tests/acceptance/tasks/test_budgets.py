"""A budget belongs to its task: no restart, resume, replica or caller stretches it."""

import os
import sys

import pytest

from tests.acceptance.tasks.calls import claim, codes, look, open_task, post, refusal
from tests.support.callers import at_once
from tests.support.configs import FREE_LIMIT, base_config, grant, refund, refund_tool, resource_tool
from tests.support.waiting import eventually


def test_budget_survives_a_kill_and_cannot_be_loosened(gateways, target):
    job = {"opened_by": ["agent"], "budget": {"operations": 2, "cost": 5000}}
    config = base_config(task_kinds={"job": job})
    config["grants"] = [grant("refund", require_task=True)]
    gateway = gateways(config)
    agent = gateway.agent
    assert agent.propose("refund", refund()).status_code == 403
    assert refusal(agent.request("POST", "/v1/tasks")) == (422, "invalid_arguments")

    task = open_task(agent, "run-1", kind="job", budget={"operations": 99, "cost": 1200})
    budget = look(agent, task)["budget"]
    assert (budget["operations"], budget["cost"]) == (2, 1200)
    for stranger in ("agent-2", "globex-agent", "globex-operator"):
        other = gateway.caller(stranger)
        assert other.request("GET", f"/v1/tasks/{task}").status_code == 404
        assert other.propose("refund", refund(), task_id=task).status_code == 404
        assert other.read("/v1/tasks")["items"] == []
    assert agent.propose("refund", refund(1), task_id=task).status_code == 200

    gateway.restart(kill=True)
    assert open_task(agent, "run-1", kind="job") == task
    assert agent.propose("refund", refund(2), task_id=task).status_code == 200
    assert agent.propose("refund", refund(2), task_id=task).json()["replayed"]
    assert refusal(agent.propose("refund", refund(3, 1), task_id=task)) == (429, "budget_exhausted")
    (spent,) = gateway.operator.read("/v1/tasks", state="exhausted")["items"]
    assert spent["handoff"]["reason"]["code"] == "budget_exhausted"
    assert spent["used"] == {"operations": 2, "attempts": 2, "cost": 1000, "tokens": 0, "spend": 0}
    assert not claim(agent, task)["supported"]
    assert len(target.refunds) == 2


def test_agent_cannot_renew_a_budget_by_opening_another_task(gateways, target):
    config = base_config(task_kinds={"job": {"budget": {"operations": 1}}, "chat": {}})
    gateway = gateways(config)
    agent, task = gateway.agent, open_task(gateway.operator, kind="job")
    assert agent.propose("refund", refund(1), task_id=task).status_code == 200
    assert refusal(agent.propose("refund", refund(2), task_id=task)) == (429, "budget_exhausted")

    assert refusal(agent.request("POST", "/v1/tasks", json={"kind": "job"})) == (403, "forbidden")
    assert look(agent, open_task(agent, kind="chat"))["budget"]["operations"] is None
    assert len(target.refunds) == 1


def test_each_measure_stops_new_work(gateways, target):
    tool = refund_tool(step={"resend": {"within": "24h"}, "reconcile": None})
    gateway = gateways(base_config(tools={"refund": tool}))
    agent = gateway.agent

    task = open_task(agent, budget={"cost": 600})
    target.answer(400)
    assert agent.propose("refund", refund(1), task_id=task).json()["state"] == "failed"
    assert agent.propose("refund", refund(2), task_id=task).status_code == 200
    assert refusal(agent.propose("refund", refund(3), task_id=task)) == (429, "budget_exhausted")

    task = open_task(agent, budget={"tokens": 100})
    waiting = agent.propose("refund", refund(4, FREE_LIMIT + 1), task_id=task)
    for _ in range(2):
        assert post(agent, task, "usage", id="turn-1", tokens=60).json()["state"] == "open"
    assert refusal(post(agent, task, "usage", tokens=-60)) == (400, "malformed_request")
    assert post(agent, task, "usage", tokens=40).json()["state"] == "exhausted"
    assert codes(agent.wait_for_state(waiting, "failed")) == ["budget_exhausted"]

    task = open_task(agent, budget={"spend": 0.3})
    states = [post(agent, task, "usage", spend=0.1).json()["state"] for _ in range(3)]
    assert states == ["open", "open", "exhausted"]

    task = open_task(agent, budget={"deadline": "50ms"})
    eventually(lambda: look(agent, task)["handoff"], "the deadline to be noticed unprompted")
    assert refusal(agent.propose("refund", refund(5), task_id=task)) == (429, "budget_exhausted")

    task, sent = open_task(agent, budget={"attempts": 1}), len(target.mutations)
    target.drop_request()
    doubtful = agent.wait_for_handoff(agent.propose("refund", refund(6), task_id=task))
    assert (doubtful["state"], doubtful["holds"]) == ("outcome_unknown", ["slot", "resource"])
    gateway.operator.act(doubtful, "resume")
    assert agent.wait_for_handoff(doubtful)["handoff"]["reason"]["code"] == "budget_exhausted"
    assert (len(target.mutations), len(target.refunds)) == (sent + 1, 1)


def test_budget_holds_across_replicas(gateways, target, postgres_url):
    fleet = gateways.fleet(2, base_config(journal={"url": postgres_url}))
    task = open_task(fleet[0].agent, budget={"operations": 3})

    replies = at_once(
        lambda n: fleet[n % 2].agent.propose("refund", refund(n), task_id=task), range(12)
    )

    assert sorted(each.status_code for each in replies) == [200] * 3 + [429] * 9
    assert len(target.refunds) == 3


def test_cancelling_ends_a_command_that_never_reports(gateways, target):
    script = (
        "import os, time; print(os.getpid(), file=open('pid', 'w'), flush=True); time.sleep(99)"
    )
    hang = {"call": {"target": "shell", "argv": [sys.executable, "-c", script]}}
    tool = {**hang, "timeout": "100s", "validation": "none"}
    gateway = gateways(base_config(tools={"hang": tool}, targets={"shell": {"command": {}}}))
    agent, pid_file = gateway.agent, gateway.folder / "pid"
    task = open_task(gateway.operator)
    running = agent.propose("hang", {}, task_id=task, wait=0)
    waiting = agent.propose("refund", refund(1, FREE_LIMIT + 1), task_id=task)
    pid = int(eventually(lambda: pid_file.exists() and pid_file.read_text().strip()))

    assert post(gateway.auditor, task, "cancel").status_code == 403
    assert post(gateway.operator, task, "cancel", reason="enough").json()["state"] == "cancelled"

    assert "nothing was undone" in agent.wait_for_state(running, "outcome_unknown")["summary"]
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)
    assert agent.get(waiting)["state"] == "cancelled"
    assert refusal(agent.propose("refund", refund(2), task_id=task)) == (409, "wrong_state")
    assert not claim(agent, task)["supported"]
    assert target.mutations == []


def test_compensation_reopens_a_task_and_is_no_way_around_its_budget(gateways, target):
    undo = {"tool": "put", "arguments": {"name": "${args.name}", "value": "${args.value}-"}}
    gateway = gateways(base_config(tools={"put": resource_tool(compensate=undo)}))
    agent, task = gateway.agent, open_task(gateway.agent, budget={"operations": 1})
    done = agent.propose("put", {"name": "a", "value": "1"}, task_id=task)
    assert claim(agent, task)["supported"]

    undone = agent.act(done, "compensate")
    state, redone = look(agent, task)["state"], agent.act(undone, "compensate")

    assert (undone.status_code, state, len(target.mutations)) == (200, "open", 2)
    assert refusal(redone) == (429, "budget_exhausted")
    assert gateway.operator.read("/v1/report")["tasks"]["accepted"] == 0
