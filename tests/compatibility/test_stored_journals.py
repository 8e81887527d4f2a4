"""A journal written by any release opens whole, and its work can be finished."""

import json

import pytest

from effectgate_journal.model.states import TERMINAL, State
from tests.compatibility.stored import CALLS, JOURNALS, SQLITE, killed_at_s, propose, restore

STORED = sorted(each.parent for each in JOURNALS.glob("*/*/journal.sql"))
UNSETTLED = [name for name in CALLS if State(name) not in TERMINAL]


def test_every_state_is_stored_for_both_databases():
    assert set(CALLS) == set(State)
    assert [each.name for each in STORED] == ["postgres", "sqlite"] * len([*JOURNALS.iterdir()])


def holds(now, before):
    """Later releases may add keys, and change nothing."""
    if isinstance(before, dict):
        return all(key in now and holds(now[key], value) for key, value in before.items())
    if isinstance(before, list):
        return len(now) == len(before) and all(map(holds, now, before))
    return now == before


def check_what_policy_remembers(gateway, of_task):
    def allows(caller, tool, account):
        call = {"tool": tool, "arguments": {"name": "n", "account": account, "amount": 1}}
        return caller.request("POST", "/v1/decisions", json=call).json()["decision"]["allow"]

    agent = gateway.agent
    assert [allows(each, "if_clean", "a") for each in (agent, of_task)] == [False, True]
    assert [allows(agent, "if_vouched", each) for each in ("account-0", "z")] == [True, False]
    assert [allows(of_task, "if_vouched", each) for each in ("account-0", "z")] == [False, True]
    assert [allows(agent, "if_paid", each) for each in "ab"] == [True, False]
    for settled_or_waiting in "ab":
        too_much = {"name": "n", "account": settled_or_waiting, "amount": 100}
        assert agent.propose("pay", too_much, wait=0).json()["code"] == "limit_exceeded"


@pytest.mark.parametrize("stored", STORED, ids=lambda each: f"{each.parent.name}-{each.name}")
def test_stored_journal_opens_and_its_operations_finish(gateways, request, clock, stored):
    clock.set(killed_at_s(stored) + 60)  # its operations expire a day after they were proposed
    url = SQLITE if stored.name == "sqlite" else request.getfixturevalue("postgres_url_on_clock")
    gateway, seen = restore(gateways, stored, url), json.loads((stored / "seen.json").read_bytes())
    gateway.env |= clock.env
    ids, operator, ledger = seen["ids"], gateway.operator, gateway.folder / "ledger"
    gateway.start()

    for name, events in seen["events"].items():
        assert holds(operator.events(ids[name])[: len(events)], events), name
    for name in CALLS.keys() - {"in_flight", "dispatch_pending", "blocked"}:
        assert operator.get(ids[name])["state"] == name
    assert operator.read(f"/v1/tasks/{seen['task']}")["id"] == seen["task"]
    if "task_token" in seen:
        check_what_policy_remembers(gateway, gateway.caller(token=seen["task_token"]))

    # The first is found by its lookup, which frees the resource that the second waits for.
    operator.wait_for_state(ids["in_flight"], "outcome_verified")
    gateway.approver.approve(ids["awaiting_approval"])
    operator.unhalt(operator.read("/v1/halts")["items"][0])
    operator.wait_for_state(ids["blocked"], "awaiting_approval")  # its approval has expired
    gateway.approver.approve(ids["blocked"])
    with ledger.open("a") as by_hand:
        by_hand.write("validation_failed\noutcome_unknown\n")
    operator.act(ids["validation_failed"], "revalidate")
    operator.act(ids["applied_unverified"], "revalidate")
    operator.act(ids["outcome_unknown"], "resolve", finding="applied", evidence="the ledger")
    for name in UNSETTLED:
        operator.wait_for_state(ids[name], "outcome_verified")

    for name in ("outcome_verified", "closed_unverified", "failed", "cancelled", "in_flight"):
        again = propose(gateway, name).json()
        assert (again["id"], again["replayed"]) == (ids[name], True)
    applied = [*UNSETTLED, "outcome_verified", "closed_unverified"]
    assert sorted(ledger.read_text().split()) == sorted(applied)
    gateway.stop()
    verified = gateway.run("journal", "verify")
    assert verified.returncode == 0, verified.stdout + verified.stderr
