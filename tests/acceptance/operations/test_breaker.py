"""A failing target: the breaker, the pace, the retry budget, and settling with nobody's help."""

from itertools import pairwise

import pytest

from tests.acceptance.operations.replies import VERIFIED, codes, gist
from tests.support.configs import base_config, read_tool, refund, refund_tool
from tests.support.waiting import eventually

QUICK = {"failures": 2, "pause": "200ms"}
ABSENCE = {"absent_when": "size(response.body.data) == 0", "absent_after": "0s"}


def config(step=None, *, journal=None, tool=None, **service):
    tools = {"refund": refund_tool(step, **tool or {}), "peek": read_tool()}
    return base_config(tools=tools, services={"payments-api": service}, journal=journal or {})


def start(caller, *numbers):
    return [caller.propose("refund", refund(each), wait=0).json() for each in numbers]


def types(gateway, operation=None):
    if operation:
        return [each["type"] for each in gateway.fleet_operator.events(operation)]
    return [e["type"] for e in gateway.fleet_operator.read("/v1/events", limit=500)["items"]]


def verify(caller, operations):
    for each in operations:
        caller.wait_for_state(each, "outcome_verified")


def test_open_breaker_sends_nothing_until_a_read_answers(gateways, target, journal):
    gateway = gateways(config({"resend": {"within": "1h"}}, journal=journal, breaker=QUICK))
    down = target.answer(503, times=None), target.lookups_down()
    caught = start(gateway.agent, 0)
    eventually(lambda: "outage_began" in types(gateway))
    held = start(gateway.agent, 1, 2, 3)
    assert [codes(each) for each in held] == [["breaker_open"]] * 3
    assert "Nothing has been applied" in held[0]["summary"]

    gateway.restart(kill=True)
    eventually(lambda: sum(types(gateway, e).count("turn_given") for e in caught + held) >= 3)
    assert len(target.mutations) == 2
    for each in down:
        each.release()
    verify(gateway.agent, caught + held)
    assert len(target.refunds) == 4
    assert [e for e in types(gateway) if e.startswith(("outage", "handed"))] == [
        "outage_began",
        "outage_ended",
    ]
    assert gateway.run("journal", "verify").returncode == 0


def test_with_no_read_one_call_at_a_time_tests_the_target(gateways, target):
    blind = config({"reconcile": None}, tool={"validation": "none"}, breaker=QUICK)
    gateway = gateways(blind)
    down = target.answer(503, times=4)
    for number in range(2):
        assert gateway.agent.propose("refund", refund(number)).json()["handoff"]
    held = start(gateway.agent, *range(2, 8))
    ended = [gateway.agent.wait_until(e, lambda op: op["handoff"] or op["terminal"]) for e in held]
    assert [bool(each["handoff"]) for each in ended] == [True] * 2 + [False] * 4
    assert (down.hits, len(target.refunds)) == (4, 4)
    times = [each.received_s for each in target.mutations[1:5]]
    gaps = [later - earlier for earlier, later in pairwise(times)]
    assert all(gap >= least for gap, least in zip(gaps, (0.19, 0.39, 0.79), strict=True))


@pytest.mark.parametrize("status", [400, 409, 422, 429])
def test_refusals_do_not_open_it(gateways, target, status):
    tool = {"retry": {"attempts": 1}, "on_error": "close"}
    gateway = gateways(config({"reconcile": None}, tool=tool, breaker={"failures": 2}))
    target.answer(status, times=3)
    for number in range(3):
        assert gateway.agent.propose("refund", refund(number)).status_code == 424
    assert gist(gateway.agent.propose("refund", refund(3))) == VERIFIED
    assert "outage_began" not in types(gateway)


def test_calls_that_crash_the_target_hold_only_their_own_tenant(gateways, target):
    gateway = gateways(config({"reconcile": None}, breaker={"failures": 2, "pause": "1h"}))
    other = gateway.caller("globex-agent")
    target.answer(500, times=2)
    for number in range(2):
        gateway.agent.propose("refund", refund(number))
    assert gist(other.propose("refund", refund(2))) == VERIFIED
    assert codes(*start(gateway.agent, 3)) == ["breaker_open"]
    assert gateway.agent.propose("peek", {"name": "a"}).json()["attempts"]

    target.answer(500)
    other.propose("refund", refund(4))
    assert codes(*start(other, 5)) == ["breaker_open"]


