"""With no policy or no journal, nothing is sent, and the caller is told which is missing."""

import contextlib
import sqlite3

from tests.acceptance.operations.replies import VERIFIED, codes, gist
from tests.support.configs import FREE_LIMIT, base_config, refund
from tests.support.opa import OpaServer

NONSENSE = """package effectgate

answers := {"ch_1": {}, "ch_2": {"alow": true}, "ch_3": {"allow": "false"}, "ch_4": true}

decision := answers[input.manifest.arguments.charge]
"""


def test_policy_outage_refuses_sends_but_not_halts(gateways, target, tmp_path):
    with OpaServer(tmp_path, token="opa-token-1234") as opa:
        gateway = gateways(base_config(policy={"server": opa.url, "token": opa.token}))
        agent = gateway.agent
        held = target.answer(429, hold="before")
        retrying = agent.propose("refund", refund(1), wait=0)
        unwanted = agent.propose("refund", refund(9, FREE_LIMIT + 1))
        target.wait_for_fault(held)

        for fail in (opa.freeze, opa.kill):
            fail()
            refused = agent.propose("refund", refund(2), key="k")
            assert gist(refused) == (503, "policy_unavailable")
        held.release()
        assert codes(agent.wait_for_state(retrying, "blocked")) == ["policy_unavailable"]
        assert gist(gateway.approver.approve(unwanted)) == (503, "policy_unavailable")
        assert gist(agent.act(unwanted, "cancel")) == (200, "cancelled")
        assert gateway.operator.unhalt(gateway.operator.halt()).status_code == 200

        opa.load(rego=NONSENSE)
        for number in range(1, 6):
            refused = agent.propose("refund", refund(number))
            assert gist(refused) == (503, "policy_unavailable")
            assert "the policy" in refused.json()["detail"]
        assert len(target.mutations) == 1

        opa.load()
        agent.wait_for_state(retrying, "outcome_verified")
        assert gist(agent.propose("refund", refund(2), key="k")) == VERIFIED
        assert len(target.effects) == 2


def test_unwritable_journal_stops_sends_and_loses_no_reply(gateways, target):
    gateway = gateways()
    held = target.hold_reply()
    flying = gateway.agent.propose("refund", refund(1), wait=0)
    target.wait_for_fault(held)
    with contextlib.closing(sqlite3.connect(gateway.folder / "effectgate.db")) as rival:
        rival.execute("BEGIN IMMEDIATE")
        held.release()
        refused = gateway.agent.propose("refund", refund(2), key="k")
        assert gist(refused) == (503, "journal_unavailable")
        assert gateway.caller().request("GET", "/readyz").status_code == 503
        assert len(target.mutations) == 1
    done = gateway.agent.wait_for_state(flying, "outcome_verified")
    assert done["steps"][0]["applied_by"] == "reply"
    assert len(gateway.agent.operations()) == 1
    assert gist(gateway.agent.propose("refund", refund(2), key="k")) == VERIFIED

    (gateway.folder / "effectgate.db").unlink()
    assert gist(gateway.agent.propose("refund", refund(3))) == (503, "journal_unavailable")
    assert len(target.mutations) == 2
