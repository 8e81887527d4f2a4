"""Authority is judged at each send. Whatever takes it away, nothing more goes out."""

import time

from tests.acceptance.operations.replies import VERIFIED, codes, gist
from tests.integration.identity.issuer import ISSUER, jwk, jwks, signed
from tests.support.configs import (
    FREE_LIMIT,
    base_config,
    grant,
    merged,
    principal,
    read_tool,
    refund,
    refund_tool,
    resource_tool,
)
from tests.support.ports import Port
from tests.support.waiting import eventually

LARGE = FREE_LIMIT + 1
WAITING = (202, "awaiting_approval")


def approved_behind_a_send(gateway, target, number, **approval):
    """An approved refund that is queued for its resource, and the fault that keeps it there."""
    held = target.hold_reply()
    gateway.agent.propose("refund", refund(number), wait=0)
    target.wait_for_fault(held)
    large = gateway.agent.propose("refund", refund(number, LARGE, return_id="large")).json()
    assert gateway.approver.approve(large, **approval).status_code == 200
    gateway.agent.wait_until(large, lambda op: codes(op) == ["resource_busy"])
    return large, held


def test_removed_grant_stops_whatever_is_waiting(gateways, target, journal):
    resending = resource_tool(step={"reconcile": None, "resend": "always"})
    config = base_config(journal=journal, tools={"put": resending})
    gateway = gateways(config)
    agent = gateway.agent
    throttled, lost = target.answer(429, hold="before"), target.drop_reply(hold="after")
    retrying = agent.propose("refund", refund(1), wait=0)
    target.wait_for_fault(throttled)
    in_doubt = agent.propose("put", {"name": "a", "value": "v"}, wait=0)
    target.wait_for_fault(lost)
    queued = agent.propose("refund", refund(1, return_id="next"), wait=0)
    unapproved = agent.propose("refund", refund(2, LARGE))
    assert (gist(queued), gist(unapproved)) == ((202, "dispatch_pending"), WAITING)

    assert gateway.reload(merged(config, {"grants": []}))
    target.release()
    for operation in (retrying, queued, unapproved):
        assert codes(agent.wait_for_state(operation, "denied")) == ["no_grant"]
        assert gist(agent.act(operation, "resume")) == (403, "denied")
    assert agent.wait_until(in_doubt, codes)["state"] == "outcome_unknown"
    assert gist(agent.act(in_doubt, "resume")) == (403, "forbidden")
    assert gist(gateway.operator.act(in_doubt, "resume")) == (202, "outcome_unknown")
    assert len(target.mutations) == 2

    assert gateway.reload(config)
    agent.wait_for_state(in_doubt, "outcome_verified")


def test_authority_removed_while_the_gateway_is_down(gateways, target):
    gateway = gateways()
    held = target.hold_reply()
    sent = gateway.agent.propose("refund", refund(1), wait=0)
    target.wait_for_fault(held)
    ungranted = gateway.agent.propose("refund", refund(1, return_id="b"), wait=0)
    dismissed = gateway.caller("agent-2").propose("refund", refund(1, return_id="c"), wait=0)
    gateway.kill()
    staff = [each for each in base_config()["principals"] if each["subject"] != "agent-2"]
    gateway.write_config(base_config(principals=staff, grants=[grant("refund", subjects=["*-2"])]))
    operator = gateway.start().operator
    operator.wait_for_state(sent, "outcome_verified")
    assert codes(operator.wait_for_state(ungranted, "denied")) == ["no_grant"]
    assert codes(operator.wait_for_state(dismissed, "denied")) == ["proposer_unknown"]
    assert len(target.mutations) == 1


def test_approval_that_no_longer_stands_sends_nothing(gateways, target, journal):
    config = base_config(journal=journal)
    gateway = gateways(config)
    demoted = [
        principal("approver", roles=["auditor"]) if each["subject"] == "approver" else each
        for each in config["principals"]
    ]
    stricter = [config["grants"][0], {**config["grants"][1], "approvals": 2}]
    halts = []

    def expire(operation):
        gateway.agent.wait_until(operation, lambda op: not op["approvals"][0]["valid"])

    ways = [
        (expire, {"expires_in": "3s"}),
        (gateway.approver.withdraw, {}),
        (lambda _: gateway.reload(merged(config, {"principals": demoted})), {}),
        (lambda _: gateway.reload(merged(config, {"grants": stricter})), {}),
        (lambda _: halts.append(gateway.operator.halt(subject="approver")), {}),
    ]
    for number, (take_away, approval) in enumerate(ways):
        large, held = approved_behind_a_send(gateway, target, number, **approval)
        take_away(large)
        held.release()
        gateway.agent.wait_for_state(large, "awaiting_approval")
        assert gist(gateway.agent.act(large, "resume")) == WAITING
        assert gist(gateway.agent.act(large, "cancel")) == (200, "cancelled")
        assert all(each.json["amount"] < LARGE for each in target.mutations)
        assert gateway.reload(config)


