"""Three gateway processes on one PostgreSQL, counted at the target."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.acceptance.operations.replies import VERIFIED, codes, gist
from tests.support.callers import at_once
from tests.support.configs import FREE_LIMIT, base_config, refund, refund_tool, resource_tool
from tests.support.postgres import PgBouncer
from tests.support.postgres_proxy import PostgresProxy
from tests.support.waiting import eventually

BLIND = {"reconcile": None}


def config(url, lease="10s", **overrides):
    return base_config(journal={"url": url, "lease": lease}, **overrides)


def persistently(caller, tool, arguments, key):
    """As a client should: the same request again after a 503."""
    replies = []

    def answered():
        replies.append(caller.propose(tool, arguments, key=key))
        return replies[-1].status_code != 503

    eventually(answered, timeout_s=60)
    return replies[-1]


def spread(fleet, count, tool, arguments):
    def call(n):
        return persistently(fleet[n % len(fleet)].agent, tool, arguments(n), f"{tool}-{n}")

    return at_once(call, range(count))


def change(n):
    return {"name": f"r{n}", "value": "v"}


@pytest.mark.parametrize("pooled", [False, True], ids=["direct", "pgbouncer"])
def test_limits_keys_and_halts_hold_across_replicas(
    gateways, target, postgres, postgres_url, pooled, request
):
    if pooled:
        bouncer = PgBouncer(postgres)
        request.addfinalizer(bouncer.close)
        postgres_url = bouncer.url_for(postgres_url)
    services = {
        "payments-api": {"max_concurrent": 5},
        "ten": {"limits": [{"count": 10, "per": "1h"}]},
    }
    tools = {"put": resource_tool(service="ten")}
    fleet = gateways.fleet(3, config(postgres_url, services=services, tools=tools))

    held = target.hold_reply(times=None)
    with ThreadPoolExecutor(1) as pool:
        replies = pool.submit(spread, fleet, 60, "refund", refund)
        eventually(lambda: len(fleet[0].agent.operations()) == 60)
        target.wait_for_mutations(5)
        held.release()
        for reply in replies.result():
            fleet[0].agent.wait_for_state(reply, "outcome_verified")
    assert (target.peak_mutations, len(target.effects)) == (5, 60)

    outcomes = Counter(map(gist, spread(fleet, 30, "put", change)))
    assert outcomes == {VERIFIED: 10, (429, "limit_exceeded"): 20}
    same = at_once(lambda each: persistently(each.agent, "refund", refund("one"), "k"), fleet * 4)
    assert {(*gist(each), each.json()["id"]) for each in same} == {
        (*VERIFIED, same[0].json()["id"])
    }
    assert len(target.mutations) == 71

    waiting = fleet[0].agent.propose("refund", refund("large", FREE_LIMIT + 1))
    halt = fleet[1].operator.halt()
    for each in fleet:
        assert gist(each.agent.propose("refund", refund("halted"))) == (503, "halted")
    fleet[2].approver.approve(waiting)
    assert codes(fleet[2].agent.wait_for_state(waiting, "blocked")) == ["halted"]
    assert len(target.mutations) == 71
    fleet[2].operator.unhalt(halt)
    assert gist(fleet[1].agent.request("GET", waiting.headers["Location"], wait=25)) == VERIFIED


@pytest.mark.parametrize("fate", ["kill", "freeze"])
def test_lost_owner_is_taken_over_and_nothing_is_run_again(gateways, target, postgres_url, fate):
    tools = {"blind": resource_tool(step=BLIND)}
    owner, *others = gateways.fleet(3, config(postgres_url, "4s", tools=tools))
    held = target.hold_reply(times=2)
    seen = owner.agent.propose("refund", refund(), wait=0)
    unseen = owner.agent.propose("blind", change(1), wait=0)
    target.wait_for_fault(held, 2)
    getattr(owner, fate)()
    others[0].agent.wait_for_state(seen, "outcome_verified")
    handed_off = others[1].agent.wait_for_handoff(unseen)

    held.release()
    if fate == "freeze":
        owner.thaw()
        owner.wait_for_log("lease ran out")
        assert gist(persistently(owner.agent, "refund", refund(2), "k")) == VERIFIED
        # The reply it was holding came too late to be believed.
        assert owner.agent.get(unseen) == handed_off
    assert handed_off["state"] == "outcome_unknown"
    assert len(target.mutations) == 2 + (fate == "freeze")


def test_slow_write_outlasts_the_lease_and_a_new_replica_sends_nothing(
    gateways, target, postgres_url
):
    settings = config(postgres_url, "4s", tools={"refund": refund_tool({"resend": "always"})})
    owner = gateways(settings)
    held = target.hold_reply()
    slow = owner.agent.propose("refund", refund(), wait=0).json()
    target.wait_for_fault(held)
    newcomer = gateways(settings)
    assert gist(newcomer.agent.propose("refund", refund(), wait=5)) == (202, "in_flight")
    held.release()
    done = newcomer.agent.wait_for_state(slow, "outcome_verified")
    assert (done["steps"][0]["applied_by"], len(target.mutations)) == ("reply", 1)


def test_only_a_replica_with_the_tool_takes_an_operation_over(gateways, target, postgres_url):
    owner = gateways(config(postgres_url, "3s"))
    stranger = gateways(config(postgres_url, "3s", tools={"refund": None, "put": resource_tool()}))
    held = target.hold_reply()
    orphan = owner.agent.propose("refund", refund(), wait=0)
    target.wait_for_fault(held)
    owner.kill()
    stranger.agent.wait_for_state(orphan, "outcome_unknown")
    assert target.lookups == []
    owner.start()
    stranger.agent.wait_for_state(orphan, "outcome_verified")
    assert len(target.mutations) == 1


def test_database_restart_under_load_loses_and_repeats_nothing(
    gateways, target, postgres, postgres_url
):
    fleet = gateways.fleet(3, config(postgres_url, tools={"refund": refund_tool(BLIND)}))
    stop = threading.Event()

    def work(lane):
        done = []
        while not stop.is_set():
            name = f"{lane}_{len(done)}"
            done.append(persistently(fleet[lane % 3].agent, "refund", refund(name), name))
        return done

    with ThreadPoolExecutor(6) as pool:
        lanes = [pool.submit(work, lane) for lane in range(6)]
        try:
            target.wait_for_effects(20)
            postgres.stop(crash=True)
            for each in fleet:
                assert gist(each.agent.propose("refund", refund())) == (503, "journal_unavailable")
            postgres.start()
            target.wait_for_effects(len(target.effects) + 20)
        finally:
            stop.set()
    replies = [reply for lane in lanes for reply in lane.result()]
    for reply in replies:
        fleet[0].agent.wait_for_state(reply, "outcome_verified")
    charges = Counter(each["charge"] for each in target.refunds)
    assert (len(charges), set(charges.values())) == (len(replies), {1})


def test_commit_whose_acknowledgement_is_lost_may_have_happened(
    gateways, target, postgres, postgres_url
):
    with PostgresProxy(postgres) as proxy:
        agent = gateways(
            config(proxy.url_for(postgres_url), tools={"refund": refund_tool(BLIND)})
        ).agent
        proxy.cut_after_commit(containing="attempt_started")
        unsure = agent.propose("refund", refund(1), key="k")
        assert gist(unsure) == (503, "journal_unavailable")
        assert "may have been recorded" in unsure.json()["detail"]
        again = persistently(agent, "refund", refund(1), "k")
        assert (gist(again), again.json()["replayed"]) == (VERIFIED, True)

        for number, event in enumerate(("attempt_finished", "probed"), 2):
            proxy.cut_after_commit(containing=event)
            assert gist(agent.propose("refund", refund(number))) == VERIFIED
        assert (proxy.commits_cut, len(target.mutations)) == (3, 3)

        proxy.black_hole()
        assert gist(agent.propose("refund", refund(4))) == (503, "journal_unavailable")
        assert len(target.mutations) == 3
        proxy.restore()
        assert gist(persistently(agent, "refund", refund(4), "k4")) == VERIFIED
        assert len(target.mutations) == 4


def test_retry_budget_is_the_fleets(gateways, target, postgres_url):
    budget = {"ratio": 0.1, "minimum": 5, "per": "1h"}
    services = {"payments-api": {"max_concurrent": None, "retry_budget": budget, "breaker": "none"}}
    tools = {"put": resource_tool(step={**BLIND, "resend": "always"})}
    fleet = gateways.fleet(3, config(postgres_url, services=services, tools=tools))
    target.answer(503, times=None)

    def is_held(operation):
        return operation["handoff"] or codes(operation) == ["retry_budget_exhausted"]

    held = [fleet[0].agent.wait_until(each, is_held) for each in spread(fleet, 100, "put", change)]
    assert {(each["state"], *each["holds"]) for each in held} == {
        ("outcome_unknown", "slot", "resource")
    }
    assert {each["handoff"]["reason"]["code"] for each in held if each["handoff"]} <= {
        "retries_exhausted"
    }
    assert 105 <= len(target.mutations) <= 110


def test_recovery_works_with_every_slot_held_by_an_unknown_outcome(gateways, target, postgres_url):
    undo = {"tool": "undo", "arguments": {"name": "${args.name}", "value": "undone"}}
    tools = {"put": resource_tool(compensate=undo), "undo": resource_tool("DELETE")}
    services = {"payments-api": {"max_concurrent": 2}}
    fleet = gateways.fleet(3, config(postgres_url, services=services, tools=tools))
    target.answer(500, times=2)
    stuck = [fleet[n].agent.propose("put", change(n), wait=0) for n in range(2)]
    for each in stuck:
        fleet[2].agent.wait_until(each, lambda op: op["steps"][0]["last_lookup"])
    queued = fleet[2].agent.propose("put", change(2), wait=0)
    assert codes(queued.json()) == ["slots_busy"]
    assert fleet[2].operator.unhalt(fleet[1].operator.halt()).status_code == 200
    assert gist(fleet[2].agent.act(stuck[0], "compensate")) == VERIFIED
    fleet[0].agent.wait_for_state(queued, "outcome_verified")
    assert [each.method for each in target.mutations] == ["PUT", "PUT", "DELETE", "PUT"]


def test_replica_can_tighten_limits_and_only_an_operator_loosens_them(gateways, postgres_url):
    def limited(slots):
        return config(postgres_url, services={"payments-api": {"max_concurrent": slots}})

    def in_force():
        [service] = gateway.fleet_operator.read("/v1/services")["items"]
        return service["max_concurrent"], service["differs_from_file"]

    gateway = gateways(limited(5))
    assert gateway.reload(limited(2))
    assert in_force() == (2, False)
    assert gateway.reload(limited(9))
    assert in_force() == (2, True)
    assert "limits apply" in gateway.log
    applied = gateway.fleet_operator.request("POST", "/v1/limits/apply")
    assert (applied.json(), in_force()) == ({"changed": ["payments-api"]}, (9, False))
