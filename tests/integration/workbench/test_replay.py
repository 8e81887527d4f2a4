"""`effectgate policy replay`, over journals that a real gateway wrote."""

import os

from tests.integration.workbench.desk import Desk
from tests.support.configs import base_config, refund, refund_tool

CAP = """package effectgate.custom

deny contains "over the new cap" if {
	input.phase in {"propose", "dispatch"}
	input.manifest.arguments.amount > 1000
}
"""


def test_it_lists_what_a_candidate_would_change(postgres_url, gateways, target, monkeypatch):
    config = base_config(tools={"refund": refund_tool(redact=["return_id", "amount"])})
    config["journal"]["url"] = postgres_url
    gateway = gateways(config)
    desk = Desk(gateway.folder, monkeypatch)
    assert "no decisions" in desk.refusal("replay")
    _, medium, large, denied = (
        gateway.agent.propose("refund", refund(number, amount)).json()["id"]
        for number, amount in enumerate([500, 5_017, 20_017, 900_017])
    )
    journal, sent = gateway.auditor.read("/v1/events"), len(target.requests)

    unchanged = desk.data("replay")
    assert unchanged["decisions"] == 4
    assert (unchanged["flipped"], desk.run("replay", "--since", "1h").exit_code) == (0, 0)
    assert "no decisions" in desk.refusal("replay", "--since", "1ms")

    desk.write("candidate/cap.rego", CAP)
    capped = desk.run("replay", "--policy", "candidate")
    lines = capped.stdout.splitlines()
    assert capped.exit_code == 1
    assert lines[0].endswith(f" {medium} acme/agent propose refund: allow -> deny")
    assert lines[1] == "  over the new cap"
    assert lines[2].endswith(f" {large} acme/agent propose refund: allow with 1 approval -> deny")
    assert lines[4] == "2 of 4 recorded decisions would change"
    assert "5017" not in capped.stdout.replace(medium, "").replace(large, "")

    wider = (desk.folder / "effectgate.yaml").read_text().replace("max: 500000", "max: 1000000")
    desk.write("wider.yaml", wider)
    flips = desk.data("replay", "--config", "wider.yaml")["flips"]
    assert [(each["operation_id"], each["was"], each["now"]) for each in flips] == [
        (denied, "deny", "allow with 1 approval")
    ]
    assert "and 1 more" in desk.run("replay", "--config", "wider.yaml", "--limit", 0).stdout
    assert (gateway.auditor.read("/v1/events"), len(target.requests)) == (journal, sent)


def test_a_rule_about_sending_shows_in_both_replay_and_shadow(gateways, target, monkeypatch):
    gateway = gateways(start=False)
    desk = Desk(gateway.folder, monkeypatch)
    gateway.start(env={"PATH": os.environ["PATH"]})
    desk.write("candidate/cap.rego", CAP.replace('"propose", ', ""))

    def flips():
        found = desk.data("replay", "--policy", "candidate")["flips"]
        return [(each["operation_id"], each["phase"]) for each in found]

    first = gateway.agent.propose("refund", refund(1, 5_000)).json()["id"]
    assert flips() == [(first, "dispatch")]

    assert gateway.reload(base_config(policy={"shadow": {"rego": "candidate"}}))
    second = gateway.agent.propose("refund", refund(2, 5_000)).json()["id"]
    assert "shadow_disagreed" in [each["type"] for each in gateway.auditor.events(second)]
    assert len(target.refunds) == 2
    assert flips() == [(first, "dispatch"), (second, "dispatch")]

    faulty_rule = "deny := input.manifest.arguments.amount"
    desk.write("candidate/cap.rego", f"package effectgate.custom\n\n{faulty_rule}\n")
    faulty = desk.data("replay", "--policy", "candidate")
    assert faulty["changes"] == [
        {"tool": "refund", "was": "allow", "now": "no decision", "count": 3}
    ]


def test_a_missing_journal_is_reported_and_not_created(tiers, monkeypatch):
    assert "effectgate.db" in tiers.refusal("replay")
    assert not list(tiers.folder.glob("effectgate.db*"))
    assert tiers.refusal("replay", "--since", "yesterday").startswith("--since: ")

    monkeypatch.delenv("JOURNAL_URL", raising=False)
    tiers.edit("effectgate.yaml", "grants:", "journal:\n  url: ${env.JOURNAL_URL}\ngrants:")
    assert "JOURNAL_URL" in tiers.refusal("replay")


def test_an_unset_variable_beside_the_url_does_not_select_the_default_journal(tiers, monkeypatch):
    monkeypatch.delenv("WITNESS", raising=False)
    journal = "journal:\n  url: sqlite:///other.db\n  witness_file: ${env.WITNESS}\n"
    tiers.edit("effectgate.yaml", "grants:", f"{journal}grants:")

    assert "WITNESS" in tiers.refusal("replay")
