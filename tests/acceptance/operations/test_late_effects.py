"""While a request can still land, nothing rules it out, undoes it or sends it again."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.acceptance.operations.flags import flag, set_tool, undoable_tools, values
from tests.acceptance.operations.replies import codes, gist
from tests.support.configs import base_config, grant
from tests.support.postgres import Cluster
from tests.support.waiting import eventually

WRONG_STATE = (409, "wrong_state")
SLOW_TO_LAND = {
    "timeout": "300ms",
    "reconcile": {"absent_when": "size(response.body.data) == 0", "absent_after": "5m"},
}


def rule_out(operator, operation, **fields):
    return operator.act(operation, "resolve", finding="not_applied", evidence="none", **fields)


def types(caller, operation):
    return [each["type"] for each in caller.events(operation)]


def with_operator(**sections):
    config = base_config(**sections)
    config["grants"].append(grant("put", subjects=["operator"]))
    return config


@pytest.mark.parametrize("fault", ["timeout", 503, 524])
def test_finding_and_compensation_wait_unless_forced(gateways, target, fault):
    step = SLOW_TO_LAND if fault == "timeout" else {"timeout": "5m"}
    gateway = gateways(with_operator(tools=undoable_tools(step)))
    agent, operator, doubts = gateway.agent, gateway.operator, []
    for name in "ab":
        agent.propose("put", flag("v0", name))
        target.hold_request() if fault == "timeout" else target.answer(fault)
        doubts.append(
            agent.wait_for_state(agent.propose("set", flag("v1", name), wait=0), "outcome_unknown")
        )
    first, second = doubts

    early = rule_out(operator, first)
    assert (gist(early), int(early.headers["Retry-After"]) > 200) == (WRONG_STATE, True)
    for caller in agent, operator:
        assert gist(caller.act(first, "compensate")) == WRONG_STATE
    assert gist(agent.act(first, "compensate", force=True)) == (403, "forbidden")
    assert len(target.mutations) == 4

    assert rule_out(operator, first, force=True).json()["state"] == "failed"
    assert operator.act(second, "compensate", force=True).status_code == 200
    for each in doubts:
        assert any(event["data"].get("forced") for event in operator.events(each))


@pytest.mark.parametrize("applied", [True, False])
def test_finding_waits_for_a_running_lookup_and_loses_to_it(gateways, target, journal, applied):
    config = base_config(journal=journal, tools={"set": set_tool({"timeout": "200ms"})})
    fleet = gateways.fleet(1 if "sqlite" in journal["url"] else 2, config)
    agent, operator = fleet[0].agent, fleet[-1].operator
    target.answer(500, commit=applied)
    slow = target.hold_reply(method="GET")
    doubt = agent.propose("set", flag("on"), wait=0)
    target.wait_for_fault(slow)
    with ThreadPoolExecutor() as pool:
        finding = pool.submit(rule_out, operator, doubt)
        operator.wait_until(doubt, lambda op: "finding_pending" in codes(op))
        slow.release()
        assert gist(finding.result()) == (WRONG_STATE if applied else (200, "failed"))
    agent.wait_for_state(doubt, "outcome_verified" if applied else "failed")
    agent.propose("set", flag("on"), key="again")
    assert values(target) == ["on"]


def test_finding_without_an_attempt_covers_no_resend(gateways, target):
    tool = set_tool({"reconcile": None, "resend": "always"}, retry={"attempts": 2})
    gateway = gateways(base_config(tools={"set": tool}))
    target.answer(500)
    target.answer(500, commit=True)
    doubt = gateway.agent.wait_for_handoff(gateway.agent.propose("set", flag("on")))
    first, second = (each["id"] for each in doubt["attempts"])
    assert gist(rule_out(gateway.operator, doubt)) == WRONG_STATE
    assert gist(rule_out(gateway.operator, doubt, attempt_id=first)) == WRONG_STATE
    assert gist(rule_out(gateway.operator, doubt, attempt_id=second)) == (200, "failed")


def test_compensation_does_not_undo_later_work_unless_forced(gateways, target, journal):
    gateway = gateways(with_operator(journal=journal, tools=undoable_tools()))
    agent, other = gateway.agent, gateway.caller("agent-2")
    agent.propose("put", flag("v0"))
    first, second = agent.propose("set", flag("v1")), other.propose("set", flag("v2"))
    assert gist(agent.act(first, "compensate")) == WRONG_STATE
    assert other.act(second, "compensate").status_code == 200
    assert agent.act(first, "compensate").status_code == 200
    assert values(target) == ["v0", "v1", "v2", "v1", "v0"]

    first = agent.propose("set", flag("v3"))
    other.propose("put", flag("v4"))
    assert gateway.operator.act(first, "compensate", force=True).status_code == 200
    assert values(target)[-2:] == ["v4", "v0"]


def test_compensation_that_waited_does_not_undo_what_came_meanwhile(gateways, target):
    grants = [grant("set"), grant("put", subjects=["agent-2"]), grant("put", approvals=1)]
    gateway = gateways(base_config(tools=undoable_tools(), grants=grants))
    agent, other = gateway.agent, gateway.caller("agent-2")
    other.propose("put", flag("v0"))
    undoing = agent.act(agent.propose("set", flag("v1")), "compensate")
    other.propose("put", flag("v2"))
    gateway.approver.approve(undoing)
    assert codes(agent.wait_for_state(undoing, "failed")) == ["resource_changed"]
    assert values(target) == ["v0", "v1", "v2"]


@pytest.mark.parametrize("first", ["429", "lost"])
def test_pre_reads_must_hold_again_whenever_nothing_has_applied(gateways, target, first):
    step = {"timeout": "300ms", "reconcile": {**SLOW_TO_LAND["reconcile"], "absent_after": "10ms"}}
    tools = undoable_tools(step)
    tools["set"]["before"][0]["require"] = 'response.body.value.value == "open"'
    agent = gateways(base_config(tools=tools)).agent
    agent.propose("put", flag("open"))
    target.answer(429) if first == "429" else target.drop_request()
    target.answer(200, {"value": {"value": "shipped"}}, method="GET", path="/resources/a", skip=1)
    assert codes(agent.propose("set", flag("cancelled")).json()) == ["precondition_failed"]
    assert values(target) == ["open"]


def test_absence_is_recorded_while_a_resend_waits_for_approval(gateways, target):
    reconcile = {**SLOW_TO_LAND["reconcile"], "absent_after": "10ms"}
    tools = undoable_tools({"timeout": "3s", "resend": "always", "reconcile": reconcile})
    gateway = gateways(base_config(tools=tools, grants=[grant("put"), grant("set", approvals=1)]))
    agent, approver = gateway.agent, gateway.approver
    agent.propose("put", flag("v0"))
    failing, down = target.answer(500, hold="before"), target.lookups_down(path="/resources")
    made = agent.propose("set", flag("v1")).json()
    approver.approve(made)
    target.wait_for_fault(failing)
    approver.withdraw(made)
    failing.release()
    agent.wait_until(made, lambda op: "approval_required" in codes(op))
    down.release()
    agent.wait_for_state(made, "awaiting_approval")
    approver.approve(made)
    agent.wait_for_state(made, "outcome_verified")
    assert values(target) == ["v0", "v1"]


@pytest.fixture(params=["sqlite", "postgres"])
def on_clock(request, gateways, clock):
    """Starts a gateway whose journal goes by `clock`."""
    if request.param == "sqlite":
        yield lambda **sections: gateways(base_config(**sections), env=clock.env)
        return
    with Cluster(env=clock.env) as cluster, cluster.database() as url:
        yield lambda **sections: gateways(
            base_config(journal={"url": url, "lease": "1s"}, **sections)
        )


@pytest.mark.parametrize("when", ["running", "stopped"])
def test_jump_forward_shortens_no_wait(on_clock, clock, target, when):
    patient = set_tool(SLOW_TO_LAND, retry={"deadline": "1h"})
    gateway = on_clock(tools={"set": patient, "put": set_tool()})
    agent = gateway.agent
    agent.propose("put", flag("done", "b"))
    held = target.hold_request()
    doubt = agent.wait_for_state(agent.propose("set", flag("on"), wait=0), "outcome_unknown")
    if when == "stopped":
        gateway.stop()
    clock.jump(330)
    if when == "stopped":
        gateway.start()

    assert gist(agent.propose("put", flag("done", "b"))) == (409, "possible_duplicate")
    assert gist(rule_out(gateway.operator, doubt)) == WRONG_STATE
    target.wait_for_lookups(len(target.lookups) + 2)
    held.release()
    agent.wait_for_state(doubt, "outcome_verified")
    assert len(target.mutations) == 2
    gateway.stop()
    assert gateway.run("journal", "verify").returncode == 0


def test_jump_back_lengthens_no_contract_and_revives_no_approval(on_clock, clock, target):
    resent = set_tool(
        {"reconcile": None, "timeout": "1s", "resend": {"within": "1m"}}, retry={"attempts": 1}
    )
    grants = [grant("set"), grant("put", approvals=1)]
    gateway = on_clock(tools={"set": resent, "put": set_tool()}, grants=grants)
    agent, operator = gateway.agent, gateway.operator
    target.drop_reply()
    doubt = agent.wait_for_handoff(agent.propose("set", flag("on")))
    waiting = agent.propose("put", flag("on", "b"))
    halt = operator.halt()
    gateway.approver.approve(waiting, expires_in="1m")
    agent.wait_for_state(waiting, "blocked")

    clock.jump(90)
    operator.unhalt(operator.halt())
    clock.jump(-3600)
    operator.unhalt(halt)
    agent.wait_for_state(waiting, "awaiting_approval")
    operator.act(doubt, "resume", wait=0)
    eventually(lambda: types(operator, doubt).count("handed_off") == 2, "a second handoff")
    assert len(target.mutations) == 1
