"""Renaming or moving a tool forgets no effect and no halt, and passes none off as another."""

import json

from tests.acceptance.operations.flags import flag, values
from tests.support.configs import base_config, refund, refund_tool, resource_tool
from tests.support.target import Target


def test_moved_target_with_the_same_idempotency_key(gateways, target):
    gateway = gateways()
    assert gateway.agent.propose("refund", refund(), key="return-1").status_code == 200
    with Target() as production:
        gateway.restart(env=production.env)
        assert gateway.agent.propose("refund", refund(), key="new").status_code == 409
        again = gateway.agent.propose("refund", refund(), key="return-1")
        assert again.status_code != 200 or production.effects, again.json()["summary"]


def test_tool_renamed_together_with_an_argument(gateways, target):
    gateway = gateways()
    assert gateway.agent.propose("refund", refund()).status_code == 200
    text = json.dumps(refund_tool()).replace("args.charge", "args.charge_id")
    renamed = json.loads(text.replace('"charge"', '"charge_id"'))
    assert not gateway.reload(base_config(tools={"refund": None, "refund_charge": renamed}))
    assert "effect_key_changed_from" in gateway.log


def test_halt_follows_a_renamed_tool(gateways, target):
    gateway = gateways()
    gateway.operator.halt(tool="refund")
    assert gateway.reload(base_config(tools={"refund": None, "refund_charge": refund_tool()}))
    assert gateway.agent.propose("refund_charge", refund()).json()["code"] == "halted"
    assert target.refunds == []


def test_effect_key_after_a_move_by_path(gateways, target):
    def config(place):
        step = {"call": {"path": f"/resources/{place}-${{args.name}}"}}
        return base_config(tools={"put": resource_tool(step=step, effect_key="${args.name}")})

    gateway = gateways(config("staging"))
    gateway.agent.propose("put", flag("on"))
    assert gateway.reload(config("production"))
    again = gateway.agent.propose("put", flag("on"))
    assert again.status_code != 200 or values(target, "production-a")
