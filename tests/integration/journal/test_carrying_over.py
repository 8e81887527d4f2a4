"""A restore undoes no key, halt or person's decision, and trusts no lookup by a new id."""

import pytest

from tests.acceptance.tasks.calls import codes, open_task, post, refusal
from tests.integration.journal.journals import dump, release, sql
from tests.support.configs import FREE_LIMIT, base_config, refund, refund_tool, resource_tool

PUT = {"name": "a", "value": "1"}
TOOLS = {
    "refund": refund_tool(),
    "put": resource_tool(),
    "resent": resource_tool(step={"reconcile": None, "resend": {"within": "24h"}}),
}


def restore(gateway, command):
    gateway.stop()
    restored = command(gateway, "restore", gateway.folder / "backup")
    assert command(gateway, "verify")["ok"]
    assert release(gateway.start()).status_code == 200
    return restored


def is_held_back(reply):
    return reply.status_code in (409, 410) or reply.json()["state"] == "awaiting_approval"


def test_forgotten_call_under_a_new_key_has_no_second_effect(gateways, target, journal, command):
    gateway = gateways(base_config(journal=journal, tools=TOOLS))
    agent = gateway.agent
    command(gateway, "backup", gateway.folder / "backup")
    calls = [("refund", refund()), ("put", PUT), ("resent", {**PUT, "name": "b"})]
    first = [agent.propose(*call, key=f"first-{call[0]}").json() for call in calls]
    assert restore(gateway, command)["carried_over"]

    assert refusal(agent.propose(*calls[0], key="second")) == (410, "key_expired")
    for call in calls[1:]:
        waiting = agent.propose(*call, key=f"second-{call[0]}")
        assert is_held_back(waiting)
        cancelled = agent.act(waiting.json(), "cancel").json()
        for told in waiting.json(), cancelled:
            assert "may have taken effect" in told["summary"]
            assert "Nothing" not in told["summary"]
        assert is_held_back(agent.propose(*call, key=f"third-{call[0]}"))
    again = agent.propose(*calls[0], key="first-refund").json()
    assert (again["id"], again["verified"]) == (first[0]["id"], True)
    assert len(target.mutations) == 3
    assert agent.propose("put", {**PUT, "name": "new"}, key="new").status_code == 200
    assert command(gateway, "verify")["ok"]


@pytest.mark.parametrize("how", ["by hand", "by hand, then by command", "from a ruin"])
def test_with_no_keys_to_carry_over_a_new_key_needs_a_person(gateways, target, command, how):
    gateway = gateways(base_config(tools=TOOLS))
    agent, backup = gateway.agent, gateway.folder / "backup"
    gateway.stop()
    command(gateway, "backup", backup)
    load = dump(gateway)
    gateway.start()
    calls = [("put", PUT), ("resent", {**PUT, "name": "b"}), ("refund", refund())]
    assert {agent.propose(*call, key=call[0]).status_code for call in calls} == {200}
    gateway.stop()
    load()
    if how == "from a ruin":
        (gateway.folder / "effectgate.db").write_bytes(b"ruined" * 1000)
    if how != "by hand":
        command(gateway, "restore", backup)
    assert release(gateway.start()).status_code == 200

    for call in calls[:2]:
        assert agent.propose(*call, key=f"new-{call[0]}").json()["state"] == "awaiting_approval"
    assert agent.propose(*calls[2], key="refund").json()["verified"]
    assert len(target.mutations) == 3


def test_what_was_stopped_stays_stopped(gateways, target, journal, command):
    gateway = gateways(base_config(journal=journal, tools=TOOLS))
    agent, operator = gateway.agent, gateway.operator

    def waiting(number, **options):
        arguments = refund(number, FREE_LIMIT + 1)
        return agent.propose("refund", arguments, key=f"k{number}", **options)

    task = open_task(agent, "run")
    cancelled, rejected, of_task = waiting(1).json(), waiting(2).json(), waiting(3, task_id=task)
    command(gateway, "backup", gateway.folder / "backup")
    agent.act(cancelled, "cancel")
    gateway.approver.reject(rejected, comment="fraud")
    assert post(agent, task, "cancel").is_success
    agent.act(waiting(4).json(), "cancel")
    # The cancelled one gave up its effect key, and a call that the backup lacks took it.
    assert agent.propose("refund", refund(1), key="smaller").status_code == 200
    halt = operator.halt(tool="put").json()
    restore(gateway, command)

    states = [agent.get(each)["state"] for each in (cancelled, rejected, of_task.json())]
    assert states == ["cancelled", "denied", "cancelled"]
    assert "fraud" in agent.get(rejected)["summary"]
    assert agent.read(f"/v1/tasks/{task}")["state"] == "cancelled"
    assert [each["id"] for each in operator.read("/v1/halts")["items"]] == [halt["id"]]
    assert refusal(waiting(4)) == (410, "key_expired")
    assert refusal(agent.propose("refund", refund(1), key="again")) == (410, "key_expired")
    assert len(target.mutations) == 1


