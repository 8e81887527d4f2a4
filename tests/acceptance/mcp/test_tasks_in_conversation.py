"""Task tokens and labels, while MCP calls wait, ask questions and are picked up."""

import asyncio

import pytest

from tests.acceptance.mcp.clients import NEW, OLD, over_http, text
from tests.acceptance.mcp.test_conversations import (
    SERVERS,
    Agent,
    accepted,
    config,
    effects,
    gate,
    new_call,
    soon,
    started,
)
from tests.acceptance.tasks.test_task_tokens import holder, issue, mail_config, open_task
from tests.support.configs import grant, resource_tool

pytestmark = pytest.mark.anyio


async def test_a_label_or_a_cancelled_task_reaches_a_call_that_is_under_way(gateways, tmp_path):
    settings = config()
    settings["grants"] = [grant("*_slow"), grant("*_pay", unless_labels=["untrusted"])]
    for server in SERVERS:
        settings["tools"][f"{server}_slow"]["labels"] = ["untrusted"]
    gateway = started(gateways, settings)
    operator = gateway.operator

    for server in SERVERS:
        ledger = tmp_path / f"ledger-{server}"
        agent = holder(gateway, open_task(operator))
        call = f"{server}_pay", {"who": "me", "ledger": str(ledger)}
        asked = new_call(agent, *call)["result"]
        assert not new_call(agent, f"{server}_slow", {"who": "me"})["result"]["isError"]
        answers = {key: accepted("obey") for key in asked["inputRequests"]}
        told = new_call(agent, *call, requestState=asked["requestState"], inputResponses=answers)
        assert "requestState" not in told["result"] and effects(ledger) == []

    for version in OLD, NEW:
        task, agent = open_task(operator), Agent()
        token = issue(operator, task).json()["token"]
        with gate() as (port, arrival):
            async with over_http(gateway, version=version, token=token) as client:
                call = "old_slow", {"who": "the answer", "port": port}
                call = asyncio.create_task(client.call_tool(*call, None, agent.on_progress))
                with await arrival():
                    await soon(agent.has_progress.wait())
                    operator.request("POST", f"/v1/tasks/{task}/cancel")
                told = await call
        assert "unauthenticated" in text(told) and "the answer" not in text(told)
        assert 1 not in [each[0] for each in agent.progress]


def test_a_task_gets_the_answer_that_another_task_missed_only_once(gateways, target):
    settings = mail_config()
    settings["tools"]["post"] = resource_tool("POST", repeat_window="0s")
    settings["grants"] = [grant("post", approvals=1)]
    gateway = gateways(settings)
    first, second = (holder(gateway, open_task(gateway.operator)) for _ in range(2))
    call = "post", {"name": "log", "value": "a line"}
    missed = first.propose(*call).json()
    gateway.approver.approve(missed)
    gateway.operator.wait_for_state(missed, "outcome_verified")

    assert second.propose(*call).json()["id"] == missed["id"]
    assert second.propose(*call).json()["state"] == "awaiting_approval"
    assert len(target.effects) == 1
