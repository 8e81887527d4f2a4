"""An agent cannot get round what a person has decided or taken on."""

import pytest

from tests.acceptance.operations.flags import flag, put_directly, undoable_tools, values
from tests.acceptance.operations.test_operator_decisions import two_steps
from tests.support.configs import base_config, grant, principal, refund, refund_tool, resource_tool
from tests.support.waiting import eventually


def test_rejected_call_is_not_sent_when_proposed_again(gateways, target):
    gateway = gateways()
    held = target.hold_reply()
    gateway.agent.propose("refund", refund(return_id="first"), wait=0)
    target.wait_for_fault(held)
    queued = gateway.agent.propose("refund", refund(), wait=0)
    assert gateway.approver.reject(queued, comment="fraud").json()["state"] == "denied"
    held.release()
    again = gateway.agent.propose("refund", refund())
    assert len(target.refunds) == 1, again.json()["summary"]


@pytest.mark.parametrize("how", ["rejected, then not_applied", "cancelled, then lookup", "closed"])
def test_persons_decision_is_never_safe_to_propose_again(gateways, target, how):
    absent = {"absent_when": "size(response.body.data) == 0", "absent_after": "100ms"}
    tool = (
        refund_tool({"reconcile": absent}, on_error="close") if "lookup" in how else refund_tool()
    )
    gateway = gateways(base_config(tools={"refund": tool}))
    agent, operator = gateway.agent, gateway.operator
    if how == "closed":
        made = agent.propose("refund", refund(amount=20_000))
        operator.act(made, "resolve", finding="close", evidence="fraud")
    else:
        down = target.lookups_down()
        target.answer(409 if "lookup" in how else 500)
        made = agent.wait_for_state(agent.propose("refund", refund(), wait=0), "outcome_unknown")
        if "lookup" in how:
            operator.act(made, "cancel", reason="fraud")
            down.release()
        else:
            gateway.approver.reject(made, comment="fraud")
            down.release()
            operator.act(made, "resolve", finding="not_applied", evidence="none at the bank")
    assert "safe to propose" not in agent.wait_until(made, lambda op: op["terminal"])["summary"]


def test_agents_pending_compensation_does_not_move_an_accepted_handoff(gateways, target):
    tools = undoable_tools(retry={"deadline": "300ms"})
    gateway = gateways(base_config(tools={**tools, "set": two_steps(tools["set"])}))
    agent, operator = gateway.agent, gateway.operator
    agent.propose("put", flag("v0"))
    target.answer(422, path="/resources/payout")
    stuck = agent.wait_for_handoff(agent.propose("set", flag("v1")))
    busy = target.answer(429, headers={"Retry-After": "20"})
    undoing = agent.act(stuck, "compensate", wait=0)
    target.wait_for_fault(busy)
    eventually(lambda: operator.act(stuck, "handoff/accept").status_code == 200)
    assert operator.wait_until(undoing, lambda op: op["terminal"])["state"] == "cancelled"
    assert values(target) == ["v0", "v1"]


def test_agent_does_not_repeat_what_an_operator_finished_and_closed(gateways, target):
    tools = undoable_tools()
    gateway = gateways(base_config(tools={**tools, "set": two_steps(tools["set"])}))
    agent, operator = gateway.agent, gateway.operator
    agent.propose("put", flag("v0"))
    target.answer(422, path="/resources/payout")
    stuck = agent.wait_for_handoff(agent.propose("set", flag("v1")))
    operator.act(stuck, "handoff/accept")
    put_directly(target, "payout", {"value": "by hand"})
    operator.act(stuck, "resolve", finding="close", evidence="paid by hand")
    agent.propose("set", flag("v1"), repeat_of=stuck["id"])
    assert values(target, "payout") == ["by hand"]


def test_rejected_effect_needs_an_approval_for_a_smaller_amount(gateways, target):
    gateway = gateways()
    gateway.approver.reject(gateway.agent.propose("refund", refund(amount=20_000)))
    smaller = gateway.agent.propose("refund", refund(amount=10_000))
    assert (smaller.json()["state"], target.refunds) == ("awaiting_approval", [])
    gateway.approver.approve(smaller)
    gateway.agent.wait_for_state(smaller, "outcome_verified")