def test_turning_it_off_lets_the_queue_go_and_the_queue_is_bounded(gateways, target):
    blind = {"reconcile": None}
    gateway = gateways(config(blind, breaker={"failures": 1, "pause": "1h"}, max_queued=2))
    target.answer(503)
    gateway.agent.propose("refund", refund(0))
    held = start(gateway.agent, 1, 2)
    assert gist(gateway.agent.propose("refund", refund(3))) == (429, "queue_full")
    assert gateway.reload(config(blind, breaker="none"))
    verify(gateway.agent, held)


def test_retry_when_proves_that_nothing_applied(gateways, target):
    step = {"reconcile": None, "retry_when": "response.status == 503"}
    gateway = gateways(config(step))
    target.answer(503, times=2)
    done = gateway.agent.propose("refund", refund(1)).json()
    assert [each["outcome"] for each in done["attempts"]] == ["rejected", "rejected", "applied"]
    target.answer(502)
    assert gateway.agent.propose("refund", refund(2)).json()["state"] == "outcome_unknown"
    assert (len(target.mutations), len(target.refunds)) == (4, 1)


def test_an_outage_uses_up_no_attempts(gateways, target):
    step = {"reconcile": None, "retry_when": "response.status == 503"}
    tool = {"retry": {"attempts": 2, "deadline": "1s"}}
    gateway = gateways(config(step, tool=tool, breaker=QUICK))
    target.answer(503, times=4)
    assert gist(gateway.agent.propose("refund", refund())) == VERIFIED
    assert (len(target.mutations), len(target.refunds)) == (5, 1)


def test_a_call_that_always_crashes_the_target_runs_out_of_attempts(gateways, target):
    breaker = {"failures": 1, "pause": "1ms"}
    gateway = gateways(config({"reconcile": None, "resend": "always"}, breaker=breaker))
    target.answer(500, times=None)
    assert codes(gateway.agent.propose("refund", refund()).json()) == ["retries_exhausted"]
    assert len(target.mutations) == 6


def test_failed_pre_read_waits_under_the_breaker(gateways, target):
    call = {"target": "payments-readonly", "method": "GET", "path": "/resources/limit"}
    tool = {"before": [{"name": "old", "call": call}]}
    gateway = gateways(config(tool=tool, breaker={"failures": 1, "pause": "200ms"}))
    target.lookups_down(times=6)
    assert gist(gateway.agent.propose("refund", refund())) == VERIFIED
    assert len(target.mutations) == 1


def test_spent_retry_budget_is_a_wait_that_costs_no_deadline(gateways, target, journal):
    budget = {"ratio": 0, "minimum": 1, "per": "2s"}
    tool = {"retry": {"deadline": "1500ms"}}
    gateway = gateways(config(journal=journal, tool=tool, retry_budget=budget))
    target.answer(429, times=2)
    [operation] = start(gateway.agent, 0)
    verify(gateway.agent, [operation])
    waits = [e["data"] for e in gateway.agent.events(operation) if e["type"] == "waiting"]
    assert [each["wait"]["reasons"][0]["code"] for each in waits] == ["retry_budget_exhausted"]
    assert len(target.mutations) == 3


def test_halt_costs_no_deadline(gateways, target, clock):
    gateway = gateways(config(), env=clock.env)
    held = target.hold_request()
    held.reply, held.commit = target.answer(429, times=0).reply, False
    [operation] = start(gateway.agent, 0)
    target.wait_for_fault(held)
    halt = gateway.operator.halt()
    held.release()
    gateway.agent.wait_for_state(operation, "blocked")
    clock.jump(3600)
    eventually(lambda: gateway.operator.read("/v1/services") and "clock_jumped" in types(gateway))
    gateway.operator.unhalt(halt)
    verify(gateway.agent, [operation])


