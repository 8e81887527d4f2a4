"""A target gets keys in the order written, and a resend has the first send's bytes."""

import json

from tests.integration.adapters.targets import OLD_MCP_SERVER, PYTHON
from tests.support.configs import base_config, resource_tool

SORT = {"score": -1, "name": 1}


def test_an_mcp_server_gets_the_callers_order(gateways, tmp_path):
    tool = {"input_schema": {"type": "object"}, "call": {"target": "db"}, "validation": "none"}
    server = {"mcp": {"command": [*PYTHON, OLD_MCP_SERVER]}}
    gateway = gateways(base_config(targets={"db": server}, tools={"find": tool}))
    ledger, query = tmp_path / "ledger", {"sort": SORT, "limit": 5}

    gateway.agent.propose("find", {**query, "ledger": str(ledger)})
    assert ledger.read_text() == json.dumps(query) + "\n"


def ranking(body):
    tool = resource_tool(step={"resend": "always", "reconcile": None})
    tool["input_schema"]["properties"]["sort"] = {"type": "object"}
    tool["steps"][0]["call"]["json"] = body
    return base_config(tools={"rank": tool})


def test_a_resend_keeps_its_bytes_after_a_restart_with_reordered_keys(gateways, target):
    body = {"value": "${args.value}", "sort": "${args.?sort.orValue({})}"}
    gateway = gateways(ranking(body))
    target.hold_reply()
    sent = gateway.agent.propose("rank", {"name": "a", "value": "v", "sort": SORT}, wait=0)
    target.wait_for_effects(1)
    gateway.kill()
    gateway.write_config(ranking(dict(reversed(body.items()))))
    gateway.start()

    gateway.agent.wait_for_state(sent, "outcome_verified")
    gateway.agent.propose("rank", {"name": "b", "value": "v", "sort": SORT})
    assert [each.body for each in target.mutations] == [
        b'{"value":"v","sort":{"score":-1,"name":1}}',
        b'{"value":"v","sort":{"score":-1,"name":1}}',
        b'{"sort":{"score":-1,"name":1},"value":"v"}',
    ]
