"""Limits with `by`: one window for each value within a tenant, counted at the target."""

import sqlite3
from collections import Counter
from contextlib import closing

from typer.testing import CliRunner

from effectgate.cli import app
from tests.acceptance.operations.replies import VERIFIED, gist
from tests.acceptance.operations.test_fleet import persistently
from tests.support.callers import at_once
from tests.support.configs import FREE_LIMIT, base_config, refund, refund_tool, resource_tool
from tests.support.waiting import eventually

SPENT, INVALID = (429, "limit_exceeded"), (422, "invalid_arguments")
BY = "${args.customer}"
ANY_CUSTOMER = {"properties": {"customer": {}}}


def config(*limits, tool=None, **overrides):
    tools = {"refund": refund_tool(input_schema=ANY_CUSTOMER, **tool or {})}
    services = {"payments-api": {"max_concurrent": 300, "limits": list(limits)}}
    return base_config(tools=tools, services=services, **overrides)


def per_customer(cost, by=BY, per="24h"):
    return {"cost": cost, "per": per, "by": by}


class Refunds:
    """Makes refunds that share nothing but, perhaps, their customer."""

    def __init__(self):
        self._made = 0

    def reply(self, caller, customer, amount, **options):
        self._made += 1
        named = {} if customer is ... else {"customer": customer}
        return caller.propose("refund", refund(self._made, amount, **named), **options)

    def __call__(self, *call, **options):
        return gist(self.reply(*call, **options))


def journal_command(gateway, *words):
    arguments = ["journal", *map(str, words), "--config", str(gateway.config_file)]
    return CliRunner().invoke(app, arguments, env=gateway.env)


def warnings(gateway):
    [service] = gateway.caller("fleet-operator").read("/v1/services")["items"]
    return [each for window in service["limits"] for each in window.get("warnings", ())]


def test_200_refunds_on_three_replicas_stop_at_one_customers_limit(gateways, target, postgres_url):
    journal = {"url": postgres_url, "lease": "30s"}
    patient = {"step": {"timeout": "5m"}}
    fleet = gateways.fleet(3, config(per_customer(50_000), journal=journal, tool=patient))
    # One of the customer's refunds stays on the wire throughout, and counts all the same.
    held = target.hold_reply()
    first = fleet[0].agent.propose("refund", refund("a-first", 3000, customer="a"), wait=0)
    target.wait_for_fault(held)

    def call(n):
        customer = "b" if n % 21 == 20 else "a"
        arguments = refund(f"{customer}-{n}", 3000, customer=customer)
        return customer, gist(persistently(fleet[n % 3].agent, "refund", arguments, f"k{n}"))

    outcomes = Counter(at_once(call, range(210)))
    assert outcomes == {("a", VERIFIED): 15, ("a", SPENT): 185, ("b", VERIFIED): 10}
    assert fleet[0].agent.get(first)["state"] == "in_flight"
    held.release()
    fleet[0].agent.wait_for_state(first, "outcome_verified")
    paid = Counter()
    for each in target.refunds:
        paid[each["charge"][3]] += each["amount"]
    assert paid == {"a": 48_000, "b": 30_000}

    # A replica enforces a limit that only another's file has, and counts the calls from before it.
    pay, busy = Refunds(), {"count": 11, "per": "1h", "by": "customer ${args.customer}"}
    fleet[0].reload(config(busy, journal=journal, tool=patient))
    assert [pay(fleet[n].agent, "b", 1) for n in (1, 2, 0)] == [VERIFIED, SPENT, SPENT]
    assert pay(fleet[0].agent, "c", 10_000) == VERIFIED
    assert journal_command(fleet[0], "verify").exit_code == 0


