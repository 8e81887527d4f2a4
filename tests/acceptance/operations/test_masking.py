"""Masking changes what is shown. It never changes what is sent, judged or remembered."""

import sqlite3
from contextlib import closing

import pytest

from tests.acceptance.operations.flags import flag, undoable_tools, values
from tests.acceptance.operations.replies import VERIFIED, gist
from tests.support.configs import base_config, grant, read_tool, refund, refund_tool, resource_tool

ACCOUNT = "acct_8841x2"
MASK = "[redacted]"
ENV = {"ACCOUNT": ACCOUNT}
KEYS = ["PAYMENTS_KEY", "PAYMENTS_READ_KEY"]


def with_account(tools, **overrides):
    """The account's id is in a header of each target, which makes it count as a credential."""
    header = {"http": {"headers": {"X-Account": "${env.ACCOUNT}"}}}
    tools = {"put": resource_tool(), "get": read_tool(), **tools}
    targets = {"payments": header, "payments-readonly": header}
    return base_config(tools=tools, targets=targets, **overrides)


def read_of(name):
    return {"target": "payments-readonly", "path": f"/resources/{name}"}


def write_of(name, value):
    call = {"target": "payments", "method": "PUT", "path": f"/resources/{name}"}
    return {"name": name, "call": {**call, "json": {"value": value}}, "resend": "always"}


def written(target):
    return [(each.data["name"], each.data["value"]["value"]) for each in target.effects]


@pytest.mark.parametrize("redact", [[], ["value"]], ids=["plain", "redacting"])
def test_masked_pre_reads_and_results_are_sent_and_judged_as_they_are(gateways, target, redact):
    old, copied = "before.old.body.value.value", "steps.copy.result.value.value"
    call = {**read_of("archive"), "query": {"owner": f"${{{copied}}}"}}
    probe = {"name": "kept", "call": call, "expect": f"response.body.value.value == {old}"}
    move = resource_tool(
        redact=redact,
        before=[{"name": "old", "call": read_of("owner")}],
        steps=[
            write_of("copy", f"${{{old}}}"),
            write_of("owner", "${args.value}"),
            write_of("archive", f"${{{copied}}}"),
        ],
        validation={"probes": [probe]},
        compensate={"tool": "put", "arguments": {"name": "owner", "value": f"${{{old}}}"}},
    )
    gateway = gateways(with_account({"move": move}), env=ENV)
    agent = gateway.agent
    assert gist(agent.propose("put", {"name": "owner", "value": ACCOUNT})) == VERIFIED
    held = target.hold_reply(path="/resources/owner")
    moving = agent.propose("move", {"name": "owner", "value": "acct_other"}, wait=0)
    target.wait_for_fault(held)
    gateway.operator.halt(tool="move")
    held.release()
    agent.wait_until(moving, lambda op: op["steps"][1]["status"] == "applied")
    gateway.restart(kill=True)
    gateway.operator.unhalt(gateway.operator.read("/v1/halts")["items"][0])
    moved = agent.wait_for_state(moving, "outcome_verified")
    gateway.restart(kill=True)
    undone = agent.act(moved, "compensate")

    assert gist(undone) == VERIFIED
    assert written(target)[1:] == [
        ("copy", ACCOUNT),
        ("owner", "acct_other"),
        ("archive", ACCOUNT),
        ("owner", ACCOUNT),
    ]
    assert {"owner": ACCOUNT} in [each.query for each in target.lookups]
    shown = [moved, undone.json(), gateway.auditor.get(undone), gateway.auditor.events(moved)]
    assert moved["masked"] and ACCOUNT not in str(shown)


def test_agent_is_told_of_a_mask_and_cannot_write_it_back(gateways, target):
    gateway = gateways(with_account({}), env=ENV)
    agent, page = gateway.agent, f"Pay into {ACCOUNT} today"
    agent.propose("put", {"name": "page", "value": page})

    read = agent.propose("get", {"name": "page"}).json()
    text = read["result"]["value"]["value"]
    refused = agent.propose("put", {"name": "page", "value": f"{text}!"})

    assert (text, read["masked"]) == (f"Pay into {MASK} today", True)
    assert "not the real value" in read["summary"]
    assert (refused.status_code, "not_secret" in refused.json()["detail"]) == (422, True)
    assert written(target) == [("page", page)]

    gateway.write_config(with_account({}, not_secret=["ACCOUNT"]))
    gateway.restart()
    read = agent.propose("get", {"name": "page"}).json()
    text = read["result"]["value"]["value"]
    assert gist(agent.propose("put", {"name": "page", "value": f"{text}!"})) == VERIFIED
    assert (read["masked"], written(target)[1:]) == (False, [("page", f"{page}!")])


