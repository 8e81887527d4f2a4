"""A bulk action touches exactly what its preview listed, under the rules of the single action."""

import sys
from concurrent.futures import ThreadPoolExecutor

from effectgate.actions import BULK_ACTIONS, MOST_IN_BULK
from tests.support.callers import at_once
from tests.support.leftovers import awaiting_approval, config, handed_off

SHORT_OF_TIME = (
    "from effectgate.runtime import load; load.BULK_AT_ONCE = 2;"
    "from effectgate.interface import bulk; bulk.LONGEST_S = 2;"
    "from effectgate.cli import main; main()"
)


def preview(caller, action, **query):
    return caller.read(f"/v1/bulk/{action}", **query)


def ids(page):
    return [each["id"] for each in page["items"]]


def post(caller, action, items, **fields):
    picked = [{"id": each["id"], "fingerprint": each["fingerprint"]} for each in items]
    return caller.request("POST", f"/v1/bulk/{action}", json={"operations": picked, **fields})


def act(caller, action, page, **fields):
    """The results by id."""
    reply = post(caller, action, page["items"], **fields)
    assert reply.status_code == 200, reply.text
    assert ids(reply.json()) == ids(page)
    return {each["id"]: each for each in reply.json()["items"]}


def in_brief(results):
    return {id: each["result"] for id, each in results.items()}


def types(caller, operation):
    return [each["type"] for each in caller.events(operation)]


def test_a_resume_sends_what_was_previewed_once_however_often_any_replica_is_asked(
    gateways, target, postgres_url
):
    one, other = gateways.fleet(2, config(journal={"url": postgres_url}))
    alone, *stuck = (handed_off(one, target, "retried") for _ in range(4))
    one.operator.act(alone, "resume")
    last_seq = one.operator.read("/v1/events", limit=500)["next_cursor"]
    page = preview(one.operator, "resume", reason_code="retries_exhausted")
    assert ids(page) == stuck[::-1]
    assert other.operator.read("/v1/events", cursor=last_seq)["items"] == []
    later = handed_off(one, target, "retried")
    before = len(target.effects)

    held = target.hold_reply(times=None)  # it answers although no outcome is known
    answers = at_once(lambda each: act(each.operator, "resume", page), [one, other] * 2)
    held.release()

    for each in stuck:
        assert sorted(answer[each]["result"] for answer in answers) == [*["changed"] * 3, "done"]
        one.operator.wait_for_state(each, "outcome_verified")
    assert in_brief(act(other.operator, "resume", page)) == dict.fromkeys(stuck, "changed")
    assert sorted(each.data["reference"] for each in target.effects[before:]) == sorted(stuck)
    assert "resumed" not in types(one.operator, later)
    single, in_bulk = (
        [kind for kind in types(one.operator, each) if kind not in ("refused", "decided")]
        for each in (alone, stuck[0])
    )
    assert in_bulk == single


def test_an_operation_that_has_changed_is_left_alone_and_the_rest_go_on(gateways, target):
    gateway = gateways(config())
    operator, colleague = gateway.operator, gateway.fleet_operator
    resent, accepted, stopped, closed, same = (
        handed_off(gateway, target, "retried") for _ in range(5)
    )
    stepped = handed_off(gateway, target, "two_steps")
    page = preview(operator, "resolve", finding="not_applied", handed_off=True)
    target.answer(500, times=2)
    colleague.act(resent, "resume")
    colleague.act(stepped, "resolve", finding="applied", evidence="seen", force=True)
    colleague.wait_for_handoff(stepped)
    colleague.act(accepted, "handoff/accept")
    colleague.act(stopped, "cancel")
    colleague.act(closed, "resolve", finding="close", evidence="seen")
    events = {each: types(operator, each) for each in ids(page)}

    results = act(operator, "resolve", page, finding="not_applied", evidence="none", force=True)

    assert results.pop(same)["state"] == "failed"
    assert {id: (each["result"], each["detail"]) for id, each in results.items()} == {
        id: ("changed", f"since the preview, {change}")
        for id, change in {
            resent: "it has been sent",
            stepped: "its open step has applied",
            accepted: "fleet-operator has accepted it",
            stopped: "fleet-operator has stopped it",
            closed: "it has ended",
        }.items()
    }
    assert all(types(operator, each) == events[each] for each in results)

    # After two unknown attempts a single finding must name one. A preview has already done so.
    page = preview(operator, "resolve", finding="not_applied", reason_code="retries_exhausted")
    [item] = (each for each in page["items"] if each["id"] == resent)
    assert item["attempt_id"] == operator.get(resent)["attempts"][1]["id"]
    reply = post(operator, "resolve", [item], finding="not_applied", evidence="none", force=True)
    assert reply.json()["counts"] == {"done": 1}