def test_each_value_has_its_own_windows(gateways, target):
    limits = per_customer(1000), {"count": 3, "per": "1h", "by": "${ args.customer }"}
    written = config(*limits, tool={"step": {"reconcile": None}})
    written["tools"]["put"] = resource_tool(service="places")
    written["grants"].append({"subjects": ["agent*"], "tenant": "acme", "tools": ["put"]})
    places = {"resources": 2, "per": "1h", "by": "${operation.subject}"}
    written["services"]["places"] = {"limits": [places]}
    gateway, pay = gateways(written), Refunds()
    agent = gateway.agent

    def put(subject, name, value="v"):
        return gist(gateway.caller(subject).propose("put", {"name": name, "value": value}))

    target.answer(400)
    target.answer(500)
    states = [pay(agent, customer, 400)[1] for customer in (1, 1.0, "1")]
    assert states == ["failed", "outcome_unknown", "outcome_verified"]
    assert {put("agent", name) for name in "ab"} == {VERIFIED}

    gateway.restart()
    refused = pay.reply(gateway.caller("agent-2"), 1, 201)
    assert gist(refused) == SPENT
    assert refused.json()["detail"].endswith("cost 1000 per 1d for each ${args.customer}")
    assert 86_000 < int(refused.headers["Retry-After"]) <= 86_400
    assert pay(gateway.caller("globex-agent"), 1, 1000) == pay(agent, 2, 1000) == VERIFIED
    last = refund("last", 100, customer=1)
    assert [gist(agent.propose("refund", last, key="k")) for _ in range(2)] == [VERIFIED] * 2
    assert "count 3 per" in pay.reply(agent, 1, 1).json()["detail"]
    assert [put("agent", "c"), put("agent", "a", "again")] == [SPENT, VERIFIED]
    assert put("agent-2", "c") == VERIFIED

    sent = len(target.mutations)
    for no_value in (..., None, "", ["a"], {"id": "a"}, "x" * 100_000):
        assert pay(agent, no_value, 1) == INVALID
    dry_run = {"tool": "refund", "arguments": refund()}
    assert gist(agent.request("POST", "/v1/decisions", json=dry_run)) == INVALID
    assert pay(agent, ..., 10**9)[1] == "denied"
    assert len(target.mutations) == sent

    [shown] = gateway.operator.read("/v1/services")["items"][0]["limits"][:1]
    assert (shown["by"], shown["used"]) == (BY, None)
    metrics = gateway.caller("fleet-operator").request("GET", "/metrics").text.splitlines()
    of_windows = [each.split("{")[0] for each in metrics if "window" in each and each[0] != "#"]
    assert Counter(of_windows) == {f"effectgate_value_window_{e}": 3 for e in ("limit", "inexact")}


def test_a_new_or_changed_limit_counts_the_calls_before_it(gateways, target, journal):
    gateway, pay = gateways(config(journal=journal)), Refunds()
    agent, limit = gateway.agent, 2 * FREE_LIMIT
    target.answer(400)
    assert [pay(agent, "a", 5000)[1] for _ in range(2)] == ["failed", "outcome_verified"]
    waiting = pay.reply(agent, "a", FREE_LIMIT + 1, wait=0).json()
    dropped = pay.reply(agent, "b", limit, wait=0).json()

    gateway.reload(config(per_customer(limit), journal=journal))
    assert [pay(agent, "a", 5000), pay(agent, "b", 1)] == [SPENT, SPENT]
    gateway.approver.approve(waiting)
    agent.wait_for_state(waiting, "outcome_verified")
    agent.act(dropped, "cancel")
    assert [pay(agent, "a", 5000), pay(agent, "a", 4999)] == [SPENT, VERIFIED]
    assert (pay(agent, "b", 1), warnings(gateway)) == (VERIFIED, [])

    def apply(*limits):
        gateway.reload(config(*limits, journal=journal))
        assert gateway.caller("fleet-operator").request("POST", "/v1/limits/apply").is_success

    # A call that is made while the limit is gone is counted when it returns.
    apply()
    nameless = refund("nameless", FREE_LIMIT)
    assert gist(agent.propose("refund", nameless, key="k")) == pay(agent, "c", 9000) == VERIFIED
    apply(per_customer(limit))
    assert gist(agent.propose("refund", nameless, key="k")) == VERIFIED
    assert "count against every value" in pay.reply(agent, "c", 1001).json()["detail"]
    assert pay(agent, "c", 1000) == pay(gateway.caller("globex-agent"), "c", 10_000) == VERIFIED
    assert ["have no value" in each for each in warnings(gateway)] == [True]
    gateway.wait_for_log("some earlier calls have no such value")

    apply(per_customer(limit, "${args.?customer.orValue('none')}"))
    assert [pay(agent, "c", 10_000), pay(agent, "c", 1)] == [VERIFIED, SPENT]
    assert [pay(agent, ..., 10_000), pay(agent, ..., 1)] == [VERIFIED, SPENT]
    assert warnings(gateway) == []
    assert journal_command(gateway, "verify").exit_code == 0