@pytest.mark.parametrize("is_intact", [True, False])
def test_call_stopped_after_a_forgotten_send_stays_unknown(gateways, target, command, is_intact):
    bare = resource_tool(step={"reconcile": None})
    gateway = gateways(base_config(tools={"bare": bare}, grants=[_NEEDS_APPROVAL]))
    agent, operator = gateway.agent, gateway.operator
    stopped, accepted = (agent.propose("bare", {**PUT, "name": name}).json() for name in "ab")
    command(gateway, "backup", gateway.folder / "backup")
    for each in (stopped, accepted):
        target.drop_reply()
        gateway.approver.approve(each)
        operator.wait_for_handoff(each)
    operator.act(stopped, "cancel")
    assert operator.act(accepted, "handoff/accept").is_success
    if not is_intact:
        sql(gateway, "DELETE FROM events WHERE seq = 3")
    restore(gateway, command)

    assert agent.get(stopped)["state"] == "outcome_unknown"
    assert "cancelled" in codes(agent.get(stopped))
    assert operator.get(accepted)["handoff"]["accepted_by"] == "operator"
    assert len(target.mutations) == 2


_NEEDS_APPROVAL = {"subjects": ["agent"], "tenant": "acme", "tools": ["bare"], "approvals": 1}


@pytest.mark.parametrize("ending", ["cancelled", "denied"])
def test_send_in_the_backup_that_applied_nothing_ends_as_it_did(gateways, target, command, ending):
    gateway = gateways(base_config())
    agent, approver = gateway.agent, gateway.approver
    throttled = target.answer(429, hold="before")
    sent, unsent = (agent.propose("refund", refund(n, FREE_LIMIT + 1)).json() for n in (1, 2))
    approver.approve(sent)
    target.wait_for_fault(throttled)
    command(gateway, "backup", gateway.folder / "backup")
    for each in sent, unsent:
        approver.reject(each) if ending == "denied" else agent.act(each, "cancel")
    throttled.release()
    agent.wait_for_state(sent, ending)
    restore(gateway, command)
    assert [agent.get(each)["state"] for each in (sent, unsent)] == [ending, ending]
    assert target.refunds == []


def test_clock_set_back_hides_no_restore_and_ends_no_post_restore_period(gateways, target, clock):
    gateway = gateways(base_config(tools=TOOLS), env=clock.env)
    agent = gateway.agent

    def forget(name):
        gateway.stop()
        load = dump(gateway)
        reply = gateway.start().agent.propose("put", {**PUT, "name": name}, key=name)
        if reply.json()["state"] == "awaiting_approval":
            gateway.approver.approve(reply)
        agent.wait_for_state(reply, "outcome_verified")
        gateway.stop()
        load()
        assert release(gateway.start()).status_code == 200  # so it was in quarantine

    forget("a")
    clock.jump(-3600)
    assert agent.propose("put", PUT, key="new").json()["state"] == "awaiting_approval"
    forget("b")
    assert len(target.mutations) == 2


def test_effect_that_was_undone_is_no_success_and_is_not_undone_again(gateways, target, command):
    undo = {"tool": "put", "arguments": {"name": "${args.name}", "value": "undone"}}
    gateway = gateways(base_config(tools={**TOOLS, "set": resource_tool(compensate=undo)}))
    done = gateway.agent.propose("set", PUT, key="k").json()
    command(gateway, "backup", gateway.folder / "backup")
    assert gateway.agent.act(done, "compensate", reason="a mistake").json()["verified"]
    restore(gateway, command)

    assert gateway.agent.propose("set", PUT, key="k").status_code != 200
    assert refusal(gateway.agent.act(done, "compensate", reason="again")) == (410, "key_expired")
    assert len(target.mutations) == 2
