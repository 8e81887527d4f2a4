"""A service's limits, on both databases."""

from tests.acceptance.operations.replies import VERIFIED, codes, gist
from tests.support.configs import base_config, refund, refund_tool, resource_tool
from tests.support.waiting import eventually

SPENT = (429, "limit_exceeded")


def put(caller, name, value="v", tool="put", **options):
    return caller.propose(tool, {"name": name, "value": value}, **options)


def test_queue_is_first_come_first_served_and_bounded(gateways, target, journal):
    services = {"payments-api": {"max_concurrent": 1, "max_queued": 4}}
    gateway = gateways(base_config(journal=journal, services=services))
    held = target.hold_reply()
    admitted = [gateway.agent.propose("refund", refund(n), wait=0).json() for n in range(5)]
    full = gateway.agent.propose("refund", refund(5), key="k")
    assert (gist(full), full.headers["Retry-After"]) == ((429, "queue_full"), "1")
    [service] = gateway.operator.read("/v1/services")["items"]
    seats = [each["id"] for each in service["holding"] + service["waiting"]]
    assert seats == [each["id"] for each in admitted]
    gateway.agent.act(admitted[2], "cancel")
    held.release()
    assert gist(gateway.agent.propose("refund", refund(5), key="k")) == VERIFIED
    assert [each["charge"] for each in target.refunds] == [f"ch_{n}" for n in (0, 1, 3, 4, 5)]


def test_one_tenant_cannot_take_every_slot(gateways, target, journal):
    services = {"payments-api": {"max_concurrent": 2, "max_concurrent_per_tenant": 1}}
    gateway = gateways(base_config(journal=journal, services=services))
    held = target.hold_reply()
    gateway.agent.propose("refund", refund(1), wait=0)
    target.wait_for_fault(held)
    assert codes(gateway.agent.propose("refund", refund(2), wait=0).json()) == ["tenant_slots_busy"]
    assert gist(gateway.caller("globex-agent").propose("refund", refund(1))) == VERIFIED
    assert len(target.mutations) == 2


def test_windows_hold_across_tenants_and_restarts(gateways, target, journal):
    services = {
        "payments-api": {"limits": [{"cost": 1000, "per": "1h"}]},
        "places": {"limits": [{"resources": 2, "per": "1h"}]},
        "brief": {"limits": [{"count": 1, "per": "3s"}]},
    }
    tools = {
        "refund": refund_tool({"reconcile": None}),
        "put": resource_tool(service="places"),
        "rare": resource_tool(service="brief"),
    }
    gateway = gateways(base_config(journal=journal, services=services, tools=tools))
    agent = gateway.agent
    target.answer(400)
    target.answer(500)
    states = [agent.propose("refund", refund(n, 400)).json()["state"] for n in range(3)]
    assert states == ["failed", "outcome_unknown", "outcome_verified"]
    assert {gist(put(agent, name)) for name in "ab"} == {VERIFIED}

    gateway.restart()
    assert gist(gateway.caller("globex-agent").propose("refund", refund(3, 201))) == SPENT
    assert gist(agent.propose("refund", refund(3, 200))) == VERIFIED
    assert (gist(put(agent, "c")), gist(put(agent, "a", "again"))) == (SPENT, VERIFIED)

    assert gist(put(agent, "x", tool="rare")) == VERIFIED
    eventually(lambda: gist(put(agent, "y", tool="rare")) == VERIFIED)
    assert target.mutations[-1].received_s - target.mutations[-2].received_s >= 3


def test_exhausted_retries_release_nothing(gateways, target, journal):
    tools = {"put": resource_tool(step={"reconcile": None, "resend": "always"})}
    gateway = gateways(base_config(journal=journal, tools=tools))
    target.answer(503, times=3)
    spent = put(gateway.agent, "a").json()
    assert (spent["state"], codes(spent)) == ("outcome_unknown", ["retries_exhausted"])
    rival = put(gateway.agent, "a", "other", wait=0)
    assert gist(gateway.agent.act(spent, "resume")) == (202, "outcome_unknown")
    assert (codes(gateway.agent.get(rival)), len(target.mutations)) == (["resource_busy"], 3)

    assert gist(gateway.operator.act(spent, "resume")) == VERIFIED
    gateway.agent.wait_for_state(rival, "outcome_verified")


def test_slow_result_may_give_its_slot_back_and_keeps_its_resource(gateways, target):
    config = base_config(tools={"put": resource_tool(release_slot="applied")})
    config["services"]["payments-api"]["max_concurrent"] = 1
    agent = gateways(config).agent
    target.lookups_lag()
    for name in "ab":
        applied = agent.wait_for_state(put(agent, name, wait=0), "applied_unverified")
        assert applied["holds"] == ["resource"]
    assert codes(put(agent, "a", "other", wait=0).json()) == ["resource_busy"]
