"""An approver is told why a call waits, and the owner can keep thresholds from agents."""

import json
from contextlib import closing

from tests.acceptance.console.visitor import Visitor
from tests.acceptance.operations.replies import VERIFIED, codes, gist
from tests.integration.notify.inbox import Inbox
from tests.support.configs import base_config, grant, merged, read_tool, refund, resource_tool

FRIEND, STRANGER = "bob@example.com", "eve@example.net"
WHY = (
    "the agent has read content labelled `untrusted`, "
    "and the value of `value` came from neither the task nor `contacts`"
)


def test_the_approver_is_told_why_wherever_they_look(gateways, target):
    vouching = read_tool(vouches="response.body.map(c, c.email)")
    tools = {
        "inbox": read_tool(labels=["untrusted"]),
        "contacts": vouching,
        "payroll": vouching,
        "send": resource_tool(),
    }
    grants = [
        grant("inbox", "contacts"),
        grant("send", approvals=1),
        grant("send", unless_labels=["untrusted"]),
        grant("send", vouched=["value"]),
    ]
    with closing(Inbox()) as inbox:
        gateway = gateways(base_config(tools=tools, grants=grants, notify={"a": inbox.receiver()}))
        agent, approver = gateway.agent, gateway.approver
        listed = agent.read("/v1/tools")
        assert gist(agent.propose("send", {"name": "a", "value": STRANGER})) == VERIFIED
        agent.propose("inbox", {"name": "a"})
        target.answer(200, [{"email": FRIEND}], method="GET", path="*/book")
        agent.propose("contacts", {"name": "book"})
        assert gist(agent.propose("send", {"name": "b", "value": FRIEND})) == VERIFIED
        leak = agent.propose("send", {"name": "c", "value": STRANGER}).json()
        (told,) = inbox.wait_for(1)

    assert (leak["state"], len(target.mutations)) == ("awaiting_approval", 2)
    assert agent.read("/v1/tools") == listed
    assert approver.get(leak)["reasons"][1] == {"code": "easier_grant_not_met", "message": WHY}
    assert WHY in told["data"]["text"]
    assert STRANGER not in json.dumps(told)
    assert WHY in Visitor(gateway, "approver").get("/console/approvals").text
    assert WHY in gateway.run("approve", leak["id"], subject="approver").stdout
    agent.wait_for_state(leak, "outcome_verified")


def test_hidden_thresholds_reach_operators_and_no_agent(gateways, target):
    """Every threshold here has the digits 7313."""

    def tiers(most):
        return [
            grant("refund", name="to-17313", arguments={"amount": {"max": 17313}}, vouched=["x"]),
            grant("refund", arguments={"amount": {"max": most}}, approvals=1),
        ]

    limits = {"payments-api": {"limits": [{"cost": 67313, "per": "1h"}]}}
    config = base_config(grants=tiers(57313), services=limits, policy={"hide_thresholds": True})
    require = "args.amount != 7313 && (args.amount != 2 || response.body.absent < 7313)"
    read = {"name": "charge", "call": read_tool()["call"] | {"path": "/resources/a"}}
    config["tools"]["refund"]["before"] = [read | {"require": f"response.status > 0 && {require}"}]
    gateway = gateways(config)
    agent = gateway.agent
    unmet = [agent.propose("refund", refund(amount, amount)) for amount in (7313, 2)]
    assert [codes(e.json()) for e in unmet] == [["precondition_failed"], ["precondition_unknown"]]

    def dry_run(amount):
        body = {"tool": "refund", "arguments": refund(9, amount)}
        return agent.request("POST", "/v1/decisions", json=body)

    sent = agent.propose("refund", refund(1, 15_000))
    waiting = agent.propose("refund", refund(2, 50_000), key="k")
    denied = agent.propose("refund", refund(3, 60_000))
    over = agent.propose("refund", refund(4, 15_000))
    assert [gist(each)[1] for each in (sent, waiting, denied, over)] == [
        *("outcome_verified", "awaiting_approval", "denied", "limit_exceeded")
    ]
    assert codes(waiting.json()) == ["approval_required", "easier_grant_not_met"]
    replies = [sent, waiting, denied, over, *map(dry_run, (1, 20_000, 60_000))]

    assert gateway.reload(merged(config, {"grants": tiers(27313)}))
    assert codes(agent.wait_for_state(waiting, "denied")) == ["grant_not_met"]
    replies += [agent.propose("refund", refund(2, 50_000), key="k"), agent.act(waiting, "resume")]
    told = [each.json() for each in replies] + agent.operations()
    assert [each["limits"] for each in agent.read("/v1/services")["items"]] == [[]]
    for each in sent, waiting, denied, *unmet:
        told += [agent.events(each), agent.read(f"/v1/operations/{each.json()['id']}/receipt")]
    assert not [each for each in texts(told) if "7313" in each and " " in each]
    seen = [each.read("/v1/services")["items"][0]["limits"] for each in (agent, gateway.operator)]
    assert list(map(len, seen)) == [0, 1]

    assert "at most 57313" in gateway.operator.get(denied)["summary"]
    overseen = json.dumps(gateway.operator.read("/v1/events", limit=200))
    assert all(each in overseen for each in ("at most 17313", "at most 27313", "cost 67313"))
    assert gateway.reload(merged(config, {"policy": None}))
    assert "at most 57313" in agent.get(denied)["summary"]


def texts(value):
    """Ids and hashes may have any digits, so the caller looks only at text with a space in it."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from texts(each)
    elif isinstance(value, str):
        yield value
