"""What the pages show, to whom, and what an action from an outdated page does."""

import re
import sys

from tests.acceptance.console import scenes
from tests.acceptance.console.visitor import Visitor
from tests.support.configs import FREE_LIMIT, merged, refund, resource_tool


def test_no_page_shows_anything_of_another_tenant(gateways, target):
    gateway = gateways(scenes.config())
    pages = scenes.every_page(gateway, target)
    halt = gateway.operator.halt("acme's own trouble", tool="deploy").json()
    insider, outsider = Visitor(gateway, "operator"), Visitor(gateway, "globex-operator")
    of_acme = re.compile(r"acme|(?:op|task|halt)_[0-9a-f]{8}|ch_\d|checkout")

    for name, path in pages.items():
        if name not in ("sign-in", "missing"):
            assert of_acme.search(insider.get(path).text), name
            seen, own_id = outsider.get(path), path.rpartition("/")[2]
            assert seen.status_code == (404 if "_" in own_id else 200), name
            assert of_acme.findall(seen.text.replace(own_id, "")) == [], name
    assert "<progress" not in outsider.get("/console").text
    assert "0 of 0 admitted" in outsider.get("/console/report").text
    assert outsider.post(pages["task"], action="cancel").status_code == 404
    assert outsider.post(f"/console/halts/{halt['id']}/lift").status_code == 404


def test_the_overview_loses_no_handoff_among_approvals_and_offers_only_ones_own_actions(
    gateways, target
):
    gateway = gateways(scenes.config())
    for number in range(30):
        scenes.awaiting_approval(gateway, number)
    stuck, spent = scenes.unknown(gateway, target), scenes.exhausted_task(gateway)

    seen = {
        subject: Visitor(gateway, subject).get("/console").text
        for subject in ("operator", "approver", "auditor")
    }

    needs = seen["operator"].partition("Latest operations")[0]
    assert stuck["id"] in needs and spent["id"] in needs
    assert {name: set(re.findall(r"You may ([\w, ]+)", text)) for name, text in seen.items()} == {
        "operator": {"cancel", "accept, resolve, resume or cancel"},
        "approver": {"approve or reject"},
        "auditor": set(),
    }


def test_an_action_from_an_outdated_page_is_not_applied_to_what_came_after(gateways, target):
    step = resource_tool(step={"reconcile": None})["steps"][0]
    steps = [{**step, "name": name} for name in ("first", "second")]
    gateway = gateways(merged(scenes.config(), {"tools": {"deploy": {"steps": steps}}}))
    stuck = scenes.unknown(gateway, target)
    operator, path = Visitor(gateway, "operator"), f"/console/operations/{stuck['id']}"
    outdated = operator.hidden_fields(path)
    target.answer(500)
    first = gateway.fleet_operator.act(stuck, "resolve", finding="applied", evidence="saw it")
    assert first.is_success, first.text
    gateway.agent.wait_until(stuck, lambda op: op["handoff"] and len(op["attempts"]) == 2)
    finding = {"action": "resolve", "finding": "applied", "evidence": "I saw the first too"}

    for action in finding, {"action": "resume"}, {"action": "compensate"}:
        refused = operator.post(path, **outdated, **action)
        assert (refused.status_code, "has changed since" in refused.text) == (409, True)

    assert [each["status"] for each in gateway.agent.get(stuck)["steps"]] == ["applied", "unknown"]
    assert operator.post(path, **operator.hidden_fields(path), **finding).status_code == 303


def test_an_approver_is_shown_counterevidence_and_no_manifest_can_swamp_the_inbox(gateways):
    anything = {"tools": {"refund": {"input_schema": {"additionalProperties": True}}}}
    config = merged(scenes.config(), anything)
    config["tools"]["refund"]["input_schema"]["properties"]["note"] = {}
    gateway = gateways(config)
    task = scenes.contested_task(gateway)
    gateway.agent.propose("refund", refund(1, FREE_LIMIT + 1), task_id=task["id"])
    nested = [0] * 20_000
    for _ in range(50):
        nested = [nested]
    bulky = scenes.awaiting_approval(gateway, 2, note=nested)
    approver = Visitor(gateway, "approver")

    inbox = approver.get("/console/approvals").text
    page = approver.get(f"/console/operations/{bulky['id']}?whole=true").text

    assert len(inbox) < 20_000 and len(page) < 200_000
    assert bulky["id"] in inbox and bulky["manifest_digest"] not in inbox
    assert "0," * 19_999 in page and 'value="approve"' in page
    assert "Counterevidence on bad_deploy" in inbox


def test_a_long_value_is_shortened_and_can_be_approved_only_where_it_is_whole(gateways):
    config = scenes.config()
    config["tools"]["refund"]["input_schema"]["properties"] |= {"note": {}, "zone": {}}
    gateway, note = gateways(config), "x" * 300_000 + "the end"
    large = scenes.awaiting_approval(gateway, 1, note=note, zone="after the note")
    approver, path = Visitor(gateway, "approver"), f"/console/operations/{large['id']}"

    page = approver.get(path).text
    whole = approver.get(path + re.search(r'href="([^"]+)">Read the whole', page)[1]).text
    explained = gateway.run("explain", large["id"], subject="approver").stdout

    for short in page, explained:
        assert len(short) < 30_000
        assert "This value is shortened" in short and "after the note" in short
    assert 'value="approve"' not in page and "live.js" in page
    assert note in whole and 'value="approve"' in whole and "live.js" not in whole
    assert note in gateway.run("explain", large["id"], "--json", subject="approver").stdout
    assert note in gateway.run("approve", large["id"], subject="approver").stdout


READS_FAIL_ONCE_HALTED = """
from effectgate.cli import main
from effectgate_journal.errors import JournalUnavailable
from effectgate_journal.storage import queries

def quarantine(connection, real=queries.quarantine):
    if queries.halts(connection):
        raise JournalUnavailable("the database did not answer in time")
    return real(connection)

queries.quarantine = quarantine
main()
"""


def test_a_halt_is_confirmed_even_if_the_journal_cannot_be_read_afterwards(gateways):
    gateway = gateways(command=(sys.executable, "-c", READS_FAIL_ONCE_HALTED))
    operator = Visitor(gateway, "operator")

    halted = operator.post("/console", reason="a test")

    assert (halted.status_code, "The halt is in force" in halted.text) == (200, True)
    assert operator.get("/console").status_code == 503
    assert len(gateway.operator.read("/v1/halts")["items"]) == 1
