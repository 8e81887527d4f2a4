"""One outage is announced once when it begins and once when it ends, and hides no handoff."""

import shlex
from collections import Counter

from effectgate.lab.messages import Reply
from tests.acceptance.console import scenes
from tests.integration.telemetry.scraping import scrape
from tests.support.configs import refund
from tests.support.waiting import eventually

SERVICE = "payments-api"
NOTHING = {"queued": 0, "unknown": 0, "checking": 0, "handed_off": 0}


def config(notify, failures=3, **overrides):
    breaker = {"failures": failures, "pause": "200ms"}
    return scenes.config(notify=notify, services={SERVICE: {"breaker": breaker}}, **overrides)


def all_told(gateway, inbox, receivers):
    """Each receiver's messages, once it is owed nothing more. A halt marks the end."""
    markers = Counter(each.path for each in inbox.taken if b"the-marker" in each.body)
    gateway.fleet_operator.halt(tool="the-marker")

    def is_done(name):
        now = Counter(each.path for each in inbox.taken if b"the-marker" in each.body)
        has_halt = (now - markers)[f"/{name}"]
        return has_halt and scrape(gateway)["notifications_oldest_seconds", name] == 0

    eventually(lambda: all(map(is_done, receivers)), "every delivery")
    told = [each for each in inbox.taken if b"the-marker" not in each.body]
    return {name: [each.json for each in told if each.path == f"/{name}"] for name in receivers}


def phases(told):
    return [each["data"].get("outage", {}).get("phase", each["type"]) for each in told]


def test_a_fleet_sends_two_messages_with_counts_for_each_receiver(
    gateways, target, inbox, postgres_url
):
    notify = {
        "all": inbox.receiver("/all"),
        "globex": inbox.receiver("/globex", tenant="globex"),
        "each": inbox.receiver("/each", events=["handoff", "halt"]),
        "chat": inbox.receiver("/chat", format="slack", gateway_url="https://gateway.example"),
    }
    gateway, _ = gateways.fleet(2, config(notify, journal={"url": postgres_url}))
    lost, queued = scenes.outage(gateway, target)
    inbox.wait_for(1, "/all")
    inbox.answer = lambda request: Reply(503 if request.path == "/all" else 204)
    target.release()
    for each in queued:
        gateway.agent.wait_for_state(each, "outcome_verified")
    eventually(lambda: sum(each.path == "/all" for each in inbox.requests) > 1, "a failed try")
    inbox.answer = lambda request: Reply(204)

    told = all_told(gateway, inbox, notify)

    assert phases(told["all"]) == phases(told["globex"]) == ["began", "ended"]
    assert phases(told["each"]) == ["handoff"] * 3
    ended = told["all"][1]["data"]
    over = {"phase": "ended", "ongoing": False, **NOTHING}
    assert ended["outage"] == over | {"unknown": 3, "handed_off": 3}
    assert told["globex"][1]["data"]["outage"] == over
    assert "Nobody has to do anything." in told["globex"][1]["data"]["text"]
    assert "acme" not in str(told["globex"])
    assert [each["text"].partition(":")[0] for each in told["chat"]] == [
        "[test] Outage",
        "[test] Outage over",
    ]
    listing, resolving = (shlex.split(each)[1:] for each in ended["text"].split("`")[1::2])
    listed = gateway.run(*listing, subject="operator").stdout
    assert all(each["id"] in listed for each in lost)
    resolving[resolving.index("FINDING")] = "close"
    assert gateway.run(*resolving, "--yes", subject="operator").returncode == 0
    assert {gateway.agent.get(each)["state"] for each in lost} == {"closed_unverified"}


def test_a_failure_that_starts_no_outage_is_announced_even_after_a_crash(gateways, target, inbox):
    gateway = gateways(config({"all": inbox.receiver("/all")}))
    alone = scenes.unknown(gateway, target)

    gateway.restart(kill=True)

    [told] = inbox.wait_for(1, "/all")
    assert (told["type"], told["data"]["event"]["operation_id"]) == ("handoff", alone["id"])
    assert "step change may or may not have applied: it has no lookup" in told["data"]["text"]


def test_an_outage_that_spreads_to_other_tenants_and_to_checks_is_still_one(
    gateways, target, inbox
):
    notify = {name: inbox.receiver(f"/{name}", tenant=name) for name in ("acme", "globex")}
    notify["all"] = inbox.receiver("/all")
    gateway = gateways(config(notify, failures=2))
    globex = gateway.caller("globex-agent")
    target.answer(500, times=2)
    target.lookups_down()
    for name in "ab":
        gateway.agent.wait_for_handoff(gateway.agent.propose("deploy", {"name": name, "value": ""}))
    inbox.wait_for(1, "/acme")
    assert not [each for each in inbox.requests if each.path == "/globex"]
    unchecked = [globex.wait_for_handoff(globex.propose("refund", refund(n))) for n in (1, 2)]
    target.answer(503)
    globex.wait_for_handoff(globex.propose("deploy", {"name": "c", "value": ""}))
    queued = gateway.agent.propose("refund", refund(3), wait=0)
    target.release()
    for each in (*unchecked, queued):
        gateway.fleet_operator.wait_for_state(each, "outcome_verified")

    told = all_told(gateway, inbox, notify)

    feed = gateway.fleet_operator.read("/v1/events", limit=500)["items"]
    assert Counter(each["type"] for each in feed)["outage_began"] == 3
    assert {name: phases(each) for name, each in told.items()} == {
        name: ["began", "ended"] for name in notify
    }
    assert [told[name][1]["data"]["outage"]["handed_off"] for name in notify] == [2, 1, 3]
    assert "acme" not in str(told["globex"])


def test_handoffs_are_not_hidden_by_an_outage_that_never_ends(gateways, target, inbox, clock):
    notify = {"all": inbox.receiver("/all")}
    gateway = gateways(config(notify, failures=1), env=clock.env)
    scenes.outage(gateway, target, failing=1, queued=0)
    assert phases(all_told(gateway, inbox, notify)["all"]) == ["began"]

    clock.jump(3601)

    eventually(lambda: b"continues" in inbox.taken[-1].body, "the reminder")
    reminder = inbox.taken[-1].json["data"]
    counts = {**NOTHING, "unknown": 1, "handed_off": 1}
    assert reminder["outage"] == {"phase": "continues", "ongoing": True, **counts}

    target.release()
    target.answer(503)
    gateway.agent.wait_for_handoff(gateway.agent.propose("deploy", {"name": "x", "value": ""}))
    gateway.agent.wait_for_state(gateway.agent.propose("refund", refund()), "outcome_verified")
    all_told(gateway, inbox, notify)
    clock.jump(3601)
    assert phases(all_told(gateway, inbox, notify)["all"]) == ["began", "continues", "ended"]
