"""A task's text is masked where it is shown, and is judged as it was written."""

import json

import pytest

from tests.acceptance.operations.flags import flag, put_directly, undoable_tools
from tests.acceptance.tasks.calls import claim, look, open_task, post, refusal
from tests.support.configs import base_config, resource_tool

PIN = "pin-482913"
MASK = "[redacted]"


def config(redact=("value",), **overrides):
    return base_config(tools={"put": resource_tool(redact=list(redact))}, **overrides)


def write_everywhere(gateway, key=None):
    """A task with the PIN in each of its texts, and in its input under a name of its own."""
    agent, question = gateway.agent, f"is {PIN} new"
    task = open_task(agent, key, objective=f"Set {PIN}", input={"code": PIN}, questions=[question])
    said = {"statement": f"sent {PIN}", "source": f"sms {PIN}", "supports": f"uses {PIN}"}
    first = post(agent, task, "observations", **said).json()["id"]
    post(agent, task, "observations", id=f"saw {PIN}", derived_from=[first, f"mail {PIN}"])
    post(gateway.operator, task, "answers", question=question, answer=f"yes, {PIN}")
    post(agent, task, "claims", statement=f"it is {PIN}")
    return task, first


def feed(gateway):
    return gateway.auditor.read("/v1/events", limit=500)["items"]


def stored(gateway):
    return b"".join(each.read_bytes() for each in gateway.folder.glob("effectgate.db*"))


@pytest.mark.parametrize("written", ["encrypted", "in the clear"])
def test_text_is_masked_by_the_calls_that_follow_it(gateways, written):
    gateway = gateways(config() if written == "encrypted" else config(redact=()))
    task, first = write_everywhere(gateway, "k")
    assert gateway.reload(config())
    gateway.agent.propose("put", {"name": "a", "value": PIN}, task_id=task)
    post(gateway.operator, task, "cancel", reason=f"{PIN} has leaked")

    seen = look(gateway.auditor, task)
    assert (seen["objective"], seen["input"]) == (f"Set {MASK}", {"code": MASK})
    assert seen["observations"][0]["statement"] == f"sent {MASK}"
    assert seen["questions"][0]["answer"] == f"yes, {MASK}"
    assert seen["claim"]["statement"] == f"it is {MASK}"
    assert f"{MASK} has leaked" in seen["summary"] and "not its real value" in seen["summary"]
    events, export = json.dumps(feed(gateway)), gateway.run("journal", "export", "export.jsonl")
    assert all(f"{said} {MASK}" in events for said in ("Set", "sent", "yes,", "it is"))
    assert export.returncode == 0, export.stderr
    export = (gateway.folder / "export.jsonl").read_text()
    shown = json.dumps([seen, gateway.agent.read("/v1/tasks")]) + events + export
    assert PIN not in shown and task in export
    # In the clear, the default id was a plain digest of the observation.
    assert (first in shown) == (written == "encrypted")
    assert (PIN.encode() in stored(gateway)) == (written == "in the clear")
    assert open_task(gateway.agent, "k", objective=f"Set {PIN}", input={"code": PIN}) == task
    for what in (), ("export.jsonl",):
        assert gateway.run("journal", "verify", *what).returncode == 0


def test_input_is_shown_only_to_an_agent_that_has_yet_to_send_it(gateways, target):
    gateway = gateways(config())
    agent, given = gateway.agent, {"cards": [{"name": "a", "value": PIN}]}
    hidden = {"cards": [{"name": "a", "value": MASK}]}
    opening = {"objective": f"Set {PIN}", "input": given, "agents": ["agent"]}
    opened = gateway.operator.request("POST", "/v1/tasks", json=opening).json()
    task = opened["id"]
    assert (opened["input"], opened["objective"]) == (hidden, f"Set {MASK}")
    assert PIN not in json.dumps([look(gateway.approver, task), feed(gateway)])

    target.answer(400)
    for state in "failed", "outcome_verified":
        (card,) = look(agent, task)["input"]["cards"]
        assert agent.propose("put", card, task_id=task).json()["state"] == state

    assert [each.json for each in target.mutations] == [{"value": PIN}] * 2
    (card,) = look(agent, task)["input"]["cards"]
    assert card == hidden["cards"][0]
    assert refusal(agent.propose("put", card, task_id=task)) == (422, "invalid_arguments")


