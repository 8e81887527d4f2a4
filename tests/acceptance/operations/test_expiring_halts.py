"""A halt with `expires_in` says when it ends, wherever it is shown, and then lifts itself."""

import json
from contextlib import closing
from datetime import datetime, timedelta

from tests.acceptance.console.visitor import Visitor
from tests.integration.notify.inbox import Inbox
from tests.support.configs import base_config, refund
from tests.support.waiting import eventually


def halts(gateway):
    return gateway.operator.read("/v1/halts")["items"]


def lifetime(halt):
    return datetime.fromisoformat(halt["expires_at"]) - datetime.fromisoformat(halt["at"])


def test_a_halt_says_when_it_expires_wherever_it_is_shown(gateways):
    with closing(Inbox()) as inbox:
        gateway = gateways(base_config(notify={"pager": inbox.receiver()}))
        ran = gateway.run(
            "halt", "--reason", "repairs", "--for", "30m", "--json", subject="operator"
        )
        [told] = inbox.wait_for(1)
    halt = json.loads(ran.stdout)
    until = f"{halt['expires_at'][:19]}Z"

    assert lifetime(halt) == timedelta(minutes=30)
    assert f"until {until}" in told["data"]["text"]
    assert told["data"]["event"]["data"]["halt"]["expires_at"] == halt["expires_at"]
    assert f"lifts itself at {until}" in gateway.run("status", subject="operator").stdout
    visitor = Visitor(gateway, "operator")
    assert halt["expires_at"] in visitor.get("/console/tasks").text
    refused = gateway.agent.propose("refund", refund())
    assert until in refused.json()["detail"]
    assert 1500 < int(refused.headers["Retry-After"]) <= 1800

    assert "It lifts itself" in visitor.post("/console", reason="more", expires_in="2h").text
    assert lifetime(halts(gateway)[1]) == timedelta(hours=2)
    assert int(gateway.agent.propose("refund", refund()).headers["Retry-After"]) > 6000
    assert gateway.operator.halt().json()["expires_at"] is None
    assert "Retry-After" not in gateway.agent.propose("refund", refund()).headers


def test_only_a_sensible_lifetime_is_taken_and_the_halt_then_lifts_itself(gateways):
    gateway = gateways()
    for wrong in ("0s", "-5m", "8d", "99999999999999d", "soon", "30", "", 30, True):
        refused = gateway.operator.halt(expires_in=wrong)
        assert refused.status_code == 400 and "expires_in" in refused.json()["detail"], wrong
    assert (
        Visitor(gateway, "operator").post("/console", reason="r", expires_in="0s").status_code
        == 400
    )
    assert halts(gateway) == []

    assert gateway.operator.halt(expires_in="300ms").status_code == 201

    eventually(lambda: not halts(gateway), "the halt to expire")
    assert gateway.agent.propose("refund", refund()).json()["verified"]
