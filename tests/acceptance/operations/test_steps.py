"""Several steps, pre-reads, and the ways out of a handoff."""

import fcntl

from tests.acceptance.operations.replies import VERIFIED, codes, gist
from tests.support.configs import base_config, grant, merged, resource_tool
from tests.support.waiting import eventually

CALL = {"name": "a", "value": "v"}


def two_steps(**overrides):
    step = merged(resource_tool()["steps"][0], {"reconcile": None})
    second = {
        "path": "/resources/${args.name}-second",
        "json": {"after": "${steps.first.result.id}"},
    }
    steps = [{**step, "name": "first"}, merged(step, {"name": "second", "call": second})]
    undo = {"tool": "undo", "arguments": {"name": "${args.name}", "value": "${operation.id}"}}
    tool = resource_tool(steps=steps, compensate=undo, **overrides)
    return {"both": tool, "undo": resource_tool("DELETE")}


def paths(target):
    return [each.path.removeprefix("/resources/") for each in target.mutations]


def test_recovery_goes_on_at_the_open_step_with_the_operators_result(gateways, target, journal):
    gateway = gateways(base_config(journal=journal, tools=two_steps()))
    held = target.hold_reply()
    operation = gateway.agent.propose("both", CALL, wait=0)
    target.wait_for_fault(held)
    finding = {"finding": "applied", "evidence": "seen in the dashboard", "result": {"id": "x1"}}
    assert gist(gateway.operator.act(operation, "resolve", **finding)) == (409, "wrong_state")
    held.release()
    gateway.agent.wait_for_state(operation, "outcome_verified")

    target.answer(500, commit=True)
    operation = gateway.agent.propose("both", {"name": "b", "value": "v"})
    gateway.restart()
    accepted = gateway.operator.act(operation, "handoff/accept").json()
    assert accepted["handoff"]["accepted_by"] == "operator"
    assert gist(gateway.operator.act(operation, "resolve", wait=25, **finding)) == VERIFIED
    assert paths(target) == ["a", "a-second", "b", "b-second"]
    assert [each.json["after"] for each in target.mutations[1::2]] == ["change_1", "x1"]
    assert len({each.headers["idempotency-key"] for each in target.mutations}) == 4


def test_finding_is_refused_while_the_request_may_still_be_running(gateways, target):
    gateway = gateways(base_config(tools=two_steps()))
    finding = {"finding": "not_applied", "evidence": "not in the dashboard"}
    # A proxy that gives up on the target says nothing of what the target is still doing.
    target.answer(502)
    target.answer(504)
    target.drop_request()
    for name in "xyz":
        silent = gateway.agent.propose("both", {"name": name, "value": "v"})
        early = gateway.operator.act(silent, "resolve", **finding)
        assert gist(early) == (409, "wrong_state")
        assert int(early.headers["Retry-After"]) > 0

    target.answer(500)
    answered = gateway.agent.propose("both", {"name": "b", "value": "v"})
    for about, expected in ((silent, (409, "wrong_state")), (answered, (200, "failed"))):
        named = {**finding, "attempt_id": about.json()["attempts"][-1]["id"]}
        assert gist(gateway.operator.act(answered, "resolve", **named)) == expected

    assert gateway.reload(base_config())
    closed = gateway.operator.act(silent, "resolve", finding="close", evidence="the tool is gone")
    assert (*gist(closed), closed.json()["holds"]) == (200, "closed_unverified", [])


def test_partly_applied_operation_waits_for_a_person(gateways, target, journal):
    gateway = gateways(base_config(journal=journal, tools=two_steps()))
    target.answer(422, skip=1)
    partial = gateway.agent.propose("both", CALL)
    assert gist(partial) == (202, "blocked")
    assert codes(partial.json()) == ["rejected_by_target", "partially_applied"]
    assert gist(gateway.agent.act(partial, "resume")) == (202, "blocked")
    assert gist(gateway.agent.act(partial, "cancel")) == (200, "blocked")
    assert paths(target) == ["a", "a-second"]
    assert gist(gateway.operator.act(partial, "resume")) == VERIFIED
    assert paths(target) == ["a", "a-second", "a-second"]


