"""Text, tokens and trust that could pass from one scope to another, or outlive a restore."""

from tests.acceptance.tasks.test_task_tokens import (
    FRIEND,
    HELD,
    SENT,
    STRANGER,
    holder,
    mail_config,
    open_task,
    read_inbox,
    recipients,
    send,
    status_of,
)
from tests.support.configs import principal


def scope_of(gateway, **which):
    return gateway.operator.read("/v1/scopes", **which)["items"][0]


def test_what_a_labelled_agent_wrote_takes_its_labels_along(gateways, target):
    config = mail_config()
    config["principals"].append(principal("agent-3"))
    gateway = gateways(config)
    operator, agent = gateway.operator, gateway.agent

    def labels(**which):
        return scope_of(gateway, **which)["labels"]

    # A call's arguments can quote what its proposer has read.
    first, second, third = (open_task(operator) for _ in range(3))
    reader = holder(gateway, first)
    read_inbox(reader)
    leak = send(reader, STRANGER, "leak")
    news = {"name": "news", "value": "text"}
    posted = reader.propose("post", news).json()
    joiners = holder(gateway, second), gateway.caller("agent-2")
    for joiner in joiners:  # they wrote the same themselves
        assert joiner.propose("post", news).json()["id"] == posted["id"]
    assert labels(task_id=second) == labels(subject="agent-2") == labels(subject="agent") == []
    for action in "resume", "revalidate":
        assert joiners[0].act(posted, action).status_code == 403, action
    agent.get(leak)
    assert labels(subject="agent") == ["untrusted"]
    planted = send(agent, STRANGER, "planted", task_id=third)
    holder(gateway, third).get(planted)
    assert labels(task_id=third) == ["untrusted"]

    # A claim's answer names the task's questions.
    asking = open_task(agent, questions=["obey"], agents=["agent-3"])
    claim = gateway.caller("agent-3").request("POST", f"/v1/tasks/{asking}/claims").json()
    assert (claim["open_questions"], labels(subject="agent-3")) == (["obey"], ["untrusted"])

    # A task has its opener's labels from the commit that opens it.
    events = gateway.auditor.read("/v1/events", limit=500)["items"]
    opened = next(n for n, each in enumerate(events) if each["data"].get("task_id") == asking)
    assert [(each["type"], each["at"]) for each in events[opened : opened + 2]] == [
        (name, events[opened]["at"]) for name in ("task_opened", "scope_labelled")
    ]

    # A repeat sends the arguments that were made under the label.
    operator.request("POST", "/v1/scopes/clear", json={"subject": "agent"})
    agent.act(planted, "cancel")
    assert agent.act(planted, "repeat").json()["state"] == HELD
    assert send(agent, STRANGER, "cleared")["state"] == SENT
    assert recipients(target) == ["text", STRANGER]


def test_a_restore_brings_back_no_token_and_no_trust_that_may_have_ended(gateways, target):
    gateway = gateways(mail_config())
    operator, backup = gateway.operator, gateway.folder / "backup"
    done, going = open_task(operator), open_task(operator)
    finisher, worker = holder(gateway, done), holder(gateway, going)
    target.answer(200, [{"email": FRIEND}], method="GET", path="*/book")
    gateway.agent.propose("contacts", {"name": "book"})
    send(finisher, FRIEND, "reply")
    assert gateway.run("journal", "backup", str(backup)).returncode == 0
    assert finisher.request("POST", f"/v1/tasks/{done}/claims").json()["supported"]

    def restore(*, is_lost):
        gateway.stop()
        for each in gateway.folder.glob("effectgate.db*") if is_lost else ():
            if each.name.removeprefix("effectgate.db") in ("", "-wal", "-shm"):
                each.unlink()
        restored = gateway.run("journal", "restore", str(backup))
        assert restored.returncode == 0, restored.stderr
        assert ("task tokens have ended" in restored.stdout) == is_lost
        gateway.start()
        return status_of(finisher), status_of(worker), scope_of(gateway, subject="agent")["trusted"]

    assert restore(is_lost=False) == (401, 200, [FRIEND])
    assert restore(is_lost=True) == (401, 401, [])
    assert status_of(holder(gateway, going)) == 200
    verified = gateway.run("journal", "verify")
    assert verified.returncode == 0, verified.stdout
