"""What is redacted, or is another tenant's, does not show by way of something made from it."""

import json
from base64 import b64encode
from datetime import datetime
from hashlib import sha256

import pytest
import rfc8785
from msgspec.json import encode

from effectgate_journal.storage.records import link
from tests.acceptance.operations.flags import flag, set_tool, undoable_tools, values
from tests.acceptance.operations.replies import VERIFIED, gist
from tests.support.configs import base_config, merged, refund, refund_tool, resource_tool


def everything_shown(gateway):
    operations = gateway.auditor.operations()
    pages = [gateway.auditor.read(path) for path in ("/v1/events?limit=500", "/v1/report")]
    export = gateway.run("journal", "export")
    assert operations[0]["id"] in export.stdout, export.stderr
    return json.dumps([operations, pages]) + export.stdout + gateway.log


def everything_kept(gateway):
    gateway.run("journal", "backup", gateway.folder / "backup")
    return everything_shown(gateway) + (gateway.folder / "backup").read_bytes().decode("latin-1")


def everything_told(agent, operation):
    receipt = agent.read(f"/v1/operations/{operation['id']}/receipt")
    return json.dumps([operation, agent.get(operation), agent.events(operation), receipt])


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


def test_redacted_value_is_masked_inside_a_message_and_a_binary_reply(gateways, target):
    step = {"call": {"json": {"value": "Your code:\n${args.value}, or PIN${args.value}"}}}
    gateway = gateways(base_config(tools={"sms": resource_tool(step=step, redact=["value"])}))
    assert gist(gateway.agent.propose("sms", flag("493817"))) == VERIFIED
    card = b"%PDF\0\xff PIN493817 \0"
    target.answer(200, card, {"Content-Type": "application/pdf"}, commit=True)
    printed = gateway.agent.propose("sms", flag("493817", "b")).json()

    assert printed["result"] == {"content_type": "application/pdf", "base64": "[redacted]"}
    kept = everything_kept(gateway)
    assert "493817" not in kept and b64encode(card).decode() not in kept


WHOLE_LOOKUP = {
    "call": {"query": None},
    "applied_when": "response.body.data.exists(c, c.reference == operation.id)",
    "result": None,
}


def test_lookup_shows_the_agent_nothing_it_fetched(gateways, target):
    undo = {"tool": "put", "arguments": flag("${steps.change.result.data[0].value.value}")}
    tools = {"set": set_tool({"reconcile": WHOLE_LOOKUP}, compensate=undo), "put": set_tool()}
    gateway = gateways(base_config(tools=tools))
    agent = gateway.agent
    gateway.caller("globex-agent").propose("put", flag("globex-password", "theirs"))
    target.drop_reply()
    found = agent.propose("set", flag("on")).json()
    undone = agent.act(found, "compensate").json()
    target.drop_reply()
    picked = agent.propose("put", flag("off", "b")).json()

    assert (found["verified"], found["result"]) == (True, None)
    assert "is not shown" in found["summary"]
    assert "globex-password" not in everything_told(agent, found) + everything_told(agent, undone)
    assert "globex-password" in str(gateway.auditor.get(found)["result"])
    assert values(target) == ["on", "globex-password"]
    assert picked["result"]["value"] == {"value": "off"}


def test_replaced_secret_stays_out_of_probes_and_lookups(gateways, target):
    tools = undoable_tools({"reconcile": WHOLE_LOOKUP}, redact=["value"])
    tools["put"]["redact"] = ["value"]
    tools["rotate"] = set_tool(redact=["value"])
    gateway = gateways(base_config(tools=tools))
    gateway.agent.propose("put", flag("old-password-77"))
    lag = target.lookups_lag()
    probed = gateway.agent.propose("rotate", flag("new-password-88"), wait=0)
    gateway.operator.wait_until(probed, lambda op: op["probes"])
    lag.release()
    gateway.operator.wait_for_state(probed, "outcome_verified")
    target.drop_reply()
    looked_up = gateway.agent.propose("set", flag("new-password-99"))

    assert gist(looked_up) == VERIFIED and looked_up.json()["steps"][0]["applied_by"] == "lookup"
    assert "-password-" not in everything_kept(gateway)


