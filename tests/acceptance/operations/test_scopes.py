"""Labels and trusted values on real gateways, with sends counted at the target."""

import json
import sqlite3
from contextlib import closing

from effectgate.engine.decisions import recorded_decisions
from effectgate_journal.model.scopes import MOST_VALUES
from tests.support.callers import at_once
from tests.support.configs import base_config, grant, principal, read_tool, resource_tool

RULES = """package effectgate

needs_approval if {
	input.manifest.tool == "send"
	"untrusted" in input.scope.labels
	not input.manifest.arguments.value in input.scope.trusted
}

default approvals := 0

approvals := 1 if needs_approval

decision := {"allow": true, "approvals_required": approvals}
"""
FRIEND, STRANGER = "bob@example.com", "eve@example.net"
SENT, HELD = "outcome_verified", "awaiting_approval"


def mail_config(**overrides):
    tools = {
        "refund": None,
        "inbox": read_tool(labels=["untrusted"]),
        "contacts": read_tool(vouches="response.body.map(c, c.email)"),
        "post": resource_tool(labels=["untrusted"], effect_key="${args.name}"),
        "bare": resource_tool(),
        "send": resource_tool(repeat_window="0s"),
    }
    grants = [
        grant("inbox", "contacts", "post", "bare"),
        grant("send", approvals=1),
        grant("send", unless_labels=["untrusted"]),
        grant("send", vouched=["value"]),
    ]
    config = base_config(tools=tools, grants=grants, **overrides)
    config["principals"] += [principal(f"agent-{n}") for n in range(3, 9)]
    return config


def send(agent, to, name="mail", **fields):
    return agent.propose("send", {"name": name, "value": to}, **fields).json()


def labels(agent):
    """What the policy would be told now. A dry run shows no answer, so it labels nothing."""
    body = {"tool": "send", "arguments": {"name": "trial", "value": STRANGER}}
    decision = agent.request("POST", "/v1/decisions", json=body).json()["decision"]
    return ["untrusted"] * decision["approvals_required"]


def read_contacts(agent, target, *addresses, status=200):
    target.answer(status, [{"email": each} for each in addresses], method="GET", path="*/book")
    return agent.propose("contacts", {"name": "book"}).json()


def recipients(target):
    return [each.json["value"] for each in target.mutations]


def verifies(gateway):
    verified = gateway.run("journal", "verify")
    assert verified.returncode == 0, verified.stdout + verified.stderr


def test_what_an_agent_has_read_decides_what_it_may_send(gateways, target):
    gateway = gateways(mail_config())
    agent, other = gateway.agent, gateway.caller("agent-2")
    assert send(agent, STRANGER)["state"] == SENT

    # The label is there while the read is still at its target, and an error labels like an answer.
    held = target.hold_reply(method="GET", path="*/unread")
    reading = agent.propose("inbox", {"name": "unread"}, wait=0)
    target.wait_for_fault(held)
    leak = send(agent, STRANGER, "leak")
    assert leak["state"] == HELD
    held.release()
    agent.wait_for_state(reading, "failed")
    assert labels(other) == []

    assert read_contacts(agent, target, STRANGER, status=403)["state"] == "failed"
    early = send(agent, FRIEND, "early")
    assert read_contacts(agent, target, FRIEND, target.read_key)["state"] == "answered"
    read_contacts(other, target, STRANGER)
    assert (early["state"], send(agent, FRIEND)["state"]) == (HELD, SENT)
    agent.act(early, "resume")
    agent.wait_for_state(early, SENT)

    task = agent.request("POST", "/v1/tasks", json={"objective": f"write to {STRANGER}"}).json()
    assert send(agent, STRANGER, "in-task", task_id=task["id"])["state"] == HELD
    opening = {"objective": "what the inbox said", "agents": ["agent", "agent-3"]}
    shared, reader = agent.request("POST", "/v1/tasks", json=opening), gateway.caller("agent-3")
    reader.read(f"/v1/tasks/{shared.json()['id']}")
    assert labels(reader) == ["untrusted"]
    gateway.restart(kill=True)
    assert send(agent, STRANGER, "restarted")["state"] == HELD
    assert recipients(target) == [STRANGER, FRIEND, FRIEND]
    gateway.approver.approve(leak)
    agent.wait_for_state(leak, SENT)

    # Each decision can be replayed on its scope as it was, and no event shows a trusted value.
    url = f"sqlite:///{gateway.folder}/effectgate.db"
    seen = [
        each.policy_input["scope"]
        for each in recorded_decisions(url, None)
        if each.operation_id == early["id"]
    ]
    common = {"kind": "subject", "id": "agent", "labels": ["untrusted"]}
    assert seen[0] == {**common, "version": 1, "trusted": []}
    assert seen[-1] == {**common, "version": 2, "trusted": [FRIEND]}
    events = gateway.auditor.read("/v1/events", limit=500)["items"]
    of_scopes = [each for each in events if each["type"] in ("decided", "scope_vouched")]
    assert "scope_vouched" in {each["type"] for each in of_scopes}
    assert FRIEND not in json.dumps(of_scopes)
    verifies(gateway)

    gateway.stop()
    with closing(sqlite3.connect(gateway.folder / "effectgate.db")) as database, database:
        assert not any(
            target.read_key in row for (row,) in database.execute("SELECT data FROM events")
        )
        database.execute("UPDATE scopes SET document = replace(document, 'untrusted', 'other')")
    assert "do not explain" in gateway.run("journal", "verify").stdout


