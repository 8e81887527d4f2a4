"""Test cases that are sequences of calls, and their agreement with a real gateway."""

import json

from tests import ROOT
from tests.integration.workbench.desk import Desk
from tests.integration.workbench.remembering import CAREFUL, FRIEND, STRANGER, change, config_with
from tests.support.configs import refund

BOOK = {"status": 200, "body": [{"email": FRIEND}]}
INBOX = {"tool": "inbox", "arguments": {"name": "unread"}}
CONTACTS = {"tool": "contacts", "arguments": {"name": "book"}, "response": BOOK}
TASK = {"objective": f"Reply to {STRANGER}."}
HELD, DENIED = {"approvals": 1}, {"expect": "deny"}
OVER = {"expect": "deny", "reason": "limit_exceeded"}


def call(tool, value, name="it", **rest):
    return {"tool": tool, "arguments": change(value, name), **rest}


def refunding(charge, amount, number, **rest):
    return {"tool": "refund", "arguments": refund(charge, amount, return_id=f"r{number}"), **rest}


def write_cases(desk, *sequences):
    cases = [{"subject": "agent", "steps": steps} for steps in sequences]
    desk.write("a_test.yaml", json.dumps({"cases": cases}, indent=1))


def test_a_sequence_gets_the_answers_that_a_gateway_gives(gateways, target, monkeypatch):
    steps = [
        call("send", STRANGER),
        INBOX,
        call("send", FRIEND, "early", **HELD),
        call("send", STRANGER, "other", subject="agent-2"),
        CONTACTS,
        call("send", FRIEND),
        call("send", STRANGER, "leak", **HELD),
        call("send", STRANGER, "asked", task=TASK),
        INBOX | {"task": TASK},
        call("send", STRANGER, "again", task=TASK),
        call("send", FRIEND, "unasked", task=TASK, **HELD),
        call("deploy", "v1", **DENIED),
        call("stage", "v1"),
        call("deploy", "v2", **DENIED),
        call("deploy", "v1"),
        refunding(1, 600, 1),
        refunding(1, 401, 2, **OVER),
        refunding(1, 400, 3),
        refunding(2, 1, 4),
        refunding(3, 1, 5, **OVER),
        refunding(2, 1, 6),
        refunding(2, 1, 7),
        refunding(2, 1, 8, **OVER),
    ]
    gateway = gateways(config_with(CAREFUL))
    desk = Desk(gateway.folder, monkeypatch)
    write_cases(desk, steps)
    assert desk.run("test").stdout == "1 passed\n"

    task = gateway.operator.request("POST", "/v1/tasks", json=TASK).json()["id"]
    issued = gateway.operator.request("POST", f"/v1/tasks/{task}/tokens", json={"subject": "agent"})
    in_task = gateway.caller(token=issued.json()["token"])
    target.answer(200, BOOK["body"], method="GET", path="*/book")
    for step in steps:
        caller = in_task if "task" in step else gateway.caller(step.get("subject", "agent"))
        reply = caller.propose(step["tool"], step["arguments"])
        if "reason" in step:
            assert step["reason"] in reply.text, step
        else:
            got = reply.json()["state"] == "denied", reply.json()["state"] == "awaiting_approval"
            assert got == ("expect" in step, "approvals" in step), step


def test_outcomes_and_time_decide_what_later_steps_see(tmp_path, monkeypatch):
    desk = Desk(tmp_path, monkeypatch)
    desk.write("effectgate.yaml", json.dumps(config_with(CAREFUL, scopes={"label_lifetime": "1h"})))
    no_deploy = call("deploy", "v1", **DENIED)
    write_cases(
        desk,
        *(
            [call("stage", "v1", outcome=outcome), no_deploy]
            for outcome in ("failed", "unknown", "not_applied", "compensated")
        ),
        [call("stage", "v1"), {"wait": "24h"}, call("deploy", "v1"), {"wait": "1s"}, no_deploy],
        [INBOX, {"wait": "59m"}, call("send", FRIEND, **HELD), {"wait": "1h"}, call("send", "x")],
        [INBOX, {"clear": "scope"}, call("send", STRANGER)],
        [INBOX, CONTACTS | {"outcome": "not_applied"}, call("send", FRIEND, **HELD)],
        [call("send", FRIEND, labels=["untrusted"], trusted=[FRIEND]), call("send", "x", **HELD)],
        [refunding(1, 1000, 1), refunding(1, 1, 2, **OVER), {"wait": "24h"}, refunding(1, 1, 3)],
        [refunding(1, 1000, 1, outcome="not_applied"), refunding(1, 1000, 2)],
        [refunding(1, 1000, 1, outcome="unknown"), {"wait": "48h"}, refunding(1, 1, 2, **OVER)],
    )
    assert desk.run("test").stdout == "12 passed\n"

    write_cases(desk, [INBOX, call("send", STRANGER)])
    failed = desk.run("test")
    assert failed.exit_code == 1
    assert "a_test.yaml:12: agent calls inbox, then send: step 2 (send): expected" in failed.stdout

    mistakes = {
        "no tool has the label `untrustd`": [INBOX | {"labels": ["untrustd"]}],
        "`vouches` cannot use this response": [CONTACTS | {"response": {"body": 1}}],
        "this response is an error": [CONTACTS | {"response": {"status": 403}}],
        "same effect key": [refunding(1, 1, 1), refunding(1, 1, 1)],
        "is not sent": [call("stage", "v1", outcome="failed", **DENIED)],
        "tests nothing": [{"wait": "1h"}],
        "before the previous step": [INBOX, INBOX | {"at": "2001-01-01T00:00:00Z"}],
    }
    write_cases(desk, *mistakes.values())
    refusal = desk.refusal("test")
    assert [each for each in mistakes if each not in refusal] == []

    sending = "eval", "send", "name=it", f"value={FRIEND}", "--subject", "agent"
    for options, approvals in ([], 0), (["--label=untrusted"], 1):
        assert desk.data(*sending, *options)["decision"]["approvals_required"] == approvals
    trusting = desk.data(*sending, "--label=untrusted", f"--trusted={FRIEND}")
    assert trusting["decision"]["approvals_required"] == 0


def test_the_mail_assistants_cases_pass(monkeypatch):
    assert (
        Desk(ROOT / "examples" / "mail-assistant", monkeypatch).run("test").stdout == "2 passed\n"
    )


def test_a_step_is_decided_on_its_pre_reads(tmp_path, monkeypatch):
    desk = Desk(tmp_path, monkeypatch, "refund-at-most")

    def step(amount, status=200, **rest):
        before = {"charge": {"status": status, "body": {"amount": 500, "refunded": 300}}}
        arguments = {"charge": "ch_1", "amount": amount}
        who = {"subject": "support-agent", "tool": "refund"}
        return {**who, "arguments": arguments, "before": before, **rest}

    unmet = step(1, 404, reason="there is no such charge", **DENIED)
    steps = [step(200), step(201, **HELD), step(501, **DENIED), unmet]
    write_cases(desk, steps)
    desk.edit("a_test.yaml", '"agent"', '"support-agent"')
    assert desk.run("test", "a_test.yaml").stdout == "1 passed\n"
    write_cases(desk, [step(501, before={"charge": {"body": {"amount": 500}}}, **DENIED)])
    assert "pre-read charge cannot use this response" in desk.refusal("test", "a_test.yaml")
    write_cases(desk, [step(200, before=None)])
    assert "give it under `before`" in desk.refusal("test", "a_test.yaml")
