"""What operators and callers are shown of an outage: in the API, `status`, console and metrics."""

from tests.acceptance.console import scenes
from tests.acceptance.console.visitor import Visitor
from tests.integration.telemetry.scraping import scrape
from tests.support.waiting import eventually

SERVICE = "payments-api"


def service(caller):
    [shown] = caller.read("/v1/services")["items"]
    return shown


def test_an_open_breaker_shows_everywhere_but_to_another_tenant(gateways, target):
    limits = {
        "breaker": {"failures": 2, "pause": "1h"},
        "pace": {"count": 50, "per": "1s"},
        "halt_after": {"validation_failures": 3, "per": "10m"},
    }
    gateway = gateways(scenes.config(services={SERVICE: limits}))
    calm = service(gateway.caller("globex-operator"))
    assert (calm["breaker"]["state"], calm["pace"]) == ("closed", limits["pace"])

    _, queued = scenes.outage(gateway, target, failing=2, queued=3, status=500)

    own, whole = service(gateway.operator), service(gateway.fleet_operator)
    assert own["breaker"] == whole["breaker"]
    assert (own["breaker"]["state"], own["breaker"]["tenant"]) == ("open", "acme")
    assert own["breaker"]["since"] < own["breaker"]["next_test_at"]
    assert own["queued"] == whole["queued"] == {"breaker_open": 3}
    assert [each["halt_after"]["used"] for each in (own, whole)] == [None, 0]
    assert service(gateway.caller("agent-2"))["queued"] == {}
    assert service(gateway.caller("globex-operator")) == calm
    assert "Do not send it again" in queued[0]["summary"]

    said = "payments-api is failing for tenant acme. Calls will resume by themselves"
    status = gateway.run("status", subject="operator").stdout
    for shown in status, Visitor(gateway, "operator").get("/console").text:
        assert said in shown and "3 held by the circuit breaker" in shown and "50 per 1s" in shown
    assert "is failing" not in Visitor(gateway, "globex-operator").get("/console").text
    seen = scrape(gateway)
    assert [seen["breaker_state", *sorted([SERVICE, each])] for each in ("open", "closed")] == [
        1,
        0,
    ]
    assert seen["queued_by_reason", "breaker_open", SERVICE] == 3
    assert seen["pace_per_second", SERVICE] == 50


def test_a_recovering_service_says_that_its_queue_is_moving(gateways, target):
    limits = {"breaker": {"failures": 1, "pause": "100ms"}, "pace": {"count": 1, "per": "1s"}}
    gateway = gateways(scenes.config(services={SERVICE: limits}))
    scenes.outage(gateway, target, failing=1, queued=20)

    target.release()

    eventually(lambda: service(gateway.operator)["breaker"]["state"] == "recovering", "recovery")
    assert service(gateway.operator)["queued"].keys() == {"paced"}
    assert "payments-api is recovering" in Visitor(gateway, "operator").get("/console").text


def test_a_handoff_says_whether_the_gateway_keeps_looking(gateways, target):
    gateway = gateways(scenes.config())
    target.lookups_down()
    operation = scenes.unchecked(gateway)
    page = f"/console/operations/{operation['id']}"

    assert operation["handoff"]["keeps_looking"] and "keeps looking" in operation["summary"]
    explained = gateway.run("explain", operation["id"], subject="operator").stdout
    assert "accepting the handoff stops the gateway from looking" in explained
    assert "stops the gateway from looking" in Visitor(gateway, "operator").get(page).text
    assert service(gateway.operator)["still_looking"] == 1
    needs = {key[1:] for key in scrape(gateway) if key[0] == "needs_person"}
    assert needs == {(SERVICE, "still_looking")}

    accepted = gateway.operator.act(operation, "handoff/accept").json()

    assert not accepted["handoff"]["keeps_looking"] and "keeps looking" not in accepted["summary"]
    assert service(gateway.operator)["still_looking"] == 0


def test_a_halt_that_the_gateway_set_is_reported_as_such(gateways, target):
    limits = {"halt_after": {"validation_failures": 1, "per": "10m"}}
    gateway = gateways(scenes.config(services={SERVICE: limits}))
    assert scrape(gateway)["halted_automatically", SERVICE] == 0

    scenes.refuted(gateway, target)

    assert scrape(gateway)["halted_automatically", SERVICE] == 1
    [halt] = gateway.operator.read("/v1/halts")["items"]
    assert halt["reason"] == "the service reached its `halt_after`"
