"""Task tokens, and the operator's view of scopes, with sends counted at the target."""

import json

from effectgate_journal.commands.tasks import MOST_TOKENS
from tests.acceptance.console.visitor import Visitor
from tests.support.configs import base_config, grant, principal, read_tool, resource_tool
from tests.support.waiting import eventually

FRIEND, STRANGER = "bob@example.com", "eve@example.net"
SENT, HELD = "outcome_verified", "awaiting_approval"


def mail_config(**overrides):
    tools = {
        "refund": None,
        "inbox": read_tool(labels=["untrusted"]),
        "contacts": read_tool(vouches="response.body.map(c, c.email)"),
        "send": resource_tool(),
        "post": resource_tool(effect_key="${args.name}"),
    }
    grants = [
        grant("inbox", "contacts", "post"),
        grant("send", approvals=1),
        grant("send", unless_labels=["untrusted"]),
        grant("send", vouched=["value"]),
    ]
    config = base_config(tools=tools, grants=grants, **overrides)
    config["principals"].append(principal("agent-boss", roles=["agent", "operator"]))
    return config


def open_task(opener, **body):
    return opener.request("POST", "/v1/tasks", json=body).json()["id"]


def issue(issuer, task, subject="agent", **fields):
    return issuer.request("POST", f"/v1/tasks/{task}/tokens", json={"subject": subject, **fields})


def holder(gateway, task, subject="agent", **fields):
    return gateway.caller(token=issue(gateway.operator, task, subject, **fields).json()["token"])


def send(agent, to, name, **fields):
    return agent.propose("send", {"name": name, "value": to}, **fields).json()


def read_inbox(agent):
    return agent.propose("inbox", {"name": "unread"}).json()


def status_of(caller, path="/v1/halts"):
    return caller.request("GET", path).status_code


def recipients(target):
    return [each.json["value"] for each in target.mutations]


def test_another_replica_takes_the_token_and_authorises_its_waiting_call(
    gateways, target, postgres_url
):
    first, second = gateways.fleet(2, mail_config(journal={"url": postgres_url}))
    task = open_task(first.operator, objective=f"Answer {FRIEND}.")
    token = issue(first.operator, task).json()["token"]
    here, there = first.caller(token=token), second.caller(token=token)

    assert read_inbox(there)["task_id"] == task
    leak = send(here, STRANGER, "leak")
    assert (leak["state"], send(here, FRIEND, "reply")["state"]) == (HELD, SENT)
    assert send(first.agent, STRANGER, "unlabelled-subject")["state"] == SENT
    unknown = send(here, "cy@example.org", "unknown")
    assert unknown["state"] == HELD
    first.stop()

    assert there.act(leak, "resume").json()["state"] == HELD
    second.approver.approve(leak)
    there.wait_for_state(leak, SENT)

    # Only the task's scope can release this one, since the subject's trusts nobody.
    target.answer(200, [{"email": "cy@example.org"}], method="GET", path="*/book")
    there.propose("contacts", {"name": "book"})
    there.act(unknown, "resume")
    there.wait_for_state(unknown, SENT)
    assert recipients(target) == [FRIEND, STRANGER, STRANGER, "cy@example.org"]