def test_withdrawn_approval_does_not_lift_a_rejection(gateways, target):
    gateway = gateways()
    agent, approver = gateway.agent, gateway.approver
    approver.reject(agent.propose("refund", refund(amount=20_000)), comment="fraud")
    second = agent.propose("refund", refund())
    halt = gateway.operator.halt()
    approver.approve(second)
    assert approver.withdraw(second).status_code == 200
    gateway.operator.unhalt(halt)
    agent.act(second, "cancel")

    third = agent.propose("refund", refund()).json()

    assert (target.refunds, third["state"]) == ([], "awaiting_approval")
    assert "fraud" in third["summary"]


def test_rejected_compensation_is_not_sent_when_asked_for_again(gateways, target):
    gateway = gateways(base_config(tools=undoable_tools()))
    agent = gateway.agent
    agent.propose("put", flag("v0"))
    made = agent.propose("set", flag("v1"))
    target.answer(429, headers={"Retry-After": "20"})
    undoing = agent.act(made, "compensate", wait=0)
    agent.wait_until(undoing, lambda op: op["attempts"] and op["state"] == "dispatch_pending")
    assert gateway.approver.reject(undoing, comment="v1 stays").json()["state"] == "denied"

    again = agent.act(made, "compensate")

    assert (values(target), again.json()["state"]) == (["v0", "v1"], "awaiting_approval")
    gateway.approver.approve(again)
    agent.wait_for_state(again, "outcome_verified")


@pytest.mark.parametrize("how", ["not_applied", "not_applied after a lookup", "applied"])
def test_finding_leaves_the_rest_with_the_operator_who_took_it_on(gateways, target, how):
    tools = undoable_tools(retry={"deadline": "300ms"})
    tool = two_steps(tools["set"])
    first, payout = tool["steps"]
    if "lookup" in how:
        payout["reconcile"] = first["reconcile"]
    gateway = gateways(base_config(tools={**tools, "set": tool}))
    agent, operator = gateway.agent, gateway.operator
    agent.propose("put", flag("v0"))
    target.lookups_down(path="/resources")
    if how == "applied":
        target.answer(500, commit=True)
    else:
        target.answer(500, path="/resources/payout")
    stuck = agent.wait_for_handoff(agent.propose("set", flag("v1")))
    if how == "applied":
        operator.act(stuck, "cancel")
    assert operator.act(stuck, "handoff/accept").status_code == 200
    found = operator.act(stuck, "resolve", finding=how.split()[0], evidence="asked the bank")
    assert found.status_code == 200, found.text
    target.release()
    handoff = agent.wait_for_handoff(stuck)["handoff"]
    put_directly(target, "payout", {"value": "by hand"})

    undoing = agent.act(stuck, "compensate")

    assert (values(target), undoing.status_code) == (["v0", "v1"], 409)
    assert (handoff["reason"]["code"], handoff["accepted_by"]) == ("partially_applied", "operator")
    assert gateway.run("journal", "verify").returncode == 0


def test_call_that_was_repeated_is_not_called_safe_to_propose_again(gateways, target):
    tool = resource_tool("POST", {"reconcile": None})
    everyone = grant("append", subjects=["agent", "operator"])
    config = base_config(tools={"append": tool}, grants=[everyone])
    config["principals"] = [
        principal("operator", roles=["operator", "agent"]) if e["subject"] == "operator" else e
        for e in config["principals"]
    ]
    gateway = gateways(config)
    agent, operator = gateway.agent, gateway.operator
    target.answer(500)
    lost = agent.wait_for_handoff(agent.propose("append", flag("a"), key="k1"))
    repeat = operator.propose("append", flag("a"), repeat_of=lost["id"])
    gateway.approver.approve(repeat)
    operator.wait_for_state(repeat, "outcome_verified")
    operator.act(lost, "resolve", finding="not_applied", evidence="only the repeat arrived")

    told = agent.propose("append", flag("a"), key="k1").json()
    if "safe to propose" in told["summary"]:
        agent.propose("append", flag("a"), key="k2")

    assert (told["state"], values(target)) == ("failed", ["a"])
    assert repeat.json()["id"] in told["summary"]