def test_lookups_and_probes_do_not_make_a_preview_stale(gateways, target):
    gateway = gateways(config())
    agent, operator = gateway.agent, gateway.operator
    target.lie()
    probed = agent.propose("patient", {"name": "probed", "value": "v"}, wait=0).json()["id"]
    operator.wait_for_state(probed, "applied_unverified")
    target.answer(500)
    sought = agent.propose("patient", {"name": "sought", "value": "v"}, wait=0).json()["id"]
    operator.wait_for_state(sought, "outcome_unknown")
    probing = preview(operator, "revalidate", tool="patient")
    seeking = preview(operator, "resolve", tool="patient", finding="not_applied")
    for each in probed, sought:
        seen = operator.get(each)["updated_at"]
        operator.wait_until(each, lambda now, seen=seen: now["updated_at"] != seen)

    assert in_brief(act(operator, "revalidate", probing)) == {probed: "done"}
    assert in_brief(act(operator, "revalidate", probing)) == {probed: "changed"}
    found = act(operator, "resolve", seeking, finding="not_applied", evidence="none", force=True)
    assert (found[sought]["result"], found[sought]["state"]) == ("done", "failed")
    assert (len(target.mutations), len(target.effects)) == (2, 0)


def test_each_operation_meets_the_checks_of_the_single_action(gateways, target):
    gateway = gateways(config())
    operator, fleet = gateway.operator, gateway.fleet_operator
    foreign = handed_off(gateway, target, "retried", "globex-agent")
    barred, own = handed_off(gateway, target, "blind"), handed_off(gateway, target, "retried")
    page = preview(fleet, "accept", handed_off=True)
    assert ids(page) == [own, barred, foreign]
    assert ids(preview(operator, "accept", handed_off=True)) == [own, barred]
    assert ids(preview(gateway.caller("agent-2"), "accept", handed_off=True)) == []
    assert operator.request("GET", "/v1/bulk/accept?tenant=globex").status_code == 403
    sent = len(target.mutations)

    for action in BULK_ACTIONS:
        fields = {"finding": "close", "evidence": "seen"} if action == "resolve" else {}
        results = act(gateway.auditor, action, page, **fields)
        assert [each["code"] for each in results.values()] == [*["forbidden"] * 2, "not_found"]
    fleet.halt(subject="operator", tool="blind")
    results = act(operator, "accept", page, reason="the outage")

    assert [(each["result"], each["code"]) for each in results.values()] == [
        *(("done", None), ("refused", "halted"), ("refused", "not_found"))
    ]
    [event] = (each for each in operator.events(own) if each["type"] == "handoff_accepted")
    assert (event["data"]["by"], event["data"]["reason"]) == ("operator", "the outage")
    halt = fleet.halt().json()
    assert act(operator, "resume", preview(operator, "resume", tool="retried"))[own]["state"]
    operator.wait_until(own, lambda now: "halted" in [each["code"] for each in now["reasons"]])
    assert len(target.mutations) == sent
    fleet.unhalt(halt)
    operator.wait_for_state(own, "outcome_verified")
    assert len(target.mutations) == sent + 1


