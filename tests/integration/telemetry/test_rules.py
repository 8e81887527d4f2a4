"""The alert rules, judged by Prometheus's own tool, and the runbook that goes with them."""

import ast
import json
import re
import subprocess

from ruamel.yaml import YAML

from tests import ROOT
from tests.support.programs import program

RULES_FILE = ROOT / "monitoring/alerts.yaml"
RULES = [rule for group in YAML(typ="safe").load(RULES_FILE)["groups"] for rule in group["rules"]]
PANELS = json.loads((ROOT / "monitoring/dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]

HEALTHY = {
    "up": "1x300",
    "effectgate_journal_up": "1x300",
    "effectgate_quarantined": "0x300",
    "effectgate_halts": "0x300",
    "effectgate_reload_failed": "0x300",
    "effectgate_spans_dropped_total": "7x300",
    'effectgate_notifications_oldest_seconds,receiver="r"': "0x300",
    'effectgate_needs_person_oldest_seconds,need="accepted_handoff"': "9000x300",
    'effectgate_window_used,service="s"': "89x300",
    'effectgate_window_limit,service="s"': "100x300",
}
GONE = "1x100 stale"
QUEUED = 'effectgate_queued_by_reason,service="s",reason="%s"'
LOOKING = 'effectgate_needs_person_oldest_seconds,need="still_looking"'
# What differs from HEALTHY, and all that should be firing five hours in.
TROUBLES = [
    ({}, []),
    ({"effectgate_journal_up": "1x100 0x200"}, ["JournalUnavailable"]),
    ({"up": "1x100 0x200", "effectgate_journal_up": GONE}, ["ScrapeFailing", "MetricsAbsent"]),
    ({"effectgate_spans_dropped_total": "0+5x300"}, ["TelemetryDropped"]),
    ({"effectgate_log_lines_dropped_total": "0+5x300"}, ["TelemetryDropped"]),
    ({"effectgate_quarantined": "1x300"}, ["JournalQuarantined"]),
    (
        {'effectgate_notifications_oldest_seconds,receiver="r"': "0+60x300"},
        ["NotificationsFailing"],
    ),
    ({'effectgate_notifications_total,result="abandoned"': "0x280 1x20"}, ["NotificationsFailing"]),
    ({'effectgate_needs_person_oldest_seconds,need="handoff"': "301x300"}, ["HandoffUnaccepted"]),
    ({'effectgate_needs_person_oldest_seconds,need="approval"': "0+60x300"}, ["OperationWaiting"]),
    ({'effectgate_unsettled_operations,state="validation_failed"': "1x300"}, ["ValidationFailed"]),
    ({QUEUED % "slots_busy": "2x300", QUEUED % "resource_busy": "1x300"}, ["QueueStanding"]),
    ({QUEUED % "paced": "200x300"}, []),
    ({QUEUED % "breaker_open": "_x290 200x10", LOOKING: "_x290 0+60x10"}, []),
    ({QUEUED % "breaker_open": "200x300"}, ["BreakerOpen"]),
    ({QUEUED % "breaker_open": "200x294 stale 200x5"}, ["BreakerOpen"]),
    ({QUEUED % "breaker_open": "200x290 stale"}, []),
    ({QUEUED % "retry_budget_exhausted": "_x290 9x10"}, []),
    ({QUEUED % "retry_budget_exhausted": "9x300"}, ["RetryBudgetSpent"]),
    ({LOOKING: "0+60x300"}, ["ChecksUnreachable"]),
    ({'effectgate_halted_automatically,service="s"': "1x300"}, ["ServiceHalted"]),
    ({'effectgate_window_used,service="s"': "90x300"}, ["LimitNearlySpent"]),
    ({"effectgate_policy_outages_total": "0+1x300"}, ["PolicyUnavailable"]),
    ({"effectgate_halts": "1x300"}, ["HaltStanding"]),
    ({"effectgate_reload_failed": "1x300"}, ["ReloadFailed"]),
]


def promtool(*arguments):
    ran = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_each_trouble_fires_its_own_alert_and_no_other(tmp_path):
    cases = []
    for changes, alerts in TROUBLES:
        series = [
            {
                "series": f'{{job="j",instance="i",__name__="{name}"{comma}{labels}}}',
                "values": values,
            }
            for key, values in (HEALTHY | changes).items()
            for name, comma, labels in [key.partition(",")]
        ]
        firing = {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": "5h",
            "exp_samples": [
                {"labels": f'{{alertname="Effectgate{a}"}}', "value": 1} for a in alerts
            ],
        }
        cases.append({"interval": "1m", "input_series": series, "promql_expr_test": [firing]})
    tests = tmp_path / "tests.json"
    tests.write_text(json.dumps({"rule_files": [str(RULES_FILE)], "tests": cases}))

    promtool("test", "rules", tests)

    fired = {f"Effectgate{name}" for _, alerts in TROUBLES for name in alerts}
    assert fired == {rule["alert"] for rule in RULES}


def test_every_query_of_the_dashboard_is_promql(tmp_path):
    rules = [
        {"record": f"query_{number}", "expr": query.replace("$__rate_interval", "5m")}
        for number, query in enumerate(QUERIES)
    ]
    file = tmp_path / "queries.json"
    file.write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))

    promtool("check", "rules", file)


def test_the_runbook_has_an_entry_for_each_alert_and_handoff_reason():
    def entries(page):
        return sorted(re.findall(r"(?m)^### (\S+)$", (ROOT / "docs/how-to" / page).read_text()))

    assert entries("respond-to-alerts.md") == sorted({rule["alert"] for rule in RULES})
    assert entries("operate-a-gateway.md") == sorted(handoff_reasons())


def handoff_reasons():
    """What the engine gives `Reason` or assigns to `code`, and the budgets that it passes on."""
    reasons = set()
    for name in ("next_action.py", "validate.py"):
        for node in ast.walk(ast.parse((ROOT / "gateway/effectgate/engine" / name).read_text())):
            match node:
                case ast.Call(func=ast.Name("Reason"), args=[ast.Constant(code), _]):
                    reasons.add(code)
                case ast.Assign(targets=[ast.Name("code") | ast.Tuple([ast.Name("code"), _])]):
                    for branch in (node.value.body, node.value.orelse):
                        reasons.update(re.findall(r"^\(?'(\w+)'", ast.unparse(branch)))
    driver = (ROOT / "gateway/effectgate/engine/driver.py").read_text()
    reasons.update(re.findall(r'\bReason\("(\w+)"', driver))
    handoffs = (ROOT / "journal/effectgate_journal/commands/handoffs.py").read_text()
    reasons.update(re.findall(r'HandedOff\(Reason\("(\w+)"', handoffs))
    for module in (ROOT / "journal/effectgate_journal").rglob("*.py"):
        reasons.update(re.findall(r'"(\w*budget_exhausted)"', module.read_text()))
    # The first of these closes an operation, and the second only makes it wait.
    return reasons - {"target_error", "retry_budget_exhausted"}
