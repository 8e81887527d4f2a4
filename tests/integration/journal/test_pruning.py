"""Pruning keeps the journal verifiable, and lets no old request run as new."""

import shutil
from pathlib import Path

import psycopg

from effectgate_journal.storage.signing import make_key_if_missing
from tests.acceptance.tasks.calls import claim, look, open_task, refusal
from tests.support.configs import FREE_LIMIT, base_config, refund, resource_tool


def test_pruned_journal_verifies_and_its_keys_are_gone_for_good(
    gateways, target, journal, command, tmp_path
):
    limits = {"payments-api": {"limits": [{"count": 7, "per": "1h"}]}}
    gateway = gateways(
        base_config(journal=journal, tools={"put": resource_tool()}, services=limits)
    )
    agent, put = gateway.agent, {"name": "a", "value": "1"}

    def prune():
        body = {"older_than": "0s"}
        reply = gateway.fleet_operator.request("POST", "/v1/journal/prune", json=body).json()
        assert command(gateway, "verify")["ok"]
        return reply["operations"], reply["tasks"]

    finished, unfinished = open_task(agent, "run-1"), open_task(agent)
    old = agent.propose("refund", refund(1), key="k1", task_id=finished).json()
    waiting = agent.propose("refund", refund(2, FREE_LIMIT + 1)).json()
    kept = agent.propose("refund", refund(3), task_id=unfinished).json()
    target.answer(400)
    assert agent.propose("refund", refund(4)).json()["state"] == "failed"
    agent.propose("put", put)
    agent.propose("nothing", {})
    assert claim(agent, finished)["supported"]
    assert command(gateway, "backup", tmp_path / "before")["events"] > 30

    assert prune() == (2, 1)
    assert agent.request("GET", f"/v1/operations/{old['id']}").status_code == 404
    assert refusal(agent.propose("refund", refund(1), key="k1")) == (410, "key_expired")
    assert refusal(agent.propose("refund", refund(1))) == (410, "key_expired")
    reopened = agent.request("POST", "/v1/tasks", headers={"Idempotency-Key": "run-1"})
    assert refusal(reopened) == (410, "key_expired")
    assert refusal(agent.propose("put", put)) == (409, "possible_duplicate")
    assert agent.get(kept)["verified"] and look(agent, unfinished)["used"]["operations"] == 1
    assert agent.read(f"/v1/operations/{kept['id']}/receipt")["receipt"]["verified"]
    assert agent.propose("refund", refund(4)).status_code == 200

    gateway.restart(kill=True)
    gateway.approver.approve(waiting)
    agent.wait_for_state(waiting, "outcome_verified")
    assert prune() == (2, 0)
    statuses = [agent.propose("refund", refund(n)).status_code for n in (5, 6, 7)]
    assert (statuses, len(target.effects)) == ([200, 200, 429], 7)

    gateway.stop()
    assert command(gateway, "prune", "--older-than", "1h")["events"] == 0
    assert command(gateway, "prune", "--older-than", "0s")["operations"] == 2
    command(gateway, "export", tmp_path / "export")
    assert command(gateway, "verify", tmp_path / "export")["pruned"] > 40


def test_pruning_forgets_no_call_that_a_repeat_is_known_by(gateways, target, command):
    bare = resource_tool(
        step={"reconcile": None, "timeout": "1s"}, resource=None, repeat_window="0s"
    )
    tools = {"put": resource_tool(), "bare": bare}
    gateway = gateways(base_config(tools=tools))
    agent, recent, doubtful = (
        gateway.agent,
        {"name": "a", "value": "1"},
        {"name": "b", "value": "1"},
    )
    assert agent.propose("put", recent, key="k1").status_code == 200
    target.drop_reply()
    unknown = agent.wait_for_handoff(agent.propose("bare", doubtful))
    repeat = agent.propose("bare", doubtful, repeat_of=unknown["id"])
    assert agent.act(repeat, "cancel").json()["state"] == "cancelled"

    gateway.fleet_operator.request("POST", "/v1/journal/prune", json={"older_than": "0s"})

    again = [agent.propose("put", recent, key="k2"), agent.propose("bare", doubtful, key="k3")]
    assert len(target.mutations) == 2
    assert [refusal(each) for each in again] == [(409, "possible_duplicate")] * 2
    meant = agent.propose("bare", doubtful, repeat_of=unknown["id"])
    assert meant.json()["state"] == "awaiting_approval"

    gateway.approver.approve(meant)
    agent.wait_for_state(meant, "outcome_verified")
    gateway.fleet_operator.request("POST", "/v1/journal/prune", json={"older_than": "0s"})
    assert agent.propose("bare", doubtful).json()["id"] == unknown["id"]
    assert len(target.mutations) == 3


def test_pruning_from_before_the_first_key_is_signed_with_it(gateways, postgres_url, command):
    gateway = gateways(base_config(journal={"url": postgres_url}))
    gateway.agent.propose("refund", refund())
    gateway.stop()
    prune = ("prune", "--older-than", "0s")
    _as_if_never_signed(gateway, postgres_url, command)
    assert command(gateway, *prune)["operations"] == 1

    gateway.start().stop()
    report = command(gateway, "verify")
    assert report["pruned"] and report["signed_through"] == report["last_seq"]


def test_supplied_key_signs_for_an_earlier_pruning_only_when_told(gateways, postgres_url, command):
    gateway = gateways(base_config(journal={"url": postgres_url}))
    gateway.agent.propose("refund", refund())
    gateway.stop()
    prune = ("prune", "--older-than", "0s")
    _as_if_never_signed(gateway, postgres_url, command)
    assert command(gateway, *prune)["operations"] == 1

    make_key_if_missing(gateway.folder / "key")
    gateway.write_config(base_config(journal={"url": postgres_url, "signing_key_file": "key"}))
    assert "--sign-earlier" in command(gateway, *prune, status=1)
    assert not command(gateway, "verify", status=1)["ok"]
    command(gateway, *prune, "--sign-earlier")
    assert command(gateway, "verify")["ok"]


def _as_if_never_signed(gateway, url, command):
    shutil.rmtree(Path(command(gateway, "keys")["witness"]).parent)
    with psycopg.connect(url) as database:
        database.execute("DELETE FROM checkpoints")
        database.execute("DELETE FROM settings WHERE name IN ('signing_keys', 'journal_id')")