def test_encrypted_text_is_compared_as_it_was_written(gateways):
    gateway = gateways(config(redact=()))
    agent, against = gateway.agent, {"source": "bank", "contradicts": "safe"}
    task = open_task(agent, "k", input={"value": PIN}, questions=["why"])
    first = post(agent, task, "observations", **against).json()
    assert gateway.reload(config())

    again = post(agent, task, "observations", **against).json()
    retold = {"id": "summary", "contradicts": "safe", "derived_from": first["id"]}
    new, same = (post(agent, task, "observations", **retold).json() for _ in range(2))
    assert (again["id"], again["duplicate"], same["duplicate"]) == (first["id"], True, True)
    assert (new["duplicate"], new["evidence_revision"]) == (False, 1)
    assert refusal(post(agent, task, "observations", id="summary")) == (409, "wrong_state")
    assert look(agent, task)["evidence"][0]["contradicting"] == 1

    later = open_task(agent, "later", input={"value": PIN}, questions=[f"is {PIN} new"])
    (question,) = look(gateway.operator, later)["questions"]
    answered = post(gateway.operator, later, "answers", question=question["name"], answer="yes")
    assert answered.json()["questions"][0]["state"] == "resolved"
    assert gateway.reload(config(redact=()))
    assert open_task(agent, "later", input={"value": PIN}) == later
    other = {"json": {"input": {"value": "other"}}, "headers": {"Idempotency-Key": "later"}}
    assert refusal(agent.request("POST", "/v1/tasks", **other))[1] == "idempotency_key_reused"


@pytest.mark.parametrize("redact", [(), ("value",)], ids=["plain", "encrypted"])
def test_pre_reads_are_judged_unmasked_and_shown_to_no_agent(gateways, target, redact):
    def read(name):
        return {"target": "payments-readonly", "path": f"/resources/{name}"}

    probe = {
        "name": "exists",
        "for_each": "before.listed.body.names",
        "call": read("${item}"),
        "expect": "response.body.owner == before.listed.body.owner",
    }
    kind = {"before": [{"name": "listed", "call": read("all")}], "validation": {"probes": [probe]}}
    gateway = gateways(config(redact, task_kinds={"default": kind}))
    names = [target.read_key, "their-account"]
    target.answer(200, {"names": names, "owner": target.read_key}, method="GET")
    task = open_task(gateway.agent)
    gateway.restart(kill=True)
    target.answer(200, {"owner": target.read_key}, method="GET", times=2)

    judged = claim(gateway.agent, task)

    assert [each.path for each in target.lookups[1:]] == [f"/resources/{each}" for each in names]
    assert judged["confirmed"] == ["probe exists[0] passed", "probe exists[1] passed"]
    assert "their-account" not in json.dumps([judged, look(gateway.agent, task)])
    assert ("their-account" in json.dumps(feed(gateway))) == (not redact)
    assert target.read_key.encode() not in stored(gateway)


def test_the_total_cost_tells_an_agent_nothing_that_a_compensation_fetched(gateways, target):
    tools = undoable_tools()
    tools["put"]["cost"] = "${int(args.value)}"
    gateway = gateways(base_config(tools=tools))
    put_directly(target, "a", {"value": "493817"})
    task = open_task(gateway.agent, objective="change it")
    gateway.agent.propose("put", flag("7", "b"), task_id=task)
    made = gateway.agent.propose("set", flag("mine"), task_id=task)
    assert look(gateway.agent, task)["used"]["cost"] == 7

    assert gateway.agent.act(made, "compensate").status_code == 200

    assert look(gateway.agent, task)["used"]["cost"] is None
    assert ":493824" not in gateway.agent.request("GET", "/v1/tasks").text
    assert look(gateway.auditor, task)["used"]["cost"] == 493824