def test_agent_can_confirm_no_guess_at_what_a_compensation_fetched(gateways, target):
    tools = undoable_tools()
    again = {"tool": "copy", "arguments": flag("${args.value}", "copy")}
    tools |= {"put": merged(tools["put"], {"compensate": again}), "copy": set_tool()}
    tools["copy"] |= {"resource": "${sha256(args.value)}", "cost": "${int(args.value) * 3}"}
    config = base_config(tools=tools, not_secret=["PAYMENTS_KEY", "PAYMENTS_READ_KEY"])
    gateway = gateways(config)
    agent = gateway.agent
    gateway.caller("agent-2").propose("put", flag("493817"))
    made = agent.propose("set", flag("mine")).json()
    undone = agent.act(made, "compensate").json()
    copied = agent.act(undone, "compensate").json()

    assert values(target) + values(target, "copy") == ["493817", "mine", "493817", "493817"]
    for each in undone, copied:
        true, told = gateway.auditor.get(each), everything_told(agent, each)
        digest = sha256(rfc8785.dumps(true["manifest"])).hexdigest()
        assert true["manifest_digest"] == f"sha256:{digest}"
        telling = "493817", digest, sha256(b"493817").hexdigest(), str(493817 * 3)
        assert [each for each in telling if each in told] == []

    def can_be_recomputed(event_type):
        """From the right guess at its data, and the hash before it, which the agent is shown."""
        events = gateway.fleet_operator.read("/v1/events?limit=500")["items"]
        by_seq = {each["seq"]: each for each in events}
        event = next(each for each in gateway.auditor.events(made) if each["type"] == event_type)
        at_ms = round(datetime.fromisoformat(event["at"]).timestamp() * 1000)
        heading = event["seq"], at_ms, event_type, "acme", made["id"], event["state"]
        data = sha256(encode({"type": event_type, **event["data"]})).hexdigest()
        return link(by_seq[event["seq"] - 1]["hash"], heading, data) == event["hash"]

    assert list(map(can_be_recomputed, ["verified", "pre_read", "probed"])) == [True, False, False]

    written_back = agent.propose("put", flag(undone["result"]["value"]["value"]))
    assert (written_back.status_code, values(target)[-1]) == (422, "493817")


def test_error_of_a_read_is_not_quoted_to_the_agent(gateways, target):
    gateway = gateways(base_config(tools=undoable_tools()))
    agent, said = gateway.agent, {"error": "row of globex"}
    down = target.answer(500, said, method="GET", times=None)
    unread = agent.propose("set", flag("on")).json()
    probed = agent.wait_until(agent.propose("put", flag("on"), wait=0), lambda op: op["probes"])
    target.drop_reply()
    lost = agent.propose("put", flag("on", "b"), wait=0)
    looked_up = agent.wait_until(lost, lambda op: op["steps"][0]["last_lookup"])
    down.release()

    assert unread["reasons"][0]["code"] == "precondition_unknown"
    assert "globex" not in str([[each, agent.events(each)] for each in (unread, probed, looked_up)])
    assert "globex" in str(gateway.auditor.events(probed))


@pytest.mark.parametrize("echo", ["4000056655665556", "4000 0566 5566 5556", "4000-0566-5566-5556"])
def test_compensation_that_sends_no_secret_shows_no_echo_of_one(gateways, target, echo):
    undo = {"tool": "refund_it", "arguments": flag("refunded")}
    tools = {
        "charge": resource_tool(redact=["value"], compensate=undo),
        "refund_it": resource_tool(validation="none"),
    }
    gateway = gateways(base_config(tools=tools))
    made = gateway.agent.propose("charge", flag("4000056655665556"))
    target.answer(200, {"card": echo}, commit=True)

    undone = gateway.agent.act(made, "compensate")

    assert (undone.status_code, undone.json()["result"]) == (200, {"card": "[redacted]"})
    assert echo not in everything_kept(gateway)


@pytest.mark.parametrize("resource", ["${args.value}", "${sha256(args.value)}"])
def test_redacted_value_is_no_resource_of_its_compensation(gateways, target, resource):
    undo = {"tool": "revoke", "arguments": flag("${args.value.upperAscii()}")}
    revoke = resource_tool(resource=resource, effect_key="${args.name}/${args.value}")
    tools = {"issue": resource_tool(redact=["value"], compensate=undo), "revoke": revoke}
    gateway = gateways(base_config(tools=tools))
    agent = gateway.agent
    made = agent.propose("issue", flag("voucher-4938"))
    held = target.hold_request()
    undoing = agent.act(made, "compensate", wait=0)
    target.wait_for_fault(held)
    kept = everything_kept(gateway)
    rival = agent.propose("revoke", flag("VOUCHER-4938", "b"), wait=0).json()

    assert "voucher-4938" not in kept.lower() and sha256(b"VOUCHER-4938").hexdigest() not in kept
    assert (rival["state"], len(target.mutations)) == ("dispatch_pending", 2)
    held.release()
    agent.wait_for_state(rival, "outcome_verified")
    assert agent.get(undoing)["verified"] and values(target)[-1] == "VOUCHER-4938"