def test_a_token_is_confined_to_its_task_and_ends_with_it(gateways, target):
    gateway = gateways(mail_config())
    operator, agent = gateway.operator, gateway.agent
    one, two = open_task(operator), open_task(operator, agents=["agent", "agent-boss"])

    refusals = [
        issue(agent, one),
        issue(gateway.approver, one),
        issue(gateway.caller("globex-operator"), one),
        *(issue(operator, one, each) for each in ("approver", "globex-agent", "oidc:ann")),
        issue(operator, two, "agent-2"),
        *(issue(operator, one, expires_in=each) for each in ("0s", "8d")),
    ]
    assert [each.status_code for each in refusals] == [403, 403, 404, 422, 422, 422, 422, 400, 400]

    made = issue(operator, one).json()
    first, second = gateway.caller(token=made["token"]), holder(gateway, two)
    boss = holder(gateway, two, "agent-boss")
    assert (issue(boss, two).status_code, status_of(boss, "/v1/scopes")) == (403, 403)
    assert first.request("POST", "/v1/tasks", json={}).status_code == 403
    assert send(first, FRIEND, "elsewhere", task_id=two)["code"] == "forbidden"
    for forged in made["token"].replace(one, two), made["token"][:-8] + "0" * 8:
        assert status_of(gateway.caller(token=forged)) == 401

    own, others = send(first, FRIEND, "one"), [send(second, FRIEND, "two"), read_inbox(agent)]
    assert [each["id"] for each in first.operations()] == [own["id"]]
    assert first.operations(task_id=two) == []
    assert [each["id"] for each in first.read("/v1/tasks")["items"]] == [one]
    assert status_of(first, f"/v1/tasks/{two}") == 404
    for each in others:
        for view in "", "/events", "/receipt":
            assert status_of(first, f"/v1/operations/{each['id']}{view}") == 404
        assert first.act(each, "repeat").status_code == 404

    # An effect happens once, whichever task asks. The second task can follow it, and not undo it.
    posted = second.propose("post", {"name": "news", "value": "text"}).json()
    joined = first.propose("post", {"name": "news", "value": "text"}).json()
    assert (joined["id"], first.get(joined)["task_id"]) == (posted["id"], two)
    assert first.act(joined, "compensate").status_code == 403
    twin = send(first, FRIEND, "two")
    assert twin["code"] == "possible_duplicate"
    assert first.act(twin["operation_id"], "repeat").json()["task_id"] == one
    assert recipients(target) == [FRIEND, FRIEND, "text", FRIEND]

    brief = holder(gateway, one, expires_in="1ms")
    eventually(lambda: status_of(brief) == 401, "the token to expire")
    small = open_task(operator, budget={"operations": 1})
    spender = holder(gateway, small)
    last = read_inbox(spender)
    assert read_inbox(spender)["code"] == "budget_exhausted"
    assert spender.get(last)["terminal"]
    statuses = [issue(operator, one).status_code for _ in range(MOST_TOKENS)]
    assert statuses == [201] * (MOST_TOKENS - 1) + [429]  # the expired one takes no place

    gateway.restart(kill=True)
    assert status_of(first) == 200
    secret = made["token"].rpartition("-")[2]
    stored = b"".join(each.read_bytes() for each in gateway.folder.glob("effectgate.db*"))
    assert one.encode() in stored and secret.encode() not in stored and secret not in gateway.log

    assert first.request("POST", f"/v1/tasks/{one}/claims").json()["supported"]
    assert (status_of(first), issue(operator, one).status_code) == (401, 409)

    read_inbox(second)
    waiting = send(second, STRANGER, "waiting")
    config = mail_config()
    config["principals"][0]["roles"] = ["auditor"]
    assert gateway.reload(config)
    assert (status_of(second), status_of(boss)) == (401, 200)
    gateway.approver.approve(waiting)
    operator.wait_for_state(waiting, "denied")
    operator.request("POST", f"/v1/tasks/{two}/cancel")
    assert (status_of(boss), len(target.mutations)) == (401, 4)
    verified = gateway.run("journal", "verify")
    assert verified.returncode == 0, verified.stdout


def test_an_agents_text_is_never_trusted_and_only_an_operator_clears_its_labels(gateways, target):
    gateway = gateways(mail_config())
    operator, agent = gateway.operator, gateway.agent
    before = open_task(agent, objective=f"Write to {STRANGER}")
    target.answer(200, [{"email": FRIEND}], method="GET", path="*/book")
    agent.propose("contacts", {"name": "book"})
    read_inbox(agent)
    after = open_task(agent, input={"to": STRANGER})
    noted, clean = open_task(operator), open_task(operator)
    agent.request("POST", f"/v1/tasks/{noted}/observations", json={"statement": STRANGER})
    for task in before, noted:
        assert send(holder(gateway, task), STRANGER, task)["state"] == HELD

    listed = gateway.auditor.read("/v1/scopes")["items"]
    assert {each["id"]: each["labels"] for each in listed} == {
        each: ["untrusted"] for each in ("agent", before, after, noted)
    }
    assert operator._items("/v1/scopes", limit=1) == listed
    assert gateway.caller("globex-operator").read("/v1/scopes")["items"] == []
    shown = gateway.run("scopes", "show", "--subject", "agent", subject="approver").stdout
    assert "untrusted" in shown and FRIEND in shown
    assert after in gateway.run("scopes", "list", subject="operator").stdout
    assert "objective" in gateway.run("scopes", "show", "--task", after, subject="operator").stdout
    unnamed = gateway.run("scopes", "clear", subject="operator")
    assert unnamed.returncode == 2 and "--subject NAME or --task ID" in unnamed.stderr

    for who, body, status in [
        ("agent", {"subject": "agent"}, 403),
        ("auditor", {"subject": "agent"}, 403),
        ("globex-operator", {"subject": "agent", "tenant": "acme"}, 403),
        ("globex-operator", {"task_id": after}, 404),
        ("operator", {"subject": "agnet"}, 404),
        ("operator", {}, 400),
        ("fleet-operator", {"subject": "agent"}, 400),
    ]:
        refused = gateway.caller(who).request("POST", "/v1/scopes/clear", json=body)
        assert refused.status_code == status, (who, body)
    assert send(agent, STRANGER, "still-labelled")["state"] == HELD

    cleared = gateway.run("scopes", "clear", "--subject", "agent", "--json", subject="operator")
    assert (json.loads(cleared.stdout)["labels"], json.loads(cleared.stdout)["trusted"]) == ([], [])
    assert send(holder(gateway, after), STRANGER, "opened-while-labelled")["state"] == HELD
    assert target.mutations == []
    assert send(agent, STRANGER, "cleared")["state"] == SENT

    visitor, page = Visitor(gateway, "operator"), f"/console/scope?task_id={noted}"
    assert page in visitor.get("/console/scopes").text
    assert "<code>untrusted</code>" in visitor.get(page).text
    done = visitor.post("/console/scope", **visitor.hidden_fields(page))
    assert "It has no labels" in visitor.get(done.headers["location"]).text

    token = gateway.run("token", "task", clean, "--subject", "agent", subject="operator").stdout
    assert send(gateway.caller(token=token.strip()), STRANGER, "new-task")["state"] == SENT
