"""Silence is not failure, and nothing is sent twice without its step's contract."""

from tests.acceptance.operations.replies import VERIFIED, codes, gist
from tests.support.configs import base_config, refund, refund_tool, resource_tool

METHODS = ("POST", "PUT", "PATCH", "DELETE")
BLIND = {"reconcile": None}
ABSENCE = {"absent_when": "size(response.body.data) == 0"}


def change(name):
    return {"name": name, "value": "v"}


def test_lost_reply_is_one_request_for_every_method(gateways, target):
    tools = {f"seen_{each}": resource_tool(each) for each in METHODS}
    tools |= {f"blind_{each}": resource_tool(each, BLIND) for each in (*METHODS, "GET")}
    agent = gateways(base_config(tools=tools)).agent
    for name in tools:
        # A warm connection is what tempts a client library to send again.
        assert gist(agent.propose("refund", refund(name))) == VERIFIED
        path = f"/resources/{name}"
        target.drop_reply(method=name.partition("_")[2], path=path)
        reply = agent.propose(name, change(name))
        if name.startswith("seen"):
            assert gist(reply) == VERIFIED
            assert reply.json()["steps"][0]["applied_by"] == "lookup"
        else:
            assert gist(reply) == (202, "outcome_unknown")
            assert reply.json()["handoff"]["reason"]["code"] == "outcome_unknown"
            assert reply.json()["holds"] == ["slot", "resource"]
            assert gist(agent.act(reply, "resume")) == (202, "outcome_unknown")
        assert sum(each.path == path for each in target.requests) == 1


def test_each_reply_is_read_as_the_design_says(gateways, target):
    judged = {
        **BLIND,
        "applied_when": "response.body.ok",
        "rejected_when": "response.status == 409 && response.body.error == 'stale'",
    }
    tools = {"put": resource_tool(step=BLIND), "judged": resource_tool(step=judged)}
    agent = gateways(base_config(tools=tools)).agent
    unknown, failed = (202, "outcome_unknown"), (424, "failed")
    json_type = {"Content-Type": "application/json"}
    cases = [
        *(("put", (status,), failed) for status in (400, 401, 402, 403, 404, 405, 413, 415, 422)),
        *(("put", (status,), unknown) for status in (408, 409, 500, 502, 503)),
        ("put", (307, None, {"Location": f"{target.url}/resources/elsewhere"}), unknown),
        ("put", (200, b'{"id": ', json_type), unknown),
        ("judged", (200, {"ok": False}), unknown),
        ("judged", (200, {}), unknown),
        ("judged", (409, {"error": "stale"}), failed),
        ("judged", (409, {"other": "cause"}), unknown),
    ]
    for number, (tool, answer, expected) in enumerate(cases, 1):
        target.answer(*answer)
        reply = agent.propose(tool, change(f"r{number}"))
        assert gist(reply) == expected, answer
        assert reply.json()["attempts"][0]["reply"]["status"] == answer[0]
        assert ("safe to propose" in reply.json()["summary"]) == (expected == failed)
        assert len(target.mutations) == number


def test_what_never_arrived_is_retried_within_its_attempts(gateways, target):
    agent = gateways().agent
    target.answer(429, headers={"Retry-After": "1"})
    assert gist(agent.propose("refund", refund(1))) == VERIFIED
    first, second = target.mutations
    assert second.received_s - first.received_s >= 1

    target.answer(429, headers={"Retry-After": "86400"})
    assert gist(agent.propose("refund", refund(2))) == (424, "failed")

    target.stop()
    failed = agent.propose("refund", refund(3)).json()
    assert (failed["state"], codes(failed)) == ("failed", ["retries_exhausted"])
    assert [each["outcome"] for each in failed["attempts"]] == ["not_sent"] * 3
    target.start()
    assert gist(agent.propose("refund", refund(3))) == VERIFIED
    assert len(target.effects) == 2


def test_resend_carries_the_same_key_and_bytes_and_only_inside_the_window(gateways, target):
    target.deduplicate = True
    tools = {
        "long": resource_tool(step={**BLIND, "resend": {"within": "24h"}}),
        "short": resource_tool(step={**BLIND, "resend": {"within": "21s"}}),
    }
    agent = gateways(base_config(tools=tools)).agent
    target.drop_reply()
    reply = agent.propose("long", change("a"))
    assert gist(reply) == VERIFIED
    first, second = target.mutations
    assert (first.headers, first.body) == (second.headers, second.body)
    assert len({each["id"] for each in reply.json()["attempts"]}) == 2

    # After two seconds, a send with a timeout of 20 could outlast the target's memory.
    target.answer(503, headers={"Retry-After": "2"}, commit=True)
    assert gist(agent.propose("short", change("b"))) == (202, "outcome_unknown")
    assert (len(target.mutations), len(target.effects)) == (3, 2)


def test_rejected_resend_leaves_outcome_unknown(gateways, target):
    tool = resource_tool(step={**BLIND, "resend": "always"})
    gateway = gateways(base_config(tools={"put": tool}))
    target.drop_reply()
    target.answer(400)
    reply = gateway.agent.propose("put", change("a"))
    assert gist(reply) == (202, "outcome_unknown")
    assert gist(gateway.agent.act(reply, "cancel")) == (200, "outcome_unknown")
    assert "nothing was undone" in gateway.agent.get(reply)["summary"]
    assert len(target.mutations) == 2


def test_not_found_proves_nothing_until_nothing_can_land(gateways, target):
    def tool(absent_after):
        step = {"timeout": "2s", "reconcile": {**ABSENCE, "absent_after": absent_after}}
        return resource_tool(step=step)

    agent = gateways(base_config(tools={"patient": tool("1h"), "quick": tool("200ms")})).agent
    late = target.hold_request()
    slow = agent.propose("patient", change("a"), wait=0)
    target.wait_for_lookups(3)
    assert agent.get(slow)["state"] == "outcome_unknown"
    late.release()
    agent.wait_for_state(slow, "outcome_verified")
    assert len(target.mutations) == 1

    target.drop_request()
    assert gist(agent.propose("quick", change("b"))) == VERIFIED
    lost, resent = target.mutations[1:]
    assert resent.received_s - lost.received_s > 1
    assert len(target.effects) == 2


def test_lookup_that_never_finds_it_ends_in_a_handoff_that_resume_can_end(gateways, target):
    tool = refund_tool(retry={"deadline": "2s"})
    agent = gateways(base_config(tools={"refund": tool})).agent
    lag = target.lookups_lag()
    target.drop_reply()
    reply = agent.propose("refund", refund())
    handoff = reply.json()["handoff"]
    assert gist(reply) == (202, "outcome_unknown")
    assert handoff["open_effects"] == ["step create may have applied at payments"]
    assert "resource ch_1" in handoff["held"]
    named = f"--attempt {reply.json()['attempts'][-1]['id']}"
    assert sum(named in each for each in handoff["next"]) == 2
    lag.release()
    assert gist(agent.act(reply, "resume")) == VERIFIED
    assert len(target.mutations) == 1
