"""A call that meets no trouble, and the refusals on its way in."""

import hashlib

import rfc8785

from tests import ROOT
from tests.support.configs import (
    APPROVED_LIMIT,
    FREE_LIMIT,
    base_config,
    read_tool,
    refund,
    resource_tool,
)

EXAMPLE = ROOT / "examples/refunds/effectgate.yaml"


def test_refunds_example_guards_a_real_service(gateways, target):
    tokens = {
        f"{role}_TOKEN": f"{role}-0123456789abcdef" for role in ("AGENT", "APPROVER", "OPERATOR")
    }
    gateway = gateways(EXAMPLE.read_text().replace(":8080", ":0"), env=tokens)
    agent, approver, _ = (gateway.caller(token=token) for token in tokens.values())

    reply = agent.propose("refund", refund(), key="k1")
    done = reply.json()
    assert (reply.status_code, done["state"], done["verified"]) == (200, "outcome_verified", True)
    assert done["result"]["id"] == target.refunds[0]["id"]
    digest = hashlib.sha256(rfc8785.dumps(done["manifest"])).hexdigest()
    assert done["manifest_digest"] == f"sha256:{digest}"
    assert [event["type"] for event in agent.events(done)] == [
        *("proposed", "decided", "attempt_started", "attempt_finished", "probed", "verified")
    ]

    denied = agent.propose("refund", refund(2, APPROVED_LIMIT + 1))
    assert (denied.status_code, denied.json()["state"]) == (403, "denied")
    assert str(APPROVED_LIMIT) in denied.json()["summary"]

    waiting = agent.propose("refund", refund(3, FREE_LIMIT + 1))
    assert (waiting.status_code, waiting.json()["state"]) == (202, "awaiting_approval")
    assert waiting.headers["Location"] == f"/v1/operations/{waiting.json()['id']}"
    assert len(target.mutations) == 1
    assert approver.approve(waiting).status_code == 200
    agent.wait_for_state(waiting, "outcome_verified")
    assert len(target.mutations) == len(target.refunds) == 2
    assert gateway.stop() == 0


def test_reads_are_fresh_every_time_and_ignore_keys(gateways, target):
    agent = gateways(base_config(tools={"put": resource_tool(), "get": read_tool()})).agent
    assert agent.propose("get", {"name": "a"}, key="same").status_code == 424
    for value in ("one", "two"):
        assert agent.propose("put", {"name": "a", "value": value}).status_code == 200
        read = agent.propose("get", {"name": "a"}, key="same").json()
        assert (read["state"], read["replayed"], read["holds"]) == ("answered", False, [])
        assert read["result"]["value"] == {"value": value}

    write = agent.propose("put", {"name": "a", "value": "three"}, key="same").json()
    assert (write["state"], write["replayed"]) == ("outcome_verified", False)
    assert len(target.effects) == 3
