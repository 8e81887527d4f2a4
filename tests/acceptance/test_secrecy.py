"""What is redacted, or is another tenant's, does not show by way of something made from it."""

import json

from tests.acceptance.replies import VERIFIED, gist
from tests.support.configs import base_config, refund, refund_tool, resource_tool


def everything_shown(gateway):
    operations = gateway.auditor.operations()
    pages = [gateway.auditor.read(path) for path in ("/v1/events?limit=500", "/v1/report")]
    export = gateway.run("journal", "export")
    assert operations[0]["id"] in export.stdout, export.stderr
    return json.dumps([operations, pages]) + export.stdout + gateway.log


def test_redacted_argument_stays_hidden_in_its_compensation_and_its_cost(gateways, target):
    secret, amount = "50% of/tell nobody", 7919
    undo = {"tool": "undo", "arguments": {"name": "${args.name}", "value": "was ${args.value}"}}
    tools = {
        "put": resource_tool(redact=["value"], compensate=undo),
        "undo": resource_tool("DELETE", resource="${args.value}/${args.name}"),
        "refund": refund_tool(redact=["amount"], cost="${double(args.amount) * 100.5}"),
    }
    gateway = gateways(base_config(tools=tools))
    done = gateway.agent.propose("put", {"name": "a", "value": secret})
    undone = gateway.agent.act(done, "compensate")
    paid = gateway.agent.propose("refund", refund(amount=amount))

    assert gist(done) == gist(undone) == gist(paid) == VERIFIED
    assert target.mutations[1].json == {"value": f"was {secret}"}
    assert undone.json()["manifest"]["arguments"] == {"name": "a", "value": "[redacted]"}
    shown = everything_shown(gateway)
    assert "tell nobody" not in shown
    assert str(amount * 100.5) not in shown


def test_halts_tell_a_tenant_nothing_of_anothers_subjects(gateways):
    gateway = gateways()
    halt = gateway.fleet_operator.halt("a stolen token", subject="globex-agent").json()
    seen_by = {
        who: [each["id"] for each in gateway.caller(who).read("/v1/halts")["items"]]
        for who in ("operator", "agent", "globex-auditor", "globex-agent", "fleet-operator")
    }
    assert {who for who, ids in seen_by.items() if ids == [halt["id"]]} == {
        *("globex-auditor", "globex-agent", "fleet-operator")
    }

    for subject, doubted in [("globex-agent", True), ("nobody", True), ("agent-2", False)]:
        assert bool(gateway.operator.halt(subject=subject).json()["warnings"]) == doubted