@pytest.mark.parametrize("at_first", [False, True], ids=["added", "removed"])
def test_changing_redact_forgets_no_earlier_call(gateways, target, at_first):
    def config(redacts):
        tools = {
            "refund": refund_tool(redact=["amount", "return_id"] if redacts else []),
            "put": resource_tool(
                resource="${sha256(args.name)}", redact=["name"] if redacts else []
            ),
        }
        return base_config(tools=tools)

    gateway = gateways(config(at_first))
    agent, keyed, bare = gateway.agent, {"name": "a", "value": "1"}, {"name": "b", "value": "2"}
    calls = [("put", keyed, "k1"), ("refund", refund(), "k2"), ("put", bare, None)]
    first = [agent.propose(tool, given, key=key).json()["id"] for tool, given, key in calls]
    assert gateway.reload(config(not at_first))

    by_key = agent.propose("put", keyed, key="k1")
    by_effect_key = agent.propose("refund", refund(), key="another")
    identical = agent.propose("put", bare).json()
    reused = agent.propose("put", {**keyed, "value": "3"}, key="k1").json()
    other_amount = agent.propose("refund", refund(amount=1))

    assert [by_key.json()["id"], by_effect_key.json()["id"], identical["operation_id"]] == first
    assert (identical["code"], reused["code"]) == ("possible_duplicate", "idempotency_key_reused")
    assert other_amount.status_code == 409
    assert len(target.effects) == 3


@pytest.mark.parametrize("at_first", [False, True], ids=["added", "removed"])
def test_changing_redact_frees_no_resource(gateways, target, at_first):
    def config(redacts):
        return base_config(
            tools={
                "put": resource_tool(
                    resource="${sha256(args.name)}", redact=["name"] if redacts else []
                )
            }
        )

    gateway = gateways(config(at_first))
    held = target.hold_request()
    first = gateway.agent.propose("put", {"name": "a", "value": "1"}, wait=0)
    target.wait_for_fault(held)
    assert gateway.reload(config(not at_first))

    second = gateway.agent.propose("put", {"name": "a", "value": "2"}, wait=0)

    assert (second.status_code, len(target.mutations)) == (409, 1)
    held.release()
    gateway.agent.wait_for_state(first, "outcome_verified")
    assert gist(gateway.agent.propose("put", {"name": "a", "value": "2"})) == VERIFIED
    assert written(target) == [("a", "1"), ("a", "2")]


def test_value_that_only_looks_like_a_mask_is_put_back(gateways, target):
    gateway = gateways(base_config(tools={"put": resource_tool()}, not_secret=KEYS))
    assert gist(gateway.agent.propose("put", flag(f"Dear {MASK}"))) == VERIFIED
    assert gateway.reload(base_config(tools=undoable_tools(), not_secret=KEYS))

    undone = gateway.agent.act(gateway.agent.propose("set", flag("new")), "compensate")

    assert (gist(undone), values(target)[-1]) == (VERIFIED, f"Dear {MASK}")


def as_first_released(gateway, *changes):
    """Edit its operations into the form of a release that kept nothing but the masked values."""
    gateway.stop()
    with closing(sqlite3.connect(gateway.folder / "effectgate.db")) as journal, journal:
        for change in changes:
            journal.execute(f"UPDATE operations SET document = {change}")
    gateway.start()


@pytest.mark.parametrize("source", ["before.old.body", "steps.copy.result"])
def test_stored_mask_is_never_sent(gateways, target, source):
    value = f"${{{source}.value.value}}"
    move = resource_tool(
        before=[{"name": "old", "call": read_of("a")}],
        steps=[write_of("copy", ACCOUNT), write_of("archive", value)],
        compensate={"tool": "put", "arguments": flag(value)},
    )
    gateway = gateways(with_account({"move": move}), env=ENV)
    agent, operator = gateway.agent, gateway.operator
    agent.propose("put", flag(ACCOUNT))
    target.answer(422, path="/resources/archive")
    stuck = agent.wait_for_handoff(agent.propose("move", flag("new")))
    as_first_released(
        gateway, "json_remove(document, '$.encrypted_before', '$.steps[0].encrypted_result')"
    )

    operator.act(stuck, "resume")
    stopped = operator.wait_for_handoff(stuck)
    undoing = operator.act(stuck, "compensate")

    assert "masked form" in stopped["summary"] and "masked form" in undoing.json()["detail"]
    assert written(target) == [("a", ACCOUNT), ("copy", ACCOUNT)]


def test_mask_that_was_admitted_earlier_is_never_sent(gateways, target):
    config = with_account({})
    config["grants"] = [grant("put", approvals=1)]
    gateway = gateways(config, env=ENV)
    waiting = gateway.agent.propose("put", flag("to be masked"))
    as_first_released(gateway, f"replace(document, 'to be masked', '{MASK}')")

    gateway.approver.approve(waiting)

    assert MASK in gateway.agent.wait_for_state(waiting, "failed")["summary"]
    assert target.mutations == []
