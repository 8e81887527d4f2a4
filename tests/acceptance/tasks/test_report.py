"""The report counts everything that was registered, and invents no figure."""

import json

from tests.acceptance.tasks.calls import claim, open_task, post
from tests.support.configs import APPROVED_LIMIT, FREE_LIMIT, base_config, refund, refund_tool


def test_report_keeps_unfinished_work_in_its_denominators(gateways, target):
    tool = refund_tool(step={"reconcile": None})
    gateway = gateways(base_config(tools={"refund": tool}))
    agent, auditor = gateway.agent, gateway.auditor
    target.drop_reply()
    agent.wait_for_handoff(agent.propose("refund", refund(1, 100)))
    empty = auditor.read("/v1/report")
    assert (empty["operations"]["rate"], empty["tasks"]["rate"]) == (0, None)
    assert (empty["cost"]["total"], empty["cost"]["per_verified"]) == (100, None)

    task, spent = open_task(agent), open_task(agent, budget={"tokens": 10})
    approved = agent.propose("refund", refund(2, FREE_LIMIT + 100), task_id=task)
    target.answer(400)
    agent.propose("refund", refund(3))
    agent.propose("refund", refund(4, APPROVED_LIMIT + 1))
    agent.propose("refund", {})
    post(agent, spent, "usage", tokens=30)
    agent.propose("refund", refund(5), task_id=spent)
    gateway.approver.approve(approved)
    agent.wait_for_state(approved, "outcome_verified")
    assert claim(agent, task)["supported"]
    gateway.caller("globex-agent").propose("refund", refund(6))

    made = json.loads(gateway.run("report", "--json", subject="auditor").stdout)
    assert made["operations"] == {
        "registered": 3,
        "verified": 1,
        "rate": 1 / 3,
        "handed_off": 1,
        "by_state": {"outcome_verified": 1, "failed": 1, "outcome_unknown": 1},
    }
    assert made["tasks"]["by_state"] == {"accepted": 1, "exhausted": 1}
    failures = made["intake_failures"]["by_code"]
    assert failures == {"denied": 1, "invalid_arguments": 1, "budget_exhausted": 1}
    assert made["evidence"] == {"operations": 2, "complete": 1, "rate": 0.5}
    assert (made["unresolved_age"]["count"], made["time_to_verdict"]["count"]) == (1, 2)
    assert (
        made["time_to_verdict_without_approval_waits"]["max_s"] < made["time_to_verdict"]["max_s"]
    )
    assert made["cost"]["per_verified"] == FREE_LIMIT + 200
    assert made["cost"]["tokens_per_accepted_task"] == 30

    assert "1 of 3 (33.3%)" in gateway.run("report", subject="auditor").stdout
    assert gateway.fleet_operator.read("/v1/report")["operations"]["registered"] == 4
    earlier = auditor.read("/v1/report", until="1h")
    assert (earlier["operations"]["registered"], earlier["intake_failures"]["count"]) == (0, 0)
    assert agent.request("GET", "/v1/report").status_code == 403
    assert auditor.request("GET", "/v1/report?tenant=globex").status_code == 403
    assert auditor.request("GET", "/v1/report?since=yesterday").status_code == 400
