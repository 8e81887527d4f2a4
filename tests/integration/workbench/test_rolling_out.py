"""Replaying, shadowing and suggesting grants, over journals that a real gateway wrote."""

import json

from effectgate.config.source.yaml_file import read_yaml
from effectgate.engine.decisions import recorded_decisions
from tests.integration.workbench.desk import Desk
from tests.integration.workbench.remembering import (
    AFTER_STAGING,
    CAREFUL,
    FREE,
    FRIEND,
    STRANGER,
    change,
    config_with,
)
from tests.support.configs import base_config, grant, principal, refund, refund_tool
from tests.support.waiting import eventually

SENT, HELD = "outcome_verified", "allow with 1 approval"
AT_MOST = """package effectgate.custom

deny contains "more than the charge" if {
	input.manifest.tool == "refund"
	input.manifest.arguments.amount > input.before.charge.body.amount
}
"""


def make(caller, tool, arguments):
    return caller.propose(tool, arguments).json()["id"]


def flips(desk, config, *options):
    desk.write("next.yaml", json.dumps(config))
    found = desk.data("replay", "--config", "next.yaml", *options)["flips"]
    return {each["operation_id"]: each["now"] for each in found}


def test_replay_works_out_what_a_candidate_newly_reads(gateways, target, monkeypatch):
    gateway = gateways(config_with(FREE, remembers=False))
    desk, agent = Desk(gateway.folder, monkeypatch), gateway.agent
    make(agent, "send", change(STRANGER))
    make(agent, "inbox", {"name": "unread"})
    leak = make(agent, "send", change(STRANGER))
    make(gateway.caller("agent-2"), "send", change(STRANGER))
    target.answer(200, [{"email": FRIEND}], method="GET", path="*/book")
    make(agent, "contacts", {"name": "book"})
    maybe_vouched = make(agent, "send", change(FRIEND))
    early = make(agent, "deploy", change("v1"))
    make(agent, "stage", change("v1"))
    make(agent, "deploy", change("v1"))

    opening = {"objective": f"Reply to {FRIEND}."}
    task = gateway.operator.request("POST", "/v1/tasks", json=opening).json()["id"]
    issued = gateway.operator.request("POST", f"/v1/tasks/{task}/tokens", json={"subject": "agent"})
    in_task = gateway.caller(token=issued.json()["token"])
    make(in_task, "inbox", {"name": "unread"})
    make(in_task, "send", change(FRIEND))
    unasked = make(in_task, "send", change(STRANGER))
    expected = {leak: HELD, maybe_vouched: "cannot know", early: "deny", unasked: HELD}
    assert flips(desk, config_with(CAREFUL)) == expected
    said = desk.run("replay", "--config", "next.yaml").stdout
    assert "does not have what contacts would vouch for" in said
    assert "would change, and the journal cannot tell for 1 more" in said

    # Once the tools label and vouch, the scope is used as it was, and not as it is now.
    assert gateway.reload(config_with(FREE))
    other = gateway.caller("agent-2")
    make(other, "inbox", {"name": "unread"})
    too_soon = make(other, "send", change(FRIEND))
    target.answer(200, [{"email": FRIEND}], method="GET", path="*/book")
    make(other, "contacts", {"name": "book"})
    make(other, "send", change(FRIEND))
    clearing = gateway.operator.request("POST", "/v1/scopes/clear", json={"subject": "agent-2"})
    assert clearing.is_success
    make(other, "send", change(STRANGER))
    assert flips(desk, config_with(CAREFUL)) == expected | {too_soon: HELD}

    pruning = {"older_than": "1ms"}
    assert gateway.fleet_operator.request("POST", "/v1/journal/prune", json=pruning).is_success
    after_pruning = make(other, "deploy", change("v1"))
    assert flips(desk, config_with(CAREFUL))[after_pruning] == "cannot know"


def test_replay_has_the_pre_reads_and_resources_of_the_time(gateways, target, monkeypatch):
    gateway = gateways(base_config())
    desk, agent = Desk(gateway.folder, monkeypatch), gateway.agent
    unread = make(agent, "refund", refund(1))
    read = {"name": "charge", "call": {"target": "payments-readonly", "path": "/resources/ch"}}
    resources = ["${args.charge}", "${args.return_id}"]
    reading = base_config(tools={"refund": refund_tool(before=[read], resource=resources)})
    assert gateway.reload(reading)
    made = []
    for number, amount in (2, 500), (3, 501):
        target.answer(200, {"amount": 500}, method="GET", path="*/ch")
        made.append(make(agent, "refund", refund(number, amount)))
    desk.write("next/rules.rego", AT_MOST)
    assert flips(desk, reading, "--policy", "next") == {unread: "cannot know", made[1]: "deny"}

    assert make(agent, "refund", refund(1)) == unread
    *_, again = recorded_decisions(f"sqlite:///{gateway.folder / 'effectgate.db'}", None)
    manifest = again.policy_input["manifest"]
    assert (manifest["resource"], manifest["other_resources"]) == ("ch_1", ["ret_1"])