def test_rego_is_told_no_value_that_is_secret_or_does_not_fit(gateways, target):
    config = mail_config(policy={"rego": "policy"}) | {"grants": []}
    config["tools"]["contacts"]["redact"] = ["name"]
    config["tools"]["send"]["redact"] = ["value"]
    gateway = gateways(config, files={"policy/rules.rego": RULES})
    agent, many = gateway.agent, [f"{n}@example.org" for n in range(MOST_VALUES + 10)]
    agent.propose("inbox", {"name": "unread"})
    target.answer(200, {"not": "a list"}, method="GET")
    assert agent.propose("contacts", {"name": "other"}).json()["state"] == "answered"
    assert read_contacts(agent, target, "book@example.com", *many)["state"] == "answered"
    wanted = "book@example.com", many[-1], many[1]
    assert [send(agent, each)["state"] for each in wanted] == [HELD, HELD, SENT]
    assert recipients(target) == [many[1]]
    assert gateway.run("journal", "export", "export").returncode == 0
    lines = (gateway.folder / "export").read_text().splitlines()
    assert [each for each in lines if many[1] in each and "attempt_finished" not in each] == []
    assert gateway.run("journal", "verify", "export").returncode == 0


def test_every_way_to_see_an_answer_labels_the_scope_that_sees_it(gateways, target):
    config = mail_config()
    config["tools"]["post"]["labels"] = []
    gateway = gateways(config)
    post = {"name": "topic", "value": "v"}
    ways = {
        "status": lambda agent, op: agent.get(op),
        "list": lambda agent, op: agent.operations(),
        "events": lambda agent, op: agent.events(op),
        "receipt": lambda agent, op: agent.read(f"/v1/operations/{op['id']}/receipt"),
        "replay": lambda agent, op: agent.propose("bare", post, key="k"),
        "possible_duplicate": lambda agent, op: agent.propose("bare", post),
    }
    agents = {way: gateway.caller(f"agent-{n}") for n, way in enumerate(ways, 3)}
    made = {way: agent.propose("bare", post, key="k").json() for way, agent in agents.items()}
    original = gateway.agent.propose("post", post).json()

    # The tools gain their label only now, so that no scope has it from an attempt.
    config["tools"]["post"]["labels"] = config["tools"]["bare"]["labels"] = ["untrusted"]
    assert gateway.reload(config)
    for way, agent in agents.items():
        assert labels(agent) == [], way
        ways[way](agent, made[way])
        assert labels(agent) == ["untrusted"], way
    joiner = gateway.caller("agent-2")
    assert joiner.propose("post", post).json()["id"] == original["id"]
    assert (labels(joiner), labels(gateway.agent)) == (["untrusted"], [])
    assert len(target.mutations) == len(ways) + 1


def test_replicas_share_scopes_and_a_restore_sheds_no_label(gateways, target, postgres_url):
    config = mail_config(journal={"url": postgres_url})
    one, two = gateways.fleet(2, config)
    backup = one.folder / "backup"
    read_contacts(one.agent, target, FRIEND)
    assert one.run("journal", "backup", str(backup)).returncode == 0

    def race(n):
        if n == 5:
            return one.agent.propose("inbox", {"name": "unread"}).json()
        return send(two.agent, STRANGER, f"race-{n}")

    raced = at_once(race, range(10))
    assert {each["state"] for each in raced} <= {SENT, HELD, "failed"}
    events = one.auditor.read("/v1/events", limit=500)["items"]
    after = events[[each["type"] for each in events].index("scope_labelled") :]
    assert [each["operation_id"] for each in after if each["type"] == "attempt_started"] == [
        raced[5]["id"]
    ]
    assert (send(two.agent, STRANGER)["state"], send(two.agent, FRIEND)["state"]) == (HELD, SENT)
    assert recipients(target).count(STRANGER) == sum(each["state"] == SENT for each in raced)

    one.stop()
    two.stop()
    restored = one.run("journal", "restore", str(backup))
    assert restored.returncode == 0, restored.stderr
    one.start()
    assert (labels(one.agent), labels(one.caller("agent-2"))) == (["untrusted"], [])
    verifies(one)
