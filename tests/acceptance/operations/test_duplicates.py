"""Is this call new? Counted at a target that deduplicates nothing."""

from tests.acceptance.operations.replies import VERIFIED, gist
from tests.support.callers import at_once
from tests.support.configs import FREE_LIMIT, base_config, grant, refund, refund_tool, resource_tool


def test_concurrent_identical_proposals_have_one_effect(gateways, target, journal):
    agent = gateways(base_config(journal=journal, tools={"put": resource_tool()})).agent
    calls = [
        lambda _: agent.propose("refund", refund(1), key="k"),
        lambda n: agent.propose("refund", refund(2), key=f"k{n}"),
        lambda _: agent.propose("put", {"name": "a", "value": "v"}),
    ]
    for done, call in enumerate(calls, 1):
        replies = at_once(call, range(50))
        # With no key of any kind, a call that comes after the first has ended is refused.
        late = [each for each in replies if done == 3 and gist(each) == (409, "possible_duplicate")]
        replies = [each for each in replies if each not in late]
        assert {gist(each) for each in replies} == {VERIFIED}
        assert len({each.json()["id"] for each in replies}) == 1
        assert sum(not each.json()["replayed"] for each in replies) == 1
        assert len(target.mutations) == len(agent.operations()) == done


def test_keys_name_one_call(gateways, target, journal):
    loose = resource_tool(
        input_schema={"properties": {"value": None}, "additionalProperties": None}
    )
    gateway = gateways(base_config(journal=journal, tools={"put": loose}))
    agent = gateway.agent
    call = {"name": "a", "value": {"x": [1, 2], "y": {"p": 1.0, "q": 1e16}}}

    held = target.hold_reply()
    first = agent.propose("put", call, key="k", wait=0).json()
    target.wait_for_fault(held)
    reordered = {"value": {"y": {"q": 1e16, "p": 1}, "x": [1, 2]}, "name": "a"}
    joined = agent.propose("put", reordered, key='"k"', wait=0)
    assert (*gist(joined), joined.json()["id"]) == (202, "in_flight", first["id"])
    held.release()
    agent.wait_for_state(first, "outcome_verified")

    other = {"name": "a", "value": {**call["value"], "x": [2, 1]}}
    reused = agent.propose("put", other, key="k")
    assert gist(reused) == (422, "idempotency_key_reused")
    assert reused.json()["operation_id"] == first["id"]
    assert "new key" not in reused.text
    assert len(target.mutations) == 1
    assert target.mutations[0].json == {"value": call["value"]}

    # A key belongs to its subject.
    assert gist(gateway.caller("agent-2").propose("put", other, key="k")) == VERIFIED
    assert len(target.mutations) == 2


def test_reworded_call_after_a_timeout_names_the_first_and_advises_no_new_key(gateways, target):
    tool = resource_tool(step={"reconcile": None, "timeout": "2s"})
    agent = gateways(base_config(tools={"put": tool})).agent
    target.hold_reply()
    first = agent.propose("put", {"name": "a", "value": "For the lamp"}, key="k")
    assert gist(first) == (202, "outcome_unknown")
    reworded = agent.propose("put", {"name": "a", "value": "Lamp refund"}, key="k")
    assert gist(reworded) == (422, "idempotency_key_reused")
    assert reworded.json()["operation_id"] == first.json()["id"]
    assert "new key" not in first.text + reworded.text
    assert len(target.mutations) == 1


def test_effect_key_holds_whoever_calls_and_whatever_they_say(gateways, target, journal):
    gateway = gateways(base_config(journal=journal))
    first = gateway.agent.propose("refund", refund(), key="one").json()
    second = gateway.caller("agent-2")
    assert second.propose("refund", refund(), key="two").json()["id"] == first["id"]
    assert second.get(first)["verified"]
    conflict = second.propose("refund", refund(amount=600))
    assert (*gist(conflict), conflict.json()["operation_id"]) == (
        409,
        "effect_conflict",
        first["id"],
    )
    meant = gateway.agent.propose("refund", refund(), key="three", repeat_of=first["id"]).json()
    assert (meant["id"], meant["replayed"]) == (first["id"], True)
    assert len(target.mutations) == 1

    assert gist(gateway.caller("globex-agent").propose("refund", refund())) == VERIFIED
    assert len(target.mutations) == 2