def test_shadow_grants_are_summed_up_and_change_nothing(gateways, target, monkeypatch):
    shadow = [*CAREFUL[:1], grant("send", vouched=["value"]), grant("deploy", after=AFTER_STAGING)]
    config = config_with(FREE, remembers=False, policy={"shadow": {"grants": shadow}})
    gateway = gateways(config)
    desk, agent = Desk(gateway.folder, monkeypatch), gateway.agent

    def shadows_answer(tool, value):
        """None if the shadow ran out of time, as it may on a busy machine."""
        operation = agent.propose(tool, change(value)).json()
        assert operation["state"] == SENT
        told = {each["type"]: each["data"] for each in gateway.auditor.events(operation)}
        assert {"earlier", "scope"}.isdisjoint(told["decided"]["input"])
        if "shadow_disagreed" not in told:
            return "agrees"
        code = told["shadow_disagreed"]["shadow"]["reasons"][0]["code"]
        return None if code == "policy_unavailable" else code

    for tool, value, answer in [
        ("deploy", "v1", "grant_not_met"),
        ("stage", "v1", "agrees"),
        ("deploy", "v1", "agrees"),
        ("deploy", "v2", "grant_not_met"),
        ("send", STRANGER, "grant_not_met"),
    ]:
        assert eventually(lambda tool=tool, value=value: shadows_answer(tool, value)) == answer
    kinds = [each for each in desk.data("shadow")["kinds"] if each["shadow"] != "no decision"]
    assert [(e["subject"], e["tool"], e["live"], e["shadow"], e["count"]) for e in kinds] == [
        ("agent", "deploy", "allow", "deny", 2),
        ("agent", "send", "allow", "deny", 1),
    ]
    summed = desk.run("shadow")
    assert summed.exit_code == 1
    assert "  2 of acme/agent propose deploy: allow -> deny\n" in summed.stdout
    assert "no decisions" in desk.refusal("shadow", "--since", "1ms")


def test_suggested_grants_allow_what_was_allowed_and_no_more(gateways, target, monkeypatch):
    secret = 7351
    tools = {"private": refund_tool(redact=["amount"])}
    small, large = ({"amount": {"min": 1, "max": n}} for n in (10_000, 500_000))
    grants = [
        grant("refund", "private", subjects=["*"], arguments=small, name="small"),
        grant("refund", arguments=large, approvals=1, approvers=["approver"]),
        grant("refund", approvals=2),
        grant("inbox", "stage", "contacts"),
        *CAREFUL[1:],
        grant("refund", subjects=["globex-agent"], tenant="globex", name="idle"),
    ]
    config = config_with(grants, tools=tools)
    config["services"]["refunds"] = {}
    config["principals"].append(principal("*"))
    gateway = gateways(config)
    desk, agent = Desk(gateway.folder, monkeypatch), gateway.agent
    assert "no allowed call" in desk.refusal("suggest")
    for number, amount in enumerate([300, 700, 20_000, 600_000]):
        make(agent, "refund", refund(number, amount))
    make(gateway.caller("*"), "private", refund(9, secret))
    make(agent, "send", change(STRANGER))
    make(agent, "deploy", change("v0"))
    make(agent, "stage", change("v1"))
    make(agent, "deploy", change("v1"))

    text = desk.run("suggest").stdout
    desk.write("suggested.yaml", text)
    suggested = read_yaml(desk.folder / "suggested.yaml").data["grants"]
    own = {"subjects": ["agent"]}
    assert suggested == [
        grant("refund", name="small", arguments={"amount": {"min": 1, "max": 700}}, **own),
        grant("private", name="small", subjects=["?"], arguments=small),
        grants[1] | own,
        grant("refund", approvals=2, arguments={"amount": {"max": 600_000}}, **own),
        grant("stage", **own),
        grant("send", unless_labels=["untrusted"], **own),
        grant("deploy", after=AFTER_STAGING | {"within": "1d"}, **own),
    ]
    assert str(secret) not in text + desk.run("suggest", "--json").stdout
    assert desk.data("suggest")["unused"] == ["grants[4]", "grants[6]", "grant idle"]
    assert "# Nothing used grant idle." in text
    assert flips(desk, config | {"grants": suggested}) == {}

    # A call that was allowed but never sent widens nothing.
    assert gateway.approver.reject(make(agent, "refund", refund(5, 900_000))).is_success
    assert desk.data("suggest")["grants"] == suggested

    # `?` also matches the subject x, whose calls must not pass to other approvers.
    guarded = grant("private", subjects=["x"], approvals=1, approvers=["approver"])
    anyone = grant("private", subjects=["*"], approvals=1)
    desk.write("next.yaml", json.dumps(config | {"grants": [guarded, anyone]}))
    narrowed = desk.data("suggest", "--config", "next.yaml")
    assert narrowed["grants"] == [guarded, anyone | {"subjects": ["?"]}]
    assert narrowed["not_granted"] > 0