def test_filters_pick_the_same_in_the_list_and_a_preview_overrules_nobody(gateways, target):
    gateway = gateways(config())
    operator = gateway.operator
    theirs, mine, cancelled, free = (handed_off(gateway, target, "retried") for _ in range(4))
    waiting = awaiting_approval(gateway)
    gateway.fleet_operator.act(theirs, "handoff/accept")
    operator.act(mine, "handoff/accept")
    gateway.fleet_operator.act(cancelled, "cancel")

    for wanted, listed, previewed, skipped in [
        ({"unresolved": True}, [waiting, free, cancelled, mine, theirs], [free, mine], [1, 1, 1]),
        ({"handed_off": True}, [free, cancelled, mine, theirs], [free, mine], [0, 1, 1]),
        ({"handed_off": False, "tool": "refund", "unresolved": True}, [waiting], [], [1, 0, 0]),
        ({"accepted_by": "fleet-operator"}, [theirs], [theirs], [0, 0, 0]),
        ({"reason_code": "cancelled"}, [cancelled], [cancelled], [0, 0, 0]),
        ({"reason_code": ""}, [], [], [0, 0, 0]),
        ({"accepted_by": ""}, [], [], [0, 0, 0]),
    ]:
        assert [each["id"] for each in operator.operations(**wanted, limit=1)] == listed, wanted
        pages = [preview(operator, "resume", **wanted, limit=1)]
        while cursor := pages[-1]["next_cursor"]:
            pages.append(preview(operator, "resume", **wanted, limit=1, cursor=cursor))
        assert [id for page in pages for id in ids(page)] == previewed, wanted
        causes = ("not_applicable", "accepted", "stopped")
        assert [sum(page["skipped"][each] for page in pages) for each in causes] == skipped, wanted
    assert ids(preview(operator, "cancel", unresolved=True)) == [waiting, free, mine]
    assert ids(preview(operator, "accept", unresolved=True)) == [free, cancelled]
    verified = gateway.agent.propose("blind", {"name": "verified", "value": "v"}).json()["id"]
    assert ids(preview(operator, "revalidate", tool="blind")) == []
    assert ids(preview(operator, "revalidate", state="outcome_verified")) == [verified]

    paths = operator.read("/openapi.json")["paths"]
    taken = {
        path: {each["name"] for each in paths[path]["get"]["parameters"]} - {"finding"}
        for path in ("/v1/operations", *(f"/v1/bulk/{name}" for name in BULK_ACTIONS))
    }
    assert all(names == taken["/v1/operations"] for names in taken.values())

    for query in (
        "cancel",
        "cancel?limit=5",
        "cancel?tenant=*",
        "cancel?servce=x",
        "cancel?service=",
        "resolve?tool=x",
    ):
        assert gateway.fleet_operator.request("GET", f"/v1/bulk/{query}").status_code == 400, query
    first, second, _ = preview(operator, "cancel", unresolved=True)["items"]
    too_many = [{**first, "id": f"op_{number}"} for number in range(MOST_IN_BULK + 1)]
    for items, fields in [([], {}), ([first, first], {}), (too_many, {}), ([first], {"tool": "x"})]:
        assert post(operator, "cancel", items, **fields).status_code == 400
    finding = {"finding": "applied", "evidence": "seen"}
    assert post(operator, "resolve", [second], **finding, result=1).status_code == 400
    mixed_up = {**first, "fingerprint": second["fingerprint"]}
    assert post(operator, "cancel", [mixed_up]).json()["counts"] == {"changed": 1}
    assert operator.get(waiting)["state"] == "awaiting_approval"


def test_a_change_while_the_action_is_under_way_is_seen_as_it_commits(gateways, target):
    gateway = gateways(config())
    call = ("patient", {"name": "n", "value": "v"})
    first = gateway.agent.propose(*call).json()["id"]
    page = preview(gateway.operator, "revalidate", state="outcome_verified")
    held = target.hold_request(method="GET")

    with ThreadPoolExecutor() as pool:
        acting = pool.submit(act, gateway.operator, "revalidate", page)
        target.wait_for_fault(held)
        assert gateway.agent.propose(*call, repeat_of=first).status_code == 200
        held.release()
        assert in_brief(acting.result()) == {first: "changed"}

    assert "rechecked" not in types(gateway.operator, first)


def test_a_slow_request_holds_up_no_halt_and_says_what_it_left(gateways, target):
    gateway = gateways(config(), command=(sys.executable, "-c", SHORT_OF_TIME))
    for number in range(3):
        gateway.agent.propose("patient", {"name": f"n{number}", "value": "v"})
    page = preview(gateway.operator, "revalidate", state="outcome_verified")
    held = target.hold_request(method="GET", times=None)

    with ThreadPoolExecutor() as pool:
        acting = pool.submit(act, gateway.operator, "revalidate", page)
        target.wait_for_fault(held, 2)
        assert gateway.operator.halt().status_code == 201
        results = acting.result()

    assert [each["result"] for each in results.values()] == ["unknown", "unknown", "not_tried"]
    held.release()
    assert set(in_brief(act(gateway.operator, "revalidate", page)).values()) == {"done"}
    assert len(target.mutations) == 3
