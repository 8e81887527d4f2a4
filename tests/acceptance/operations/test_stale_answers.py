"""An earlier call stands for a later one only while its caller waits for it."""

import pytest

from tests.acceptance.mcp.clients import operation, over_http
from tests.acceptance.operations.flags import flag, put_directly, set_tool, undoable_tools, values
from tests.acceptance.tasks.calls import claim, open_task
from tests.support.configs import base_config, refund, resource_tool
from tests.support.waiting import eventually


def test_202_is_not_undone_while_it_can_still_land(gateways, target):
    absent = {"absent_when": "size(response.body.data) == 0", "absent_after": "5m"}
    gateway = gateways(base_config(tools=undoable_tools({"reconcile": absent})))
    agent = gateway.agent
    agent.propose("put", flag("v0"))
    target.answer(202, {"queued": True})
    queued = agent.wait_for_state(agent.propose("set", flag("v1"), wait=0), "applied_unverified")
    undoing = agent.act(queued, "compensate")
    put_directly(target, "a", {"value": "v1"}, reference=queued["id"])  # the queue gets to it
    assert undoing.status_code == 409, (agent.get(queued)["summary"], values(target))


@pytest.mark.parametrize("how", ["list", "receipt", "not at all"])
def test_final_answer_read_elsewhere_ends_the_wait(gateways, target, how):
    gateway = gateways(base_config(tools={"set": set_tool()}))
    agent = gateway.agent
    on = agent.propose("set", flag("on"), wait=0).json()
    if how == "list":
        eventually(lambda: agent.operations()[0]["verified"], "it")
    elif how == "not at all":
        gateway.operator.wait_for_state(on, "outcome_verified")
    else:
        path = f"/v1/operations/{on['id']}/receipt"
        eventually(lambda: agent.request("GET", path).status_code == 200, "it")
    assert agent.propose("set", flag("off")).status_code == 200
    again = agent.propose("set", flag("on"))
    assert (again.status_code, values(target)) == (200, ["on", "off", "on"])


@pytest.mark.anyio
async def test_mcp_second_repeat_of_one_id(gateways, target):
    gateway = gateways(base_config(tools={"next": resource_tool("POST")}))
    async with over_http(gateway) as client:
        first = operation(await client.call_tool("next", flag("page")))["id"]
        asked = [await client.call_tool("effectgate_repeat", {"operation_id": first}) for _ in "ab"]
    assert 1 + sum(not each.is_error for each in asked) == len(target.effects)


def test_claim_after_the_real_refund_was_refused(gateways, target):
    services = {"payments-api": {"limits": [{"cost": 100, "per": "1h"}]}}
    agent = gateways(base_config(services=services)).agent
    task = open_task(agent, objective="Refund 500")
    assert agent.propose("refund", refund(amount=500), task_id=task).status_code == 429
    assert agent.propose("refund", refund(amount=1), task_id=task).status_code == 200
    assert not claim(agent, task)["supported"]


def test_clock_that_goes_back_brings_back_no_overwritten_answer(gateways, target, clock):
    gateway = gateways(base_config(tools={"set": set_tool()}), env=clock.env)
    agent = gateway.agent
    gateway.operator.wait_for_state(agent.propose("set", flag("on"), wait=0), "outcome_verified")
    clock.jump(-60)
    agent.propose("set", flag("off"))
    assert agent.propose("set", flag("on")).status_code == 200
    assert values(target) == ["on", "off", "on"]
