"""A call whose commit is not acknowledged, and that nothing would recognise if it came again."""

import pytest

from tests.acceptance.operations.flags import flag
from tests.acceptance.operations.replies import gist
from tests.support.configs import base_config, grant, read_tool, resource_tool
from tests.support.postgres_proxy import PostgresProxy
from tests.support.waiting import eventually

TOOLS = {
    "pop": read_tool(
        kind="hinted_read",
        input_schema={"additionalProperties": True},
        call={"target": "payments", "method": "POST", "path": "/resources/a"},
    ),
    "append": resource_tool("POST", repeat_window="0s"),
}


@pytest.fixture
def proxy(postgres):
    with PostgresProxy(postgres) as proxy:
        yield proxy


@pytest.fixture
def behind_proxy(gateways, proxy, postgres_url):
    journal = {"url": proxy.url_for(postgres_url)}
    return lambda **more: gateways(base_config(journal=journal, tools=TOOLS, **more))


def recorded(agent):
    eventually(lambda: agent.request("GET", "/v1/operations").status_code == 200)
    [made] = agent.operations()
    return made


@pytest.mark.parametrize("tool", TOOLS)
def test_it_is_not_sent_behind_its_callers_back(behind_proxy, proxy, target, tool):
    agent = behind_proxy().agent
    proxy.cut_after_commit(containing="attempt_started")
    unsure = agent.propose(tool, flag("on"))
    first = agent.wait_until(recorded(agent), lambda op: op["terminal"])
    again = agent.propose(tool, flag("on"))

    assert (gist(unsure), again.status_code) == ((503, "journal_unavailable"), 200)
    assert (len(target.effects), first["state"]) == (1, "cancelled")


def test_its_caller_is_told_where_to_look_and_not_to_send_it_again(behind_proxy, proxy):
    agent = behind_proxy(grants=[grant("pop", approvals=1)]).agent
    proxy.cut_after_commit(containing="proposed")
    unsure = agent.propose("pop", flag("on"))

    assert (
        "same request again" not in unsure.json()["detail"] and "Retry-After" not in unsure.headers
    )
    assert unsure.json()["operation_id"] == recorded(agent)["id"]


def test_a_retry_whose_answer_may_count_as_given_is_not_invited_again(behind_proxy, proxy, target):
    agent = behind_proxy().agent
    made = agent.propose("append", flag("on"), wait=0).json()
    target.wait_for_effects(1)
    proxy.cut_after_commit(containing="answer_given")
    unsure = agent.propose("append", flag("on"))

    assert gist(unsure) == (503, "journal_unavailable")
    assert "same request again" not in unsure.json()["detail"]
    assert (unsure.json()["operation_id"], len(target.effects)) == (made["id"], 1)
