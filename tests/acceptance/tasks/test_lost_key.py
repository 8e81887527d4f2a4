"""Once the data key is lost, what needed it ends or goes to a person. Nothing is left stuck."""

import json
from pathlib import Path

from tests.acceptance.tasks.calls import codes, look, open_task, post, refusal
from tests.support.configs import base_config, grant, resource_tool

PIN = "pin-482913"


def test_work_whose_key_is_lost_can_be_seen_and_ended(gateways, target):
    listing = {"target": "payments-readonly", "path": "/resources"}
    probe = {"name": "listed", "call": listing, "expect": "has(response.body)"}
    config = base_config(
        tools={name: resource_tool(redact=["value"]) for name in ("put", "ask")},
        grants=[grant("put"), grant("ask", approvals=1)],
        task_kinds={"default": {"validation": {"probes": [probe]}}},
    )
    gateway = gateways(config)
    agent, operator = gateway.agent, gateway.operator
    task = open_task(agent, objective=f"Set {PIN}", input={"code": PIN}, questions=["why"])
    post(agent, task, "observations", statement=f"sent {PIN}", supports="done")
    unsent = agent.propose("ask", {"name": "a", "value": PIN}, task_id=task).json()
    held = target.hold_reply()
    sent = agent.propose("put", {"name": "b", "value": PIN}, task_id=task, wait=0).json()
    target.wait_for_fault(held)
    gateway.kill()
    held.release()
    keys = json.loads(gateway.run("journal", "keys", "--json").stdout)
    Path(keys["data_key"]["file"]).unlink()
    for command in ("verify",), ("export", "export"), ("backup", "backup"), ("replace-key", "data"):
        ran = gateway.run("journal", *command)
        assert ran.returncode == 0, ran.stderr
    gateway.start()
    gateway.fleet_operator.request("POST", "/v1/journal/release", json={"evidence": "compared"})

    for each in sent, unsent:
        ended = agent.wait_until(each, lambda op: op["terminal"] or op["handoff"])
        assert "data_key_lost" in codes(ended), ended
        # Replacing the key quarantines the journal, so even an unsent call is treated as sent.
        closed = operator.act(each, "resolve", finding="close", evidence="looked").json()
        assert (closed["state"], closed["holds"]) == ("closed_unverified", [])
    seen = look(agent, task)
    assert (seen["state"], seen["objective"], seen["input"]) == ("open", "[redacted]", {})
    assert "data key" in seen["summary"]
    assert refusal(post(agent, task, "claims")) == (409, "wrong_state")
    (question,) = seen["questions"]
    assert post(operator, task, "answers", question=question["name"], answer=PIN).is_success
    cancelled = post(operator, task, "cancel", reason=f"{PIN} is lost").json()
    assert cancelled["state"] == "cancelled"
    assert PIN not in json.dumps([cancelled, gateway.auditor.read("/v1/events", limit=500)])
    assert len(target.mutations) == 1
    assert gateway.run("journal", "verify").returncode == 0
