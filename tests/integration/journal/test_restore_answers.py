"""A restore brings back no answer that has stopped being true."""

import pytest

from tests.acceptance.operations.flags import flag, put_directly, set_tool, undoable_tools, values
from tests.acceptance.operations.test_operator_decisions import two_steps
from tests.integration.journal.journals import release
from tests.support.configs import base_config, resource_tool


def restore(gateway, command):
    gateway.stop()
    assert command(gateway, "restore", gateway.folder / "backup")["carried_over"]
    assert release(gateway.start()).status_code == 200


def test_restore_lets_no_agent_undo_what_an_operator_finished(gateways, target, command):
    tools = undoable_tools()
    gateway = gateways(base_config(tools={**tools, "set": two_steps(tools["set"])}))
    agent, operator = gateway.agent, gateway.operator
    agent.propose("put", flag("v0"))
    target.answer(422, path="/resources/payout")
    stuck = agent.wait_for_handoff(agent.propose("set", flag("v1")))
    command(gateway, "backup", gateway.folder / "backup")
    operator.act(stuck, "handoff/accept")
    operator.act(stuck, "resolve", finding="close", evidence="paid by hand")
    restore(gateway, command)
    assert "only an operator can change" in agent.act(stuck, "compensate").json()["detail"]


@pytest.mark.parametrize("keys", [("k1", "k2"), (None, None)])
def test_restore_resend_always_makes_no_second_object(gateways, target, command, keys):
    step = {"resend": "always", "call": {"path": "/resources/${operation.id}"}}
    gateway = gateways(base_config(tools={"pay": resource_tool(step=step)}))
    command(gateway, "backup", gateway.folder / "backup")
    assert gateway.agent.propose("pay", flag("500"), key=keys[0]).status_code == 200
    assert gateway.agent.propose("pay", flag("500"), key=keys[1] and "kx").status_code == 409
    restore(gateway, command)
    again = gateway.agent.propose("pay", flag("500"), key=keys[1])
    assert len({each.data["name"] for each in target.effects}) == 1, again.json()["summary"]


def test_restore_revives_no_wait_for_an_answer(gateways, target, command):
    gateway = gateways(base_config(tools={"set": set_tool()}))
    agent = gateway.agent
    on = agent.propose("set", flag("on"), wait=0)
    gateway.operator.wait_for_state(on, "outcome_verified")
    command(gateway, "backup", gateway.folder / "backup")
    assert agent.get(on)["verified"]
    assert agent.propose("set", flag("off")).status_code == 200
    restore(gateway, command)
    again = agent.propose("set", flag("on"))
    assert again.status_code != 200 or values(target)[-1] == "on", values(target)


def test_restore_revives_no_refuted_success(gateways, target, command):
    gateway = gateways(base_config(tools={"set": set_tool()}))
    agent = gateway.agent
    on = agent.propose("set", flag("on"), key="k")
    command(gateway, "backup", gateway.folder / "backup")
    put_directly(target, "a", {"value": "failed"})
    assert gateway.operator.act(on, "revalidate").json()["state"] == "validation_failed"
    restore(gateway, command)
    assert agent.propose("set", flag("on"), key="k").status_code != 200