def test_changed_tool_is_not_what_was_approved(gateways, target):
    gateway = gateways()
    large, held = approved_behind_a_send(gateway, target, 1)
    reworded = refund_tool({"timeout": "25s"}, description="Other words.")
    assert gateway.reload(base_config(tools={"refund": reworded}))
    held.release()
    gateway.agent.wait_for_state(large, "outcome_verified")

    large, held = approved_behind_a_send(gateway, target, 2)
    changed = refund_tool({"call": {"json": {"amount": "${args.amount * 100}"}}})
    assert gateway.reload(base_config(tools={"refund": changed}))
    held.release()
    assert codes(gateway.agent.wait_for_state(large, "denied")) == ["manifest_mismatch"]
    # What was already sent is still probed as it was planned.
    eventually(lambda: not gateway.agent.operations(unresolved="true"))
    assert len(gateway.agent.operations(state="outcome_verified")) == len(target.mutations) == 3


def test_approvals_are_distinct_people_and_bound_to_one_operation(gateways, target):
    config = base_config(grants=[grant("refund", approvals=2)])
    config["principals"].append(principal("agent-approver", roles=["agent", "approver"]))
    gateway = gateways(config)
    both, second = gateway.caller("agent-approver"), gateway.caller("approver-2")
    small, other = (both.propose("refund", refund(n, 10)).json() for n in (1, 2))

    assert gist(both.approve(small)) == (403, "forbidden")
    wrong = gateway.approver.approve(small, manifest_digest=other["manifest_digest"])
    assert gist(wrong) == (409, "manifest_mismatch")
    assert gateway.approver.approve(small, expires_in="8d").status_code == 400
    for _ in range(2):
        gateway.approver.approve(small)
    assert gist(both.act(small, "resume")) == WAITING
    assert both.act(small, "resume", arguments=refund(1, 1000)).status_code == 400
    assert gist(both.propose("refund", refund(1, 1000))) == (409, "effect_conflict")

    # Proposing the same effect as someone else makes you its proposer too.
    theirs = gateway.agent.propose("refund", refund(3))
    both.propose("refund", refund(3))
    assert gist(both.approve(theirs)) == (403, "forbidden")

    assert "too soon" in second.reject(other, comment="too soon").json()["summary"]
    assert gist(gateway.approver.approve(other)) == (409, "wrong_state")
    assert target.mutations == []
    second.approve(small)
    both.wait_for_state(small, "outcome_verified")
    assert [each["amount"] for each in target.refunds] == [10]


def test_approved_read_lends_nothing_to_a_delete_under_the_same_key(gateways, target):
    tools = {"put": resource_tool(), "get": read_tool(), "delete": resource_tool("DELETE")}
    grants = [grant("put"), grant("get", "delete", approvals=1)]
    gateway = gateways(base_config(tools=tools, grants=grants))
    gateway.agent.propose("put", {"name": "a", "value": "v"})
    read = gateway.agent.propose("get", {"name": "a"}, key="call-1")
    assert gist(read) == WAITING
    gateway.approver.approve(read)
    gateway.agent.wait_for_state(read, "answered")
    delete = gateway.agent.propose("delete", {"name": "a", "value": "v"}, key="call-1")
    assert gist(delete) == WAITING
    assert (delete.json()["approvals"], delete.json()["result"]) == ([], None)
    assert [each.method for each in target.mutations] == ["PUT"]


def test_dry_run_holds_nothing_and_its_digest_pins_the_call(gateways, target):
    agent = gateways().agent

    def dry_run(arguments):
        return agent.request(
            "POST", "/v1/decisions", json={"tool": "refund", "arguments": arguments}
        )

    assert dry_run(refund(amount=LARGE)).json()["decision"]["approvals_required"] == 1
    assert "would allow this" in dry_run(refund(amount=10**9)).json()["reasons"][0]["message"]
    digest = dry_run(refund()).json()["manifest_digest"]
    assert (agent.operations(), target.requests) == ([], [])
    other = agent.propose("refund", refund(amount=501), manifest_digest=digest)
    assert gist(other) == (409, "manifest_mismatch")
    assert gist(agent.propose("refund", refund(), manifest_digest=digest)) == VERIFIED


def test_operation_that_waits_too_long_is_cancelled(gateways):
    agent = gateways(base_config(tools={"refund": refund_tool(expires_after="300ms")})).agent
    waiting = agent.propose("refund", refund(amount=LARGE))
    assert codes(agent.wait_for_state(waiting, "cancelled")) == ["expired"]


