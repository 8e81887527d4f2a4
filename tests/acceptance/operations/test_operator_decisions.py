"""A person's decision outranks an agent's, and a fleet operator's outranks a tenant's."""

from tests.acceptance.operations.flags import flag, set_tool, undoable_tools, values
from tests.acceptance.operations.replies import codes, gist
from tests.support.configs import base_config, grant, refund


def two_steps(tool):
    first = tool["steps"][0]
    payout = {"name": "payout", "call": {**first["call"], "path": "/resources/payout"}}
    return {**tool, "steps": [first, payout]}


def test_only_an_operator_moves_an_accepted_handoff(gateways, target):
    tools = undoable_tools(retry={"deadline": "300ms"})
    gateway = gateways(base_config(tools={**tools, "set": two_steps(tools["set"])}))
    agent, operator = gateway.agent, gateway.operator
    agent.propose("put", flag("v0"))
    target.answer(500, commit=True)
    down = target.lookups_down(path="/resources")
    stuck = agent.wait_for_handoff(agent.propose("set", flag("v1")))
    operator.act(stuck, "handoff/accept")
    down.release()
    for action in "resume", "cancel", "compensate":
        assert gist(agent.act(stuck, action)) == (409, "wrong_state")
    assert gist(agent.propose("set", flag("v1"), repeat_of=stuck["id"])) == (409, "wrong_state")
    assert values(target, "payout") == []
    assert gist(operator.act(stuck, "resume")) == (200, "outcome_verified")


def test_rejection_between_steps_voids_the_approvals(gateways, target):
    grants = [grant("pay", approvals=1)]
    gateway = gateways(base_config(tools={"pay": two_steps(set_tool())}, grants=grants))
    agent, held = gateway.agent, target.hold_reply()
    payment = agent.propose("pay", flag("on"))
    gateway.approver.approve(payment)
    target.wait_for_fault(held)
    gateway.caller("approver-2").reject(payment)
    held.release()
    agent.wait_for_handoff(payment)
    assert gist(gateway.operator.act(payment, "resume")) == (202, "awaiting_approval")
    assert values(target, "payout") == []
    gateway.approver.approve(payment)
    agent.wait_for_state(payment, "outcome_verified")


def test_rejection_is_told_to_the_model_and_to_the_next_approver(gateways, target):
    gateway = gateways()
    agent, approver, other = gateway.agent, gateway.approver, gateway.caller("agent-2")
    rejected = agent.propose("refund", refund(amount=20_000))
    approver.reject(rejected, comment="fraud, do not refund")
    summary = agent.get(rejected)["summary"]
    assert "do not propose it again" in summary and "safe" not in summary

    for caller, arguments in (agent, {}), (other, {"return_id": "other", "amount": 19_999}):
        again = caller.propose("refund", {**refund(amount=20_000), **arguments})
        seen = approver.get(again)
        assert codes(seen) == ["approval_required", "rejected_before"]
        assert "fraud, do not refund" in seen["summary"]
        assert ("fraud" in again.text) == (caller is agent)
        caller.act(again, "cancel")

    assert codes(agent.propose("refund", refund(2, 20_000)).json()) == ["approval_required"]
    approver.approve(agent.propose("refund", refund(amount=15_000)))
    later = agent.propose("refund", refund(amount=15_000, return_id="later"))
    assert codes(later.json()) == ["approval_required"]


def test_operators_cancel_does_not_invite_another_try(gateways):
    gateway = gateways()
    for canceller, invited in (gateway.operator, False), (gateway.agent, True):
        waiting = gateway.agent.propose("refund", refund(amount=20_000))
        assert ("safe to propose" in canceller.act(waiting, "cancel").json()["summary"]) == invited


def test_fleet_halt_is_the_fleets_to_lift_and_to_read(gateways):
    gateway = gateways()
    agent, operator, fleet = gateway.agent, gateway.operator, gateway.fleet_operator
    on_tenant = fleet.halt("acme is in arrears", tenant="acme")
    assert gist(operator.unhalt(on_tenant)) == (403, "forbidden")
    assert "arrears" in agent.propose("refund", refund()).text
    assert fleet.unhalt(on_tenant).status_code == 200

    waiting = agent.propose("refund", refund(amount=20_000))
    fleet.halt("globex's charge ch_9")
    gateway.approver.approve(waiting)
    seen = [
        agent.wait_for_state(waiting, "blocked"),
        agent.propose("refund", refund(2)).text,
        agent.request("POST", "/v1/decisions", json={"tool": "refund", "arguments": refund()}).text,
        operator.read("/v1/halts"),
    ]
    assert all("halt" in str(each) for each in seen)
    assert "ch_9" not in str([seen, operator.read("/v1/events", limit=200)])
    assert "ch_9" in str(fleet.read("/v1/halts"))