def test_identical_call_is_refused_unless_a_repeat_is_meant(gateways, target, journal):
    tools = {"put": resource_tool(cost=10), "ping": resource_tool(repeat_window="0s")}
    services = {"payments-api": {"limits": [{"cost": 1000, "per": "1h"}]}}
    gateway = gateways(base_config(journal=journal, tools=tools, services=services))
    agent, call = gateway.agent, {"name": "a", "value": "v2"}

    first, *again = [agent.propose("put", call) for _ in range(3)]
    first = first.json()
    for each in again:
        assert gist(each) == (409, "possible_duplicate")
        told = each.json()
        assert (told["summary"], told["result"]) == (first["summary"], first["result"])
        assert f"repeat_of {first['id']}" in told["detail"]
    [service] = gateway.fleet_operator.read("/v1/services")["items"]
    assert service["limits"][0]["used"] == 10
    assert gist(agent.propose("put", call, key="fresh")) == (409, "possible_duplicate")
    assert len(target.effects) == 1

    repeats = [agent.propose("put", call, repeat_of=first["id"]).json() for _ in range(2)]
    assert repeats[0]["id"] == repeats[1]["operation_id"] != first["id"]
    assert repeats[1]["code"] == "possible_duplicate"
    assert len(target.effects) == 2

    for _ in range(2):
        assert gist(agent.propose("ping", {"name": "b", "value": "v"})) == VERIFIED
    assert len(target.effects) == 4


def test_a_refusal_uses_up_no_key_and_a_replay_is_authorised_afresh(gateways, target):
    gateway = gateways(base_config(grants=[]))
    assert gist(gateway.agent.propose("refund", refund(), key="k")) == (403, "denied")
    assert gateway.reload(base_config(grants=[grant("refund")]))
    done = gateway.agent.propose("refund", refund(), key="k")
    assert gist(done) == VERIFIED
    assert gateway.reload(base_config(grants=[]))
    assert gist(gateway.agent.propose("refund", refund(), key="k")) == (403, "forbidden")
    assert gateway.agent.get(done)["verified"]
    assert len(target.mutations) == 1


def test_one_approval_is_one_effect(gateways, target):
    gateway = gateways()
    call = refund(amount=FREE_LIMIT + 1)
    waiting = gateway.agent.propose("refund", call)
    gateway.approver.approve(waiting)
    replies = at_once(lambda _: gateway.agent.propose("refund", call), range(2))
    assert {(*gist(each), each.json()["id"]) for each in replies} == {
        (*VERIFIED, waiting.json()["id"])
    }
    assert len(target.mutations) == 1


def test_keyed_call_gets_the_same_step_key_from_an_empty_journal(gateways, target):
    target.deduplicate = True
    ids = {gateways().agent.propose("refund", refund(), key="k").json()["id"] for _ in range(2)}
    assert (len(ids), len(target.mutations), len(target.effects)) == (1, 2, 1)


def test_changed_effect_key_loads_only_when_acknowledged(gateways):
    gateway = gateways()
    changed = refund_tool(effect_key="${args.return_id}")
    assert not gateway.reload(base_config(tools={"refund": changed}))
    assert "effect_key_changed_from" in gateway.log
    changed["effect_key_changed_from"] = refund_tool()["effect_key"]
    assert gateway.reload(base_config(tools={"refund": changed}))


def test_added_effect_key_does_not_forget_an_unsettled_call(gateways, target):
    blind = {"reconcile": None}
    keyless = refund_tool(blind, effect_key=None, resource=None)
    gateway = gateways(base_config(tools={"refund": keyless}))
    target.answer(500, commit=True)
    unknown = gateway.agent.propose("refund", refund()).json()
    assert gateway.reload(base_config(tools={"refund": refund_tool(blind, resource=None)}))
    assert gateway.agent.propose("refund", refund()).json()["id"] == unknown["id"]
    assert gist(gateway.agent.propose("refund", refund(), key="k")) == (409, "possible_duplicate")
    assert len(target.effects) == 1
