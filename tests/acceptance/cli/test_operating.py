"""The approver's and the operator's commands, against a real gateway."""

import json
import os
import pty
import shlex
import subprocess

import pytest
from typer.testing import CliRunner

from effectgate.cli import app
from tests.support.configs import FREE_LIMIT, base_config, refund, resource_tool, token_of
from tests.support.gateway import EFFECTGATE
from tests.support.waiting import PATIENCE_S, eventually

HOSTILE = "[bold red]a[/] \x1b[2J\x9b\r\nApproved.\u202e"


@pytest.fixture
def waiting(world):
    """A refund that needs an approval."""
    return world.gateway.agent.propose("refund", world.refund(FREE_LIMIT + 1)).json()


@pytest.fixture
def in_doubt(world):
    world.target.drop_reply()
    return world.gateway.agent.propose("blind", world.change()).json()


def effects(world, operation):
    return world.effects(operation["manifest"]["arguments"])


def test_approve_shows_the_manifest_and_approves_its_digest(world, cli, waiting):
    wrong = cli("approver", "approve", waiting["id"], "--digest", "sha256:" + "0" * 64, status=1)
    assert "manifest_mismatch" in wrong.stderr
    cli("agent", "approve", waiting["id"], status=1)
    assert not effects(world, waiting)

    shown = cli("approver", "approve", waiting["id"], "--expires-in", "5m").stdout
    assert json.JSONDecoder().raw_decode(shown, shown.index("{"))[0] == waiting["manifest"]
    assert waiting["manifest_digest"] in shown
    world.gateway.agent.wait_for_state(waiting, "outcome_verified")
    assert len(effects(world, waiting)) == 1


def test_a_person_at_a_terminal_is_asked_first(world, waiting):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"n\n")
    env = {"EFFECTGATE_URL": world.gateway.url, "EFFECTGATE_TOKEN": token_of("approver")}
    command = [*EFFECTGATE, "approve", waiting["id"]]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    status = subprocess.call(command, env=os.environ | env, timeout=PATIENCE_S, **streams)
    os.close(terminal)
    os.close(keyboard)
    assert status == 1
    assert not world.gateway.agent.get(waiting)["approvals"]


def test_an_approval_can_be_withdrawn_and_an_operation_rejected(world, cli, waiting):
    halt = world.gateway.operator.halt(tool="refund")
    cli("approver", "approve", waiting["id"], "--digest", waiting["manifest_digest"])
    withdrawn = json.loads(cli("approver", "approve", waiting["id"], "--withdraw", "--json").stdout)
    world.gateway.operator.unhalt(halt)
    assert [each["valid"] for each in withdrawn["approvals"]] == [False]
    assert "too much" in cli("approver", "reject", waiting["id"], "--comment", "too much").stdout
    cli("agent", "resume", waiting["id"], status=1)
    assert not effects(world, waiting)


def test_cancel_ends_what_has_sent_nothing(cli, waiting):
    assert waiting["id"] in cli("operator", "ops", "--unresolved", "--tool", "refund").stdout
    assert "not needed" in cli("agent", "cancel", waiting["id"], "--reason", "not needed").stdout
    assert waiting["id"] not in cli("operator", "ops", "--unresolved").stdout
    listed = json.loads(cli("operator", "ops", "--limit", "1", "--json").stdout)
    assert [each["state"] for each in listed["items"]] == ["cancelled"]


def test_explain_ends_with_commands_that_work(world, cli, in_doubt):
    name = in_doubt["id"]
    told = cli("operator", "explain", name).stdout
    assert "agent proposed blind." in told
    assert "The outcome of step change is unknown" in told
    assert name in cli("operator", "status").stdout
    commands = [shlex.split(line)[1:] for line in told.rpartition("\nNext\n")[2].splitlines()]
    accept, resume, *_, close = commands
    cli("operator", *accept)
    assert "accepted by operator" in cli("operator", "ops", "--unresolved").stdout
    cli("operator", *resume, status=3)
    cli("operator", *close)

    data = json.loads(cli("operator", "explain", name, "--json").stdout)
    assert data["next"] == []
    assert data["events"][-1]["sentence"] == "operator closed it, with this evidence: TEXT."
    assert not [each for each in data["events"] if each["sentence"].startswith(each["type"])]
    assert len(effects(world, in_doubt)) == 1


def test_a_finding_carries_its_result_and_the_probes_still_decide(world, cli):
    world.target.answer(500, commit=True)
    name = world.gateway.agent.propose("blind", world.change()).json()["id"]
    finding = "resolve", name, "--finding", "applied", "--evidence", "seen in the dashboard"
    assert "not JSON" in cli("operator", *finding, "--result", "{id: 1}", status=2).stderr
    cli("operator", *finding, "--result", '{"id": 1}')
    assert world.gateway.agent.wait_for_state(name, "outcome_verified")["result"] == {"id": 1}