def test_halt_stops_exactly_what_it_names(gateways, target, journal):
    tools = {"put": resource_tool(service="other"), "get": read_tool()}
    gateway = gateways(base_config(journal=journal, tools=tools, services={"other": {}}))
    globex, second = gateway.caller("globex-agent"), gateway.caller("agent-2")
    calls = {
        "refund": lambda n: gateway.agent.propose("refund", refund(n)),
        "put": lambda n: gateway.agent.propose("put", {"name": f"r{n}", "value": "v"}),
        "get": lambda n: gateway.agent.propose("get", {"name": "nothing"}),
        "second": lambda n: second.propose("refund", refund(f"second{n}")),
        "globex": lambda n: globex.propose("refund", refund(n)),
    }
    cases = [
        (gateway.fleet_operator, {}, {"refund", "put", "second", "globex"}),
        (gateway.operator, {}, {"refund", "put", "second"}),
        (gateway.fleet_operator, {"tenant": "globex"}, {"globex"}),
        (gateway.operator, {"service": "other"}, {"put"}),
        (gateway.operator, {"tool": "refund"}, {"refund", "second"}),
        (gateway.operator, {"subject": "agent"}, {"refund", "put", "get"}),
    ]
    for number, (operator, scope, stopped) in enumerate(cases):
        halt, before = operator.halt(**scope), len(target.mutations)
        assert {name for name in calls if gist(calls[name](number)) == (503, "halted")} == stopped
        assert len(target.mutations) - before == 4 - len(stopped - {"get"})
        assert operator.unhalt(halt).status_code == 200

    assert gist(gateway.operator.halt(tenant="globex")) == (403, "forbidden")
    assert "did you mean `refund`" in gateway.operator.halt(tool="refnud").json()["warnings"][0]
    assert gist(gateway.operator.unhalt(gateway.fleet_operator.halt())) == (403, "forbidden")
    audit = gateway.fleet_operator.read("/v1/events", limit=500)["items"]
    assert sum(each["type"] == "halt_lifted" for each in audit) == len(cases)


def test_halt_lists_what_is_in_flight_and_follows_it_to_its_end(gateways, target):
    gateway = gateways()
    lost = target.drop_reply(hold="after")
    flying = gateway.agent.propose("refund", refund(1), wait=0).json()
    queued = gateway.agent.propose("refund", refund(1, return_id="next"), wait=0)
    target.wait_for_fault(lost)
    halt = gateway.operator.halt()
    assert [each["id"] for each in halt.json()["in_flight"]] == [flying["id"]]
    lost.release()
    gateway.agent.wait_for_state(flying, "outcome_verified")
    assert codes(gateway.agent.wait_for_state(queued, "blocked")) == ["halted"]
    assert gist(gateway.operator.act(queued, "resume")) == (202, "blocked")
    assert len(target.mutations) == 1
    gateway.operator.unhalt(halt)
    assert gist(gateway.agent.request("GET", queued.headers["Location"], wait=25)) == VERIFIED


def test_signed_token_counts_until_it_expires_and_a_later_one_renews_it(gateways, target):

    issuer = {"issuer": ISSUER, "audience": "effectgate", "tenants": ["acme"], "roles": ["agent"]}
    nobody = Port()
    dead = {"issuer": "https://dead.example", "subject_prefix": "dead:"}
    dead["jwks_url"] = f"http://127.0.0.1:{nobody.number}/keys"
    config = base_config(oidc=[{**issuer, "jwks_file": "jwks.json"}, {**issuer, **dead}])
    gateway = gateways(config, files={"jwks.json": jwks(jwk())})
    bad = [
        signed(exp=int(time.time()) - 1),
        signed(aud="other"),
        signed(iss="https://other.example"),
        signed(iss=dead["issuer"]),
        signed(key="two"),
        "eyJhbGciOiJub25lIn0." + signed().split(".")[1] + ".",
    ]
    for token in bad:
        reply = gateway.caller(token=token).propose("refund", refund())
        assert gist(reply) == (401, "unauthenticated")
    nobody.close()

    brief = gateway.caller(token=signed(sub="agent-pod", exp=int(time.time()) + 4))
    waiting = brief.propose("refund", refund(amount=LARGE))
    eventually(lambda: brief.request("GET", "/v1/halts").status_code == 401)
    gateway.approver.approve(waiting)
    assert codes(gateway.operator.wait_for_state(waiting, "blocked")) == ["credential_expired"]
    assert target.mutations == []
    renewed = gateway.caller(token=signed(sub="agent-pod"))
    assert gist(renewed.request("GET", waiting.headers["Location"], wait=25)) == VERIFIED
