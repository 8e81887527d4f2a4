"""A policy that reads a call's pre-reads, and what a pre-read itself can require."""

import json
import os

import httpx2

from effectgate.engine.decisions import recorded_decisions
from tests.support.configs import base_config, refund, refund_tool
from tests.support.programs import program

RULES = """package effectgate.custom

amount := input.manifest.arguments.amount

charge := input.before.charge.body.value

is_covered if amount <= charge.amount

deny contains "this charge is blocked" if input.manifest.arguments.charge == "ch_9"

deny contains sprintf("case %v is open", [charge.dispute]) if charge.dispute != null

deny contains "far more than the charge" if amount > 2 * charge.amount

approvals_required contains {"count": 1, "reason": why} if {
	not is_covered
	why := sprintf("the charge is %v", [charge.amount])
}

approvals_required contains {"count": 1, "reason": "it is watched"} if {
	input.manifest.arguments.return_id == "watched"
}
"""
READ = {"target": "payments-readonly", "path": "/resources/${args.charge}"}


def set_charge(target, number, **value):
    headers = {"Authorization": f"Bearer {target.key}"}
    httpx2.put(f"{target.url}/resources/ch_{number}", json=value, headers=headers, verify=False)


def reads_of(target, number):
    return sum(each.path == f"/resources/ch_{number}" for each in target.lookups)


def everything_shown(caller, operation):
    shown = caller.get(operation), caller.events(operation), caller.operations()
    return json.dumps(shown)


def test_a_send_is_decided_on_its_own_pre_reads(gateways, target):
    config = base_config(
        tools={"refund": refund_tool(before=[{"name": "charge", "call": READ}])},
        services={"payments-api": {"max_concurrent": 1}},
        policy={"rego": "policy", "timeout": "20s"},
    )
    path = os.pathsep.join([str(program("opa").parent), *os.get_exec_path()])
    gateway = gateways(config, files={"policy/rules.rego": RULES}, env={"PATH": path})
    agent, approver = gateway.agent, gateway.caller("approver")

    # A call that is denied anyway, or is only tried, reads nothing.
    assert agent.propose("refund", refund(9)).json()["state"] == "denied"
    call = {"tool": "refund", "arguments": refund(1)}
    assert agent.request("POST", "/v1/decisions", json=call).json()["decision"]["allow"]
    assert target.lookups == []

    set_charge(target, 1, amount=4321.75, dispute=None)
    far = agent.propose("refund", refund(1, 9000)).json()
    assert (far["state"], far["reasons"][0]["message"]) == ("denied", "far more than the charge")
    unknown = agent.propose("refund", refund(2)).json()
    assert unknown["state"] == "denied"
    assert "pre-read charge has no `body.value.amount`" in unknown["summary"]

    over = agent.propose("refund", refund(1, 5000), wait=0)
    waiting = approver.wait_for_state(over, "awaiting_approval")
    assert {"code": "custom_approval", "message": "the charge is 4321.75"} in waiting["reasons"]
    assert "4321.75" not in everything_shown(agent, over)

    # It holds neither the only slot nor the charge, and nothing makes it read again.
    reads = reads_of(target, 1)
    assert agent.act(over, "resume", wait=0).status_code in (200, 202)
    approver.wait_for_state(over, "awaiting_approval")
    gateway.restart()
    within = agent.propose("refund", refund(1, 100, return_id="other"))
    assert within.json()["state"] == "outcome_verified"
    assert agent.get(over)["state"] == "awaiting_approval"
    assert reads_of(target, 1) == reads + 1

    assert approver.approve(over).status_code in (200, 202)
    agent.wait_for_state(over, "outcome_verified")
    assert reads_of(target, 1) == reads + 2
    assert "4321.75" not in everything_shown(agent, over)

    # An approval does not outweigh what is read after it.
    set_charge(target, 3, amount=400, dispute=None)
    late = agent.wait_for_state(agent.propose("refund", refund(3), wait=0), "awaiting_approval")
    set_charge(target, 3, amount=400, dispute="dp_secret")
    approver.approve(late)
    assert "case dp_secret is open" in approver.wait_for_state(late, "denied")["summary"]
    assert "dp_secret" not in everything_shown(agent, late)

    # An approval covers the reasons that were shown, and no reason that a later read gives.
    set_charge(target, 4, amount=600, dispute=None)
    set_charge(target, 5, amount=400, dispute=None)
    plain, short = (agent.propose("refund", refund(n, return_id="watched"), wait=0) for n in (4, 5))
    approver.approve(plain)
    agent.wait_for_state(plain, "outcome_verified")
    for amount in 400, 300:
        set_charge(target, 5, amount=amount, dispute=None)
        approver.approve(short)
        why = {"code": "custom_approval", "message": f"the charge is {amount}"}
        again = approver.wait_until(
            short, lambda op, why=why: why in op["reasons"] or op["terminal"]
        )
        assert (again["state"], again["approvals"][0]["valid"]) == ("awaiting_approval", False)
    assert "reason_digests" not in everything_shown(agent, short)
    approver.approve(short)
    agent.wait_for_state(short, "outcome_verified")
    assert sorted(each["amount"] for each in target.refunds) == [100, 500, 500, 5000]

    gateway.write_file("policy/rules.rego", RULES.replace("before.charge", "before.chrage"))
    assert not gateway.reload()
    gateway.wait_for_log("no tool has a pre-read named `chrage`")

    gateway.stop()
    past = recorded_decisions(f"sqlite:///{gateway.folder / 'effectgate.db'}", None)
    inputs = [each.policy_input for each in past if each.operation_id == late["id"]]
    assert all(("before" in each) != ("before_pending" in each) for each in inputs)
    seen = [
        (e["phase"], e["before"]["charge"]["body"]["value"]["dispute"])
        for e in inputs
        if "before" in e
    ]
    assert seen[:2] == [("dispatch", None), ("approve", None)]
    assert seen[-1] == ("dispatch", "dp_secret")


