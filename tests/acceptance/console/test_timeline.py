"""What is said of tasks, reviews and a quarantine, from the events of a real journal."""

from effectgate.actions import next_commands
from effectgate.views.timeline import sentence
from tests.acceptance.console import scenes
from tests.support.configs import refund


def test_evidence_a_review_and_a_restore_are_told_with_what_to_do_next(gateways):
    gateway = gateways(scenes.config())
    task = scenes.contested_task(gateway)["id"]
    call = gateway.agent.propose("refund", refund(1, 20_000), task_id=task).json()
    gateway.agent.request("POST", f"/v1/tasks/{task}/claims", json={})
    news = {"statement": "It was refunded by hand.", "material": True}
    gateway.operator.request("POST", f"/v1/tasks/{task}/observations", json=news)
    gateway.approver.approve(call)
    gateway.agent.wait_for_state(call, "blocked")

    stale = gateway.run("explain", call["id"], subject="operator").stdout
    assert stale.split()[-7:] == ["Next", *f"effectgate review {call['id']}".split(), *cancel(call)]

    gateway.operator.halt()
    gateway.operator.act(call, "review", evidence_revision=2, comment="another charge")
    gateway.stop()
    for command in "backup", "restore":
        assert gateway.run("journal", command, "copy.db").returncode == 0
    gateway.start()

    events = gateway.fleet_operator.read("/v1/events")["items"]
    told = "\n".join(map(sentence, events))
    for expected in (
        f"agent gave task {task} evidence from metrics against bad_deploy: Errors began",
        f"agent claimed that task {task} is done. The checks did not confirm that: ",
        "operator reviewed it against revision 2 of the evidence: another charge.",
        "The journal was put in quarantine, because it was restored from a backup.",
        "The journal was restored, so each remaining step may already have been sent.",
    ):
        assert expected in told
    assert "{" not in told
    held_back = {**call, "state": "blocked", "reasons": [{"code": "quarantined", "message": ""}]}
    assert next_commands(held_back)[0] == "effectgate journal release --evidence TEXT"


def cancel(call):
    return ["effectgate", "cancel", call["id"]]
