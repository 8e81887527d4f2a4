"""A grant's `after`: production only once the same version stands verified on staging."""

import sqlite3
from contextlib import closing
from hashlib import sha256

from effectgate.config.schema.grants import Grant
from effectgate.payloads.earlier_facts import History, Preconditions
from effectgate_journal import reads
from effectgate_journal.model import events
from tests.acceptance.operations.flags import flag, put_directly, set_tool, undoable_tools, values
from tests.acceptance.operations.replies import VERIFIED, codes, gist
from tests.support.configs import base_config, grant, merged

AFTER = {"tool": "set", "same": ["value"], "within": "24h"}
ON_STAGING = {"arguments": {"name": {"pattern": "staging-[0-9]+"}}}
QUICKLY = {"validation": {"within": "200ms"}, "repeat_window": "0s"}
STAGES = ["staging-1", "staging-2", "staging-3", "staging-4", "staging-5", "laptop"]


def staged_config(after, set_keys=None, **sections):
    tools = {**undoable_tools(**set_keys or {}), "deploy": set_tool(repeat_window="0s")}
    grants = [
        grant("set", subjects=["*agent*"], tenant="*"),
        grant("put", approvals=1, after=AFTER | {"same": ["name"]}),  # it undoes that very call
        grant("deploy", **({"after": after} if after else {"approvals": 1})),
    ]
    return base_config(tools={**tools, "refund": None}, grants=grants, **sections)


def may_deploy(agent, version):
    body = {"tool": "deploy", "arguments": flag(version, "production")}
    return agent.request("POST", "/v1/decisions", json=body).json()["decision"]["allow"]


def test_only_a_verified_call_that_still_stands_counts(gateways, target, journal):
    for name in STAGES:
        put_directly(target, name, {"value": "v0"})
    gateway = gateways(staged_config(None, QUICKLY, journal=journal))
    agent, operator = gateway.agent, gateway.operator
    first = gateway.caller("agent-2").propose("set", flag("v1", "staging-1"))
    assert gist(first) == VERIFIED
    assert gateway.reload(staged_config(AFTER | ON_STAGING, QUICKLY, journal=journal))
    assert gist(agent.propose("deploy", flag("v1", "production"))) == VERIFIED

    refused = agent.propose("deploy", flag("v2", "production")).json()
    assert (refused["state"], codes(refused)) == ("denied", ["grant_not_met"])
    assert "a call of `set` with the same `value`" in refused["summary"]
    assert gist(agent.propose("set", flag("v2", "laptop"))) == VERIFIED
    assert gist(gateway.caller("globex-agent").propose("set", flag("v2", "staging-2"))) == VERIFIED
    target.lie()
    failed = agent.propose("set", flag("v2", "staging-3"))
    assert failed.json()["state"] == "validation_failed"
    assert not may_deploy(agent, "v2")
    assert operator.act(failed, "resolve", finding="close", evidence="gave up").json()["terminal"]
    assert not may_deploy(agent, "v2")

    lapsing = agent.propose("set", flag("v3", "staging-4"))
    assert may_deploy(agent, "v3")
    put_directly(target, "staging-4", {"value": "broken"})
    assert operator.act(lapsing, "revalidate").json()["state"] == "validation_failed"
    assert not may_deploy(agent, "v3")

    undone = agent.propose("set", flag("v4", "staging-5"))
    undoing = agent.act(undone, "compensate")
    assert undoing.json()["state"] == "awaiting_approval"
    assert not may_deploy(agent, "v4")
    agent.act(undoing, "cancel", reason="it was fine")
    assert may_deploy(agent, "v4")

    # A deployment that is queued while its staging is rolled back is asked about again.
    held = target.hold_reply()
    ahead = agent.propose("deploy", flag("v1", "production"), wait=0)
    target.wait_for_fault(held)
    queued = agent.propose("deploy", flag("v4", "production"), wait=0)
    assert gist(queued) == (202, "dispatch_pending")
    undoing = agent.act(undone, "compensate")
    gateway.approver.approve(undoing)
    agent.wait_for_state(undoing, "outcome_verified")
    held.release()
    agent.wait_for_state(ahead, "outcome_verified")
    assert codes(agent.wait_for_state(queued, "denied")) == ["grant_not_met"]
    assert values(target, "production") == ["v1", "v1"]

    if journal["url"].startswith("sqlite"):
        assert_history_agrees(f"sqlite:///{gateway.folder / 'effectgate.db'}")
    pruning = {"older_than": "1ms"}
    assert gateway.fleet_operator.request("POST", "/v1/journal/prune", json=pruning).is_success
    kept = {each["id"] for each in operator.operations(tool="set")}
    assert (first.json()["id"] in kept, undone.json()["id"] in kept) == (True, False)
    assert [may_deploy(agent, each) for each in ("v1", "v2", "v3", "v4")] == [True] + [False] * 3
    assert gateway.reload(staged_config(AFTER | {"within": "1ms"}, QUICKLY, journal=journal))
    assert not may_deploy(agent, "v1")


def assert_history_agrees(url):
    """What a replay works out from the events is what each decision was given."""
    history, compared = History([Grant(**grant("deploy", after=AFTER | ON_STAGING))], None), []
    for stored, op in reads.all_events(url):
        history.see(stored, op)
        if isinstance(stored.event, events.Decided) and op.tool == "deploy":
            recorded = [each["id"] for each in stored.event.input["earlier"]]
            assert [each["id"] for each in history.earlier(op)] == recorded
            compared.append(len(recorded))
    assert set(compared) == {0, 1}


def test_a_redacted_value_is_compared_and_never_stored(gateways, target):
    secret, hiding = "s3cret-version", {"redact": ["value"], "compensate": None, "before": None}
    config = staged_config(AFTER)
    config = merged(config, {"tools": {"set": hiding, "deploy": hiding}})
    gateway = gateways(config)
    agent = gateway.agent
    assert gist(agent.propose("set", flag(secret, "staging-1"))) == VERIFIED
    assert gist(agent.propose("deploy", flag(secret, "production"))) == VERIFIED
    assert not may_deploy(agent, "another")

    with closing(sqlite3.connect(gateway.folder / "effectgate.db")) as database:
        dump = "\n".join(database.iterdump())
    (wanted,) = Preconditions([Grant(**config["grants"][2])]).all
    guess = sha256(wanted.identity("acme", {"value": secret})).hexdigest()
    assert f"""INSERT INTO "verified_calls" VALUES('{wanted.name}'""" in dump
    assert secret not in dump
    assert guess not in dump