def test_a_requirement_can_add_up_tell_the_time_and_say_why_it_failed(gateways, target):
    charge = {
        "name": "charge",
        "call": {**READ, "query": {"at": "${int(now)}"}},
        "require": "sum(response.body.value.parts) == 0.3"
        " && now < timestamp(response.body.value.until)",
        "message": "this charge can no longer be refunded",
    }
    tool = refund_tool(before=[charge])
    tool["validation"]["probes"][0]["expect"] += " && now > timestamp('2001-01-01T00:00:00Z')"
    gateway = gateways(base_config(tools={"refund": tool}))
    set_charge(target, 1, parts=[0.1, 0.2, 0], until="9000-01-01T00:00:00Z")
    set_charge(target, 2, parts=[0.1, 0.2, 0], until="2001-01-01T00:00:00Z")

    sent = gateway.agent.propose("refund", refund(1)).json()
    assert sent["state"] == "outcome_verified"
    assert gateway.agent.propose("refund", refund(2)).json()["reasons"] == [
        {"code": "precondition_failed", "message": "this charge can no longer be refunded"}
    ]

    charge["message"] = "too late"
    assert gateway.reload(base_config(tools={"refund": tool | {"before": [charge]}}))
    again = gateway.agent.propose("refund", refund(2)).json()
    assert again["reasons"][0]["message"] == "too late"
    assert again["manifest"]["tool_revision"] == sent["manifest"]["tool_revision"]
    assert len(target.refunds) == 1

    for unsafe in [
        {"effect_key": "${string(now)}"},
        {"resource": "${string(now)}"},
        {"step": {"call": {"json": {"at": "${string(now)}"}}}},
    ]:
        since = len(gateway.log)
        assert not gateway.reload(base_config(tools={"refund": refund_tool(**unsafe)}))
        gateway.wait_for_log("`now` cannot be used here", since=since)
