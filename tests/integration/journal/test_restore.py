"""A restored journal has forgotten sends, and must cause none of them again."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.acceptance.tasks.calls import codes, refusal
from tests.integration.journal.journals import release
from tests.support.configs import (
    FREE_LIMIT,
    base_config,
    read_tool,
    refund,
    refund_tool,
    resource_tool,
)
from tests.support.waiting import eventually

QUARANTINED = (503, "quarantined")


def test_replays_after_a_restore_have_no_second_effect(gateways, target, journal, command):
    gateway = gateways(base_config(journal=journal, tools={"get": read_tool()}))
    agent, backup = gateway.agent, gateway.folder / "backup"
    pending = agent.propose("refund", refund(9, FREE_LIMIT + 1), key="k9").json()
    command(gateway, "backup", backup)
    assert "replaces nothing" in command(gateway, "backup", backup, status=1)
    gateway.approver.approve(pending)
    agent.wait_for_state(pending, "outcome_verified")
    first = [agent.propose("refund", refund(n), key=f"k{n}").json() for n in range(3)]
    if not journal:
        assert "stop it" in command(gateway, "restore", backup, status=1)
    gateway.stop()

    before = command(gateway, "verify")
    restored = command(gateway, "restore", backup)
    assert restored["quarantined"]
    assert command(gateway, "verify", restored["replaced"])["last_hash"] == before["last_hash"]
    gateway.start()
    for n in range(3):
        assert refusal(agent.propose("refund", refund(n), key=f"k{n}")) == QUARANTINED
    assert agent.propose("get", {"name": "a"}).json()["attempts"]
    found = agent.wait_for_state(pending, "outcome_verified")
    assert found["steps"][0]["applied_by"] == "lookup"
    own = gateway.operator.request("POST", "/v1/journal/release", json={"evidence": "x"})
    assert own.status_code == 403

    released = gateway.run("journal", "release", "--evidence", "checked", subject="fleet-operator")
    assert "may lack what happened from 20" in released.stdout
    again = [agent.propose("refund", refund(n), key=f"k{n}").json() for n in range(3)]
    assert [(op["id"], op["verified"]) for op in again] == [(op["id"], True) for op in first]
    assert len(target.mutations) == len(target.refunds) == 4

    assert agent.propose("refund", refund(5), key="new").status_code == 200
    gateway.restart(kill=True)
    assert refusal(release(gateway)) == (409, "wrong_state")
    types = [each["type"] for each in gateway.fleet_operator.read("/v1/events")["items"]]
    assert [each for each in types if "quarantine" in each] == [
        "quarantined",
        "quarantine_released",
    ]
    assert command(gateway, "verify")["restores"] == 1


def test_old_file_copied_into_place_is_caught_by_the_witness(gateways, target, command):
    tools = {
        "bare": resource_tool(step={"reconcile": None}),
        "put": resource_tool(),
        "refund": refund_tool(),
    }
    gateway = gateways(base_config(tools=tools))
    agent, database = gateway.agent, gateway.folder / "effectgate.db"
    gateway.stop()
    shutil.copy(database, gateway.folder / "copy")
    gateway.start()
    calls = [
        ("bare", {"name": "a", "value": "1"}, "k1"),  # nothing can look for it
        ("put", {"name": "b", "value": "1"}, None),  # its lookup needs an id that it will not have
        ("refund", refund(), "k3"),  # its lookup will be down
    ]
    assert {agent.propose(tool, args, key=key).status_code for tool, args, key in calls} == {200}
    gateway.kill()
    for each in gateway.folder.glob("effectgate.db*"):
        each.unlink()
    shutil.copy(gateway.folder / "copy", database)
    assert command(gateway, "verify", status=1)["problems"][0]["kind"] == "truncated"

    assert command(gateway, "release", "--evidence", "checked")["quarantine"]["released_by"]
    gateway.start()
    target.lookups_down()
    for tool, arguments, key in calls:
        assert agent.propose(tool, arguments, key=key).json()["state"] == "awaiting_approval"
    assert len(target.mutations) == 3

    target.release()
    new = agent.propose("bare", {"name": "c", "value": "1"})
    gateway.approver.approve(new)
    agent.wait_for_state(new, "outcome_verified")


def test_restore_into_a_running_sqlite_journal_is_noticed(gateways, target):
    gateway = gateways()
    with (
        closing(sqlite3.connect(gateway.folder / "effectgate.db")) as live,
        closing(sqlite3.connect(":memory:")) as saved,
    ):
        live.backup(saved)
        assert gateway.agent.propose("refund", refund(), key="k").status_code == 200
        saved.backup(live)

    replays = [gateway.agent.propose("refund", refund(), key="k") for _ in range(2)]
    assert (len(target.mutations), refusal(replays[1])) == (1, QUARANTINED)


def test_no_crash_causes_a_false_quarantine(gateways, command):
    gateway = gateways()
    witness = Path(command(gateway, "keys")["witness"])
    behind = witness.read_bytes()
    # What a power cut can leave: an older note, an empty file, and half of one over another.
    for number, left in enumerate([behind, b"", behind.replace(b'"seq":', b'"seq":9')]):
        assert gateway.agent.propose("refund", refund(number)).status_code == 200
        gateway.kill()
        witness.write_bytes(left)
        gateway.start()
    assert gateway.agent.read("/v1/journal")["quarantine"] is None


def test_restore_under_a_running_fleet_voids_approvals_and_keeps_limits(
    gateways, target, postgres_url, command
):
    target.deduplicate = True
    tool = refund_tool(step={"resend": {"within": "24h"}})
    services = {"payments-api": {"max_concurrent": 1}}
    journal = {"url": postgres_url, "lease": "3s"}
    one, other = gateways.fleet(
        2, base_config(journal=journal, tools={"refund": tool}, services=services)
    )
    held = target.hold_reply()
    queued = [one.agent.propose("refund", refund(n), wait=0).json() for n in range(4)]
    approved = one.agent.propose("refund", refund(9, FREE_LIMIT + 1)).json()
    one.approver.approve(approved)
    target.wait_for_fault(held)
    command(one, "backup", one.folder / "backup")
    halt = one.operator.halt().json()
    held.release()
    one.agent.wait_for_state(queued[0], "outcome_verified")

    command(one, "restore", one.folder / "backup")
    assert one.operator.unhalt(halt).is_success
    for gateway in (one, other):
        assert refusal(gateway.agent.propose("refund", refund(7))) == QUARANTINED
    for each in queued[1:]:
        stuck = other.agent.wait_until(each, lambda op: "quarantined" in codes(op))
        assert stuck["state"] == "outcome_unknown"
    assert len(target.mutations) == 1

    slow = target.hold_reply()
    assert release(other).status_code == 200
    target.wait_for_fault(slow)
    waiting = lambda: sum("slots_busy" in codes(one.agent.get(each)) for each in queued)  # noqa: E731
    eventually(lambda: waiting() == 2, "the other two to wait their turn")
    slow.release()
    for each in queued:
        one.agent.wait_for_state(each, "outcome_verified")
    other.agent.wait_until(approved, lambda op: "approval_required" in codes(op))
    assert (len(target.refunds), target.peak_mutations) == (4, 1)
    assert command(one, "verify")["ok"]


def test_foreign_or_damaged_backup_changes_nothing(gateways, command, tmp_path):
    ours = gateways(start=False)
    theirs = gateways(base_config(deployment="elsewhere"), start=False)
    assert command(ours, "migrate") == {"from": None, "to": "0003"}
    assert command(theirs, "migrate")["to"] == command(theirs, "migrate")["from"]
    command(theirs, "backup", tmp_path / "theirs")
    command(ours, "backup", tmp_path / "ours")
    (tmp_path / "cut").write_bytes((tmp_path / "ours").read_bytes()[:5000])
    database = ours.folder / "effectgate.db"
    before = database.read_bytes()

    assert "'elsewhere'" in command(ours, "restore", tmp_path / "theirs", status=1)
    assert "malformed" in command(ours, "restore", tmp_path / "cut", status=1)
    assert "not a backup" in command(ours, "restore", ours.config_file, status=1)
    assert "the journal itself" in command(ours, "restore", database, status=1)
    assert database.read_bytes() == before

    database.write_bytes(b"ruined" * 1000)
    assert command(ours, "restore", tmp_path / "ours")["quarantined"]
    assert next(ours.folder.glob("*.replaced-*[0-9]")).read_bytes() == b"ruined" * 1000

    shutil.copy(tmp_path / "ours", database)  # a backup says what it is, even with no witness
    Path(command(ours, "keys")["witness"]).unlink()
    assert refusal(ours.start().agent.propose("refund", refund())) == QUARANTINED


@pytest.mark.parametrize("route", ["gateway", "command"])
def test_credential_in_a_persons_words_is_not_exported(gateways, target, command, route):
    gateway, words = gateways(start=False), f"checked with key {target.key}"
    gateway.start().stop()
    command(gateway, "backup", gateway.folder / "backup")
    command(gateway, "restore", gateway.folder / "backup")
    if route == "command":
        ran = gateway.run(
            "journal", "release", "--evidence", words, "--config", gateway.config_file
        )
        assert ran.returncode == 0, ran.stderr
    else:
        assert release(gateway.start(), evidence=words).status_code == 200
        assert gateway.agent.propose(target.key, {}).json()["code"] == "unknown_tool"

    command(gateway, "export", gateway.folder / "export")
    exported = (gateway.folder / "export").read_text()
    assert "checked with key [redacted]" in exported and target.key not in exported