def test_values_survive_redaction_restore_and_pruning(gateways, target):
    secret, pay = "4000-0566-5566-5556", Refunds()
    limits = per_customer(1000), {"resources": 9, "per": "1h", "by": BY}
    gateway = gateways(config(*limits))
    agent, database = gateway.agent, gateway.folder / "effectgate.db"

    def stored(query):
        with closing(sqlite3.connect(database)) as connection, connection:
            return connection.execute(query).fetchall()

    def prune():
        pruned = gateway.caller("fleet-operator").request(
            "POST", "/v1/journal/prune", json={"older_than": "1ms"}
        )
        assert pruned.is_success, pruned.text

    assert pay(agent, "a", 600) == VERIFIED
    [(plain,)] = stored("SELECT value FROM value_usage")
    hidden = {"redact": ["customer"]}
    gateway.reload(config(*limits, tool=hidden))
    assert [pay(agent, "a", 401), pay(agent, "a", 400)] == [SPENT, VERIFIED]
    assert stored(f"SELECT count(*) FROM value_usage WHERE value = '{plain}'") == [(1,)]
    paid, refused = (pay.reply(agent, secret, 600) for _ in range(2))
    assert (gist(paid), gist(refused)) == (VERIFIED, SPENT)
    shown = paid.text + refused.text + str(gateway.operator.events(paid))
    assert not any(value in shown for (value,) in stored("SELECT value FROM value_usage"))

    gateway.stop()
    backup = gateway.folder / "backup"
    assert journal_command(gateway, "backup", backup).exit_code == 0
    assert secret.encode() not in backup.read_bytes() + shown.encode() + gateway.log.encode()
    intact = database.read_bytes()
    for tampering in (
        "DELETE FROM value_usage",
        "DELETE FROM value_touches",
        "UPDATE value_usage SET value = 'other' || value",
        "UPDATE value_usage SET total_cost_micros = '0'",
        "DELETE FROM settings WHERE name = 'limit_groupings'",
    ):
        stored(tampering)
        assert "service payments-api" in journal_command(gateway, "verify").output, tampering
        database.write_bytes(intact)
    assert journal_command(gateway, "restore", backup).exit_code == 0
    assert journal_command(gateway, "release", "--evidence", "e", "--caution", "1ms").exit_code == 0
    gateway.start()
    prune()
    assert [pay(agent, "a", 1), pay(agent, secret, 401)] == [SPENT, SPENT]
    assert stored("SELECT count(DISTINCT grouping_number) FROM value_usage") == [(1,)]

    gateway.reload(config(per_customer(1000, per="50ms"), tool=hidden))
    eventually(lambda: prune() or not stored("SELECT 1 FROM value_usage"))
    assert stored("SELECT 1 FROM value_touches") == []
    assert pay(agent, "a", 1000) == VERIFIED
    gateway.reload(config(*limits, tool=hidden))
    assert pay(agent, "a", 1) == SPENT
    assert {"pruned" in each for each in warnings(gateway)} == {True}
    assert journal_command(gateway, "verify").exit_code == 0


def test_an_unkeyed_digest_is_not_made_of_a_redacted_value_after_a_rewind(gateways, target):
    gateway, pay = gateways(config(per_customer(1000))), Refunds()
    assert pay(gateway.agent, "a", 600) == VERIFIED
    with (
        closing(sqlite3.connect(gateway.folder / "effectgate.db")) as live,
        closing(sqlite3.connect(":memory:")) as copy,
    ):
        live.backup(copy)
        redacting = config(per_customer(1000), tool={"redact": ["customer"]})
        gateway.reload(redacting)
        copy.backup(live)
    operator = gateway.caller("fleet-operator")
    release = {"evidence": "the ledger", "caution": "1ms"}
    eventually(lambda: operator.request("POST", "/v1/journal/release", json=release).is_success)
    eventually(lambda: pay(gateway.agent, "a", 1) == (409, "wrong_state"))
    gateway.reload(redacting)
    assert (pay(gateway.agent, "a", 401), len(target.refunds)) == (SPENT, 1)


def test_a_compensation_must_fit_its_values_window(gateways, target):
    undo = {"tool": "put", "arguments": {"name": "${args.name}", "value": "undone"}}
    services = {"payments-api": {"limits": [{"count": 2, "per": "1h", "by": "${args.name}"}]}}
    tools = {"refund": None, "put": resource_tool(compensate=undo)}
    agent = gateways(base_config(tools=tools, services=services)).agent
    calls = [{"name": name, "value": value} for name, value in ("a1", "a2", "b1")]
    _, of_a, of_b = (agent.propose("put", each).json() for each in calls)
    undone = [gist(agent.act(each, "compensate", reason="wrong")) for each in (of_a, of_b)]
    assert undone == [SPENT, VERIFIED]
    assert gist(agent.propose("put", {"name": "b", "value": "2"})) == SPENT
    assert len(target.mutations) == 4
