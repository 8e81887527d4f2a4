"""`/metrics`, and the dashboard, rules and manual that name what it serves."""

import re
import subprocess
from contextlib import closing

from tests.acceptance.console import scenes
from tests.integration.telemetry.scraping import scrape
from tests.integration.telemetry.test_rules import QUERIES, ROOT, RULES
from tests.support.configs import base_config, refund
from tests.support.ports import Port
from tests.support.programs import program
from tests.support.waiting import eventually

SERVICE = "payments-api"


def test_metrics_tell_what_happened_and_only_to_those_who_see_every_tenant(gateways, target):
    limits = {"max_concurrent": 2, "limits": [{"count": 10, "per": "1h"}]}
    limits["pace"] = {"count": 1000, "per": "1s"}
    gateway = gateways(scenes.config(services={SERVICE: limits}))
    target.drop_reply()
    for _ in range(2):
        gateway.agent.propose("refund", refund(9), key="same")
    gateway.operator.act(scenes.refuted(gateway, target), "handoff/accept")
    scenes.unknown(gateway, target)
    scenes.awaiting_approval(gateway)
    gateway.agent.propose("refund", refund(8), wait=0)
    gateway.operator.halt(tool="deploy")
    gateway.agent.propose("made-up", {})
    series_before = set(scrape(gateway))
    for name in ("another", "a-third"):
        gateway.agent.propose(name, {})

    seen = scrape(gateway)

    assert set(seen) == series_before
    expected = {
        ("operations_total", "outcome_verified", SERVICE, "refund"): 1,
        ("operation_duration_seconds_count", SERVICE): 1,
        ("attempts_total", SERVICE, "unknown"): 2,
        ("lookups_total", "applied", SERVICE): 1,
        ("probes_total", "fail", SERVICE): 2,
        ("replays_total", SERVICE): 1,
        ("handoffs_total", SERVICE, "validation_failed"): 1,
        ("refusals_total", "unknown_tool"): 3,
        ("unsettled_operations", SERVICE, "validation_failed"): 1,
        ("needs_person", "accepted_handoff", SERVICE): 1,
        ("needs_person", "handoff", SERVICE): 1,
        ("needs_person", "approval", SERVICE): 1,
        ("slots_used", SERVICE): 2,
        ("queued_operations", SERVICE): 1,
        ("window_used", "1h", "count", SERVICE): 5,
        ("halts",): 1,
        ("journal_up",): 1,
        ("quarantined",): 0,
    }
    assert {key: seen.get(key) for key in expected} == expected
    callers = [gateway.caller(), gateway.agent, gateway.operator, gateway.auditor]
    assert [each.request("GET", "/metrics").status_code for each in callers] == [401, 403, 403, 403]

    text = gateway.fleet_operator.request("GET", "/metrics").text
    served = set(re.findall(r"# TYPE (effectgate_\w+)", text))
    queries = " ".join([*QUERIES, *(rule["expr"] for rule in RULES)])
    assert {
        name.removesuffix("_bucket") for name in re.findall(r"effectgate_\w+", queries)
    } == served
    manual = (ROOT / "docs/reference/monitoring.md").read_text()
    assert [name for name in served if f"`{name.removeprefix('effectgate_')}`" not in manual] == []
    lint = [program("promtool"), "check", "metrics"]
    assert subprocess.run(lint, input=text, text=True).returncode == 0


def test_a_policy_outage_and_a_refused_reload_show(gateways):
    with closing(Port()) as unanswered:
        gateway = gateways(base_config(policy={"server": f"http://127.0.0.1:{unanswered.number}"}))
        assert scrape(gateway)["policy_outages_total",] == 0
        assert gateway.agent.propose("refund", refund()).json()["code"] == "policy_unavailable"
        assert not gateway.reload("tools: [")

        eventually(lambda: scrape(gateway)["policy_outages_total",] == 1, "the refusal's count")
        assert scrape(gateway)["reload_failed",] == 1


def test_a_lost_journal_is_reported_by_a_scrape_that_still_works(gateways, postgres, postgres_url):
    gateway = gateways(base_config(journal={"url": postgres_url}))
    assert scrape(gateway)["journal_up",] == 1

    postgres.stop()
    try:
        during = scrape(gateway)
    finally:
        postgres.start()

    assert during["journal_up",] == 0
    assert ("halts",) not in during  # not known, which is different from none
    eventually(lambda: scrape(gateway)["journal_up",], "the journal to be back")