@pytest.mark.parametrize("applied", [True, False])
def test_handoff_for_want_of_a_lookup_settles_by_itself(gateways, target, applied):
    step = {"timeout": "1s", "reconcile": ABSENCE}
    gateway = gateways(config(step, tool={"retry": {"deadline": "1500ms"}}))
    down = target.lookups_down()
    target.answer(502, commit=applied)
    operation = gateway.agent.wait_for_handoff(*start(gateway.agent, 0))
    events, lookups = types(gateway, operation), len(target.lookups)
    target.wait_for_lookups(lookups + 2)
    assert types(gateway, operation) == events
    down.release()
    verify(gateway.agent, [operation])
    assert (len(target.mutations), len(target.refunds)) == (2 - applied, 1)


def test_accepted_handoff_is_left_to_its_operator(gateways, target):
    step = {"timeout": "1s", "reconcile": ABSENCE}
    gateway = gateways(config(step, tool={"retry": {"deadline": "1500ms"}}))
    down = target.lookups_down()
    target.answer(502, times=2)
    taken, left = (gateway.agent.wait_for_handoff(each) for each in start(gateway.agent, 0, 1))
    gateway.operator.act(taken, "handoff/accept")
    down.release()
    verify(gateway.agent, [left])
    assert gateway.agent.get(taken)["handoff"]["accepted_by"] == "operator"
    assert [each["charge"] for each in target.refunds] == ["ch_1"]


def test_handoffs_for_want_of_a_probe_are_one_outage_and_hide_no_lie(gateways, target, journal):
    tool = {"validation": {"within": "100ms"}}
    gateway = gateways(config(journal=journal, tool=tool, breaker=QUICK))
    down = target.lookups_down()
    target.lie()
    lie, *honest = (gateway.agent.propose("refund", refund(n)).json() for n in range(3))
    assert all(codes(each) == ["unverified"] for each in (lie, *honest))
    down.release()
    verify(gateway.agent, honest)
    gateway.agent.wait_for_state(lie, "validation_failed")
    assert [e for e in types(gateway) if "outage" in e] == ["outage_began", "outage_ended"]
    assert gateway.run("journal", "verify").returncode == 0


def test_replicas_keep_one_pace_and_refuse_nothing(gateways, target, postgres_url):
    journal = {"url": postgres_url}
    fleet = gateways.fleet(3, config(journal=journal, pace={"count": 5, "per": "500ms"}))
    operations = [each for n in range(18) for each in start(fleet[n % 3].agent, n)]
    assert ["paced"] in map(codes, operations)
    verify(fleet[0].agent, operations)
    events = [e for each in operations for e in fleet[0].agent.events(each)]
    started = [e["data"]["attempt"]["started_ms"] for e in events if e["type"] == "attempt_started"]
    started.sort()
    assert all(later - first >= 500 for first, later in zip(started, started[5:], strict=False))
    assert len(target.refunds) == 18


def test_wrong_results_halt_the_service_until_a_person_lifts_it(gateways, target, journal):
    tool = {"validation": {"attempts": 1}}
    most = {"validation_failures": 2, "per": "1h"}
    gateway = gateways(config(journal=journal, tool=tool, halt_after=most))
    target.lie()
    first = gateway.agent.propose("refund", refund(0)).json()
    gateway.operator.act(first, "revalidate")
    gateway.agent.wait_for_handoff(first)
    assert gist(gateway.agent.propose("refund", refund(1))) == VERIFIED
    target.lie()
    gateway.agent.propose("refund", refund(2))
    assert gist(gateway.caller("globex-agent").propose("refund", refund(3))) == (503, "halted")

    [halt] = gateway.fleet_operator.read("/v1/halts")["items"]
    assert (halt["service"], halt["by"]) == ("payments-api", "effectgate")
    gateway.fleet_operator.unhalt(halt)
    assert gist(gateway.agent.propose("refund", refund(3))) == VERIFIED
    assert gateway.run("journal", "verify").returncode == 0


def test_good_call_does_not_wait_behind_its_tenants_bad_ones(gateways, target):
    gateway = gateways(config({"reconcile": None}, breaker={"failures": 1, "pause": "2s"}))
    target.answer(500)
    gateway.agent.propose("refund", refund(0))
    verify(gateway.agent, start(gateway.agent, 1, 2, 3))
    assert target.refunds[0]["charge"] != "ch_1"