def test_revalidate_verifies_once_the_probe_can_see(world, cli):
    lag = world.target.lookups_lag()
    wrong = world.gateway.agent.propose("hasty", world.refund()).json()
    assert wrong["state"] == "validation_failed"
    assert (
        'Probe refund_settled failed. It saw {"' in cli("operator", "explain", wrong["id"]).stdout
    )
    lag.release()
    cli("operator", "revalidate", wrong["id"])
    world.gateway.agent.wait_for_state(wrong, "outcome_verified")


def test_compensating_twice_undoes_once(world, cli):
    done = world.gateway.agent.propose("set", world.change()).json()
    for _ in range(2):
        cli("agent", "compensate", done["id"], "--reason", "a mistake")
    assert [each["value"]["value"] for each in effects(world, done)] == ["v", "undone"]
    said = cli("agent", "explain", done["id"]).stdout
    assert "verified before the undoing" in said and "not verified" not in said


def test_halts_list_what_is_in_flight_and_can_be_lifted(world, cli):
    held = world.target.hold_reply()
    flying = world.gateway.agent.propose("refund", world.refund(), wait=0).json()
    world.target.wait_for_fault(held)
    tools = "--tool", "refund", "--tool", "set", "--tool", "sett"
    said = cli("operator", "halt", "--reason", "a drill", *tools).stdout
    assert flying["id"] in said
    assert said.count("Warning") == 1

    change = world.change()
    call = "call", "set", f"name={change['name']}", "value=v"
    assert "a drill" in cli("agent", *call, status=1).stderr
    assert not world.effects(change)
    status = cli("operator", "status").stdout
    assert "Halted: tenant acme, tool refund" in status
    for halt in json.loads(cli("operator", "status", "--json").stdout)["halts"]:
        assert f"effectgate unhalt {halt['id']}" in status
        cli("operator", "unhalt", halt["id"])
    cli("agent", *call)


def test_status_shows_each_limit_what_holds_it_and_who_waits(gateways, target, cli):
    limits = {"max_concurrent": 1, "limits": [{"cost": 5_000_000, "per": "1h"}]}
    gateway = gateways(base_config(services={"payments-api": limits}))
    held = target.hold_reply()
    first = gateway.agent.propose("refund", refund(1), wait=0).json()
    target.wait_for_fault(held)
    second = gateway.agent.propose("refund", refund(2), wait=0).json()
    gateway.agent.wait_until(second, lambda operation: operation["reasons"])

    holding, _, queued = cli("fleet-operator", "status", url=gateway.url).stdout.partition(
        "Waiting"
    )
    assert "1 of 1, FULL" in holding
    assert "1000 of 5000000" in holding
    assert first["id"] in holding
    assert second["id"] in queued
    applied = cli("fleet-operator", "limits", "apply", "--json", url=gateway.url)
    assert json.loads(applied.stdout) == {"changed": []}


def test_anyones_text_stays_text(world, cli):
    arguments = world.refund(FREE_LIMIT + 1) | {"return_id": HOSTILE}
    name = world.gateway.agent.propose("refund", arguments).json()["id"]
    results = [
        cli("approver", "approve", name, "--digest", "sha256:" + "0" * 64, status=1),
        cli("approver", "reject", name, "--comment", HOSTILE),
        cli("operator", "explain", name),
        cli("operator", "explain", name, "--json"),
        cli("operator", "explain", HOSTILE, status=2),
    ]
    for result in results:
        lines = result.output.split("\n")
        assert "[bold red]a[/] \\" in result.output
        assert all(line.isprintable() and not line.startswith("Approved") for line in lines)


def test_status_shows_a_quarantine_and_a_failed_reload(gateways, cli):
    def status():
        return cli("fleet-operator", "status", url=gateway.url).stdout

    gateway = gateways()
    assert status().startswith("No halt is in force.")
    backup = gateway.folder / "backup"
    gateway.run("journal", "backup", backup)
    refused = CliRunner().invoke(
        app, ["journal", "restore", str(backup), "--config", str(gateway.config_file)]
    )
    assert "stop it" in refused.stderr and "PostgreSQL" not in refused.stderr
    gateway.stop()
    gateway.run("journal", "restore", backup)
    gateway.start()
    assert "in quarantine, because it was restored" in status() and "reload" not in status()

    cli("fleet-operator", "journal", "release", "--evidence", "looked", url=gateway.url)
    gateway.config_file.write_text("tools: [")
    eventually(lambda: "The last reload failed" in status(), "the failed reload")
    assert "quarantine is released" in status() and "refused" not in status()


def test_explain_says_that_the_gateway_is_still_looking(gateways, target):
    patient = {"attempts": 1000, "backoff": "10s", "deadline": "1h"}
    gateway = gateways(base_config(tools={"set": resource_tool(retry=patient)}))
    target.answer(500)
    made = gateway.agent.propose("set", {"name": "n", "value": "v"}, wait=0).json()
    gateway.agent.wait_for_state(made, "outcome_unknown")
    _, _, advice = gateway.run("explain", made["id"], subject="operator").stdout.partition("Next")
    assert "still looking" in advice
    assert "effectgate" not in advice