def test_grant_removed_between_steps_blocks_the_rest(gateways, target):
    gateway = gateways(base_config(tools=two_steps()))
    held = target.hold_reply()
    operation = gateway.agent.propose("both", CALL, wait=0)
    target.wait_for_fault(held)
    assert gateway.reload(base_config(tools=two_steps(), grants=[]))
    held.release()
    assert codes(gateway.agent.wait_for_state(operation, "blocked")) == ["no_grant"]
    assert paths(target) == ["a"]


def test_compensation_is_authorised_by_itself_and_happens_once(gateways, target, journal):
    config = base_config(journal=journal, tools=two_steps(), grants=[grant("both")])
    config["grants"].append(grant("undo", subjects=["operator"]))
    gateway = gateways(config)
    target.answer(422, skip=1)
    partial = gateway.agent.propose("both", CALL)
    assert gist(gateway.agent.act(partial, "compensate")) == (403, "denied")
    undone, again = (gateway.operator.act(partial, "compensate").json() for _ in range(2))
    assert (undone["verified"], again["id"], again["replayed"]) == (True, undone["id"], True)
    original = gateway.agent.get(partial)
    assert (original["state"], original["compensated_by"]) == ("closed_unverified", undone["id"])
    assert [each.method for each in target.mutations] == ["PUT", "PUT", "DELETE"]


def test_repeating_an_unsettled_operation_needs_an_approval(gateways, target):
    gateway = gateways(base_config(tools={"put": resource_tool(step={"reconcile": None})}))
    target.answer(500)
    unknown = gateway.agent.propose("put", CALL).json()
    repeat = gateway.agent.propose("put", CALL, repeat_of=unknown["id"])
    assert (gist(repeat), len(target.mutations)) == ((202, "awaiting_approval"), 1)
    gateway.approver.approve(repeat)
    gateway.agent.wait_for_state(repeat, "outcome_verified")
    original = gateway.agent.get(unknown)
    assert (original["state"], original["holds"]) == ("outcome_unknown", [])


def test_pre_read_runs_before_each_first_send_while_the_resource_is_held(gateways, target):
    current = {
        "name": "current",
        "call": {"target": "payments-readonly", "method": "GET", "path": "/resources/${args.name}"},
        "require": "response.status == 200",
    }
    step = {"call": {"json": {"over": "${before.current.body.version}"}}}
    tools = {"put": resource_tool(), "update": resource_tool(step=step, before=[current])}
    agent = gateways(base_config(tools=tools)).agent
    refused = agent.propose("update", CALL).json()
    assert (refused["state"], codes(refused)) == ("failed", ["precondition_failed"])
    down = target.lookups_down()
    assert codes(agent.propose("update", CALL).json()) == ["precondition_unknown"]
    down.release()
    assert target.mutations == []

    held = target.hold_request()
    target.answer(429)
    agent.propose("put", CALL, wait=0)
    target.wait_for_fault(held)
    seen = len(target.lookups)
    queued = agent.propose("update", CALL, wait=0)
    held.release()
    agent.wait_for_state(queued, "outcome_verified")
    assert [each.json["over"] for each in target.mutations[1:]] == [1, 1]
    assert sum(each.path == "/resources/a" for each in target.lookups[seen:]) == 2


def test_cancel_ends_a_running_command_and_claims_nothing(gateways, tmp_path):

    lock, started = tmp_path / "lock", tmp_path / "started"
    argv = ["flock", str(lock), "sh", "-c", f"touch '{started}'; sleep 600"]
    tool = {"call": {"target": "shell", "argv": argv}, "timeout": "10m", "validation": "none"}
    agent = gateways(base_config(targets={"shell": {"command": {}}}, tools={"run": tool})).agent
    running = agent.propose("run", {}, wait=0)
    eventually(started.exists)
    agent.act(running, "cancel")
    ended = agent.wait_for_handoff(running)
    assert (ended["state"], "nothing was undone" in ended["summary"]) == ("outcome_unknown", True)
    with lock.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
