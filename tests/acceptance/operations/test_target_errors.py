"""An error can follow an effect, so it proves nothing, and need not block anything."""

import pytest

from tests.acceptance.operations.flags import flag, set_tool, values
from tests.acceptance.operations.replies import codes, gist
from tests.support.configs import base_config, read_tool

BLIND = {"reconcile": None}
CLOSED = (424, "closed_unverified")


@pytest.mark.parametrize("where", ["tool", "target"])
def test_error_closes_frees_and_still_counts(gateways, target, journal, where):
    config = base_config(
        journal=journal,
        tools={"set": set_tool(BLIND, on_error="close" if where == "tool" else None)},
        targets={"payments": {"on_error": "close" if where == "target" else "hold"}},
        services={"payments-api": {"max_concurrent": 1, "limits": [{"count": 3, "per": "1h"}]}},
    )
    agent = gateways(config).agent
    target.answer(409, {"error": "the receipt could not be printed"}, commit=True)
    reply = agent.propose("set", flag("on"))
    closed = reply.json()
    assert (gist(reply), codes(closed), closed["holds"]) == (CLOSED, ["target_error"], [])
    assert "could not be printed" in closed["summary"]
    assert "may have happened" in closed["summary"]
    assert gist(agent.propose("set", flag("on"))) == (409, "possible_duplicate")
    assert agent.propose("set", flag("on"), repeat_of=closed["id"]).status_code == 200
    assert agent.propose("set", flag("off")).status_code == 200
    assert gist(agent.propose("set", flag("x"))) == (429, "limit_exceeded")
    assert values(target) == ["on", "on", "off"]


@pytest.mark.parametrize(("on_error", "status"), [("hold", 409), ("close", 503), ("close", 500)])
def test_only_an_error_that_ends_the_request_closes(gateways, target, on_error, status):
    agent = gateways(base_config(tools={"set": set_tool(BLIND, on_error=on_error)})).agent
    target.answer(status, commit=True)
    assert gist(agent.propose("set", flag("on"))) == (202, "outcome_unknown")


@pytest.mark.parametrize(
    ("commit", "absence", "expected"),
    [
        (True, False, (200, "outcome_verified")),
        (False, False, CLOSED),
        (False, True, (424, "failed")),
    ],
)
def test_lookup_decides_after_an_error(gateways, target, commit, absence, expected):
    absent = {"absent_when": "size(response.body.data) == 0", "absent_after": "100ms"}
    tool = set_tool({"reconcile": absent if absence else {}, "resend": "always"}, on_error="close")
    agent = gateways(base_config(tools={"set": tool})).agent
    target.answer(409, commit=commit)
    assert gist(agent.propose("set", flag("on"))) == expected
    assert len(target.mutations) == 1


def test_hinted_read_is_fresh_never_resent_halted_and_counted(gateways, target):
    pop = read_tool(kind="hinted_read", service="payments-api")
    pop["call"] = {"target": "payments", "method": "POST", "path": "/resources/${args.name}"}
    services = {"payments-api": {"limits": [{"count": 4, "per": "1h"}]}}
    gateway = gateways(base_config(tools={"pop": pop, "look": read_tool()}, services=services))
    agent, call = gateway.agent, {"name": "a"}
    assert [gist(agent.propose("pop", call)) for _ in range(2)] == [(200, "answered")] * 2

    target.drop_reply()
    assert gist(agent.propose("pop", call)) == CLOSED
    held = target.hold_reply()
    crashed = agent.propose("pop", call, wait=0)
    target.wait_for_fault(held)
    gateway.restart(kill=True)
    assert agent.wait_for_state(crashed, "closed_unverified")["holds"] == []
    assert gist(agent.propose("pop", call)) == (429, "limit_exceeded")
    assert len(target.effects) == 4

    gateway.operator.halt()
    assert gist(agent.propose("pop", call)) == (503, "halted")
    assert agent.propose("look", call).status_code == 200
    gateway.operator.halt(tool="look")
    assert gist(agent.propose("look", call)) == (503, "halted")
