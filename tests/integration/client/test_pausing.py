"""A call that needs approval pauses the run, in the same way in every framework."""

import pytest

from tests.integration.client.agent_processes import agent_processes
from tests.integration.client.applications import APPLICATIONS
from tests.support.configs import FREE_LIMIT

STATUS, REPEAT = "effectgate_status", "effectgate_repeat"


@pytest.fixture(params=APPLICATIONS)
def application(request, world, tmp_path_factory):
    def build(*script, streams=False, **options):
        folder = tmp_path_factory.mktemp("run")
        return APPLICATIONS[request.param](world.settings(), folder, list(script), streams, options)

    return build


def large(world):
    return world.refund(FREE_LIMIT + 1)


def proposed(world, arguments):
    """The ids of the operations that have these arguments."""
    latest = world.gateway.agent.read("/v1/operations", limit=20)["items"]
    return [each["id"] for each in latest if each["manifest"]["arguments"] == arguments]


def approve(world, operation_id, subject="approver", **fields):
    assert world.gateway.caller(subject).approve(operation_id, **fields).status_code == 200


def test_a_killed_agent_resumes_in_another_process_and_hears_what_the_approver_said(
    world, tmp_path_factory
):
    with agent_processes() as run_and_kill:
        for kind in APPLICATIONS.values():
            rejected, approved = large(world), large(world)
            again = [("refund", rejected)]
            script = [again, again, [("refund", approved)], again]
            application = kind(world.settings(), tmp_path_factory.mktemp("run"), script)

            [first] = run_and_kill(application, "start")
            world.gateway.approver.reject(first, comment="Not this one.")
            [second] = run_and_kill(application, "resume")
            assert proposed(world, approved) == [second] and not world.effects(approved)
            approve(world, second)
            assert run_and_kill(application, "resume") == []

            no, still_no, yes, no_again = application.told
            assert (yes["id"], yes["ok"], yes["verified"]) == (second, True, True)
            [effect] = world.effects(approved)
            assert yes["result"]["amount"] == effect["amount"] == approved["amount"]
            for each in no, still_no, no_again:
                assert (each["id"], each["ok"], each["state"]) == (first, False, "denied")
                assert "Not this one." in each["summary"]
            assert proposed(world, rejected) == [first] and not world.effects(rejected)


@pytest.mark.parametrize("streams", [False, True])
def test_only_enough_approvers_at_the_gateway_end_the_pause(world, application, streams):
    change = world.change()
    run = application([("set_twice_approved", change)], streams=streams)
    [waiting] = run.start()
    assert run.resume() == [waiting]
    approve(world, waiting)
    assert run.resume() == [waiting]
    assert (run.told, world.effects(change)) == ([], [])

    approve(world, waiting, "approver-2")
    assert run.resume() == []
    assert run.told[0]["verified"] and len(world.effects(change)) == 1


def test_a_call_whose_approval_has_expired_pauses_again(world, application):
    change = world.change()
    run = application([("set_twice_approved", change)])
    [waiting] = run.start()
    approve(world, waiting, expires_in="1ms")
    world.gateway.agent.wait_until(waiting, lambda op: not op["approvals"][0]["valid"])
    approve(world, waiting, "approver-2")
    assert run.resume() == [waiting] and not world.effects(change)


@pytest.mark.parametrize("streams", [False, True])
def test_a_rejection_by_the_application_cancels_the_operation(world, application, streams):
    refund = large(world)
    run = application([("refund", refund)], [("refund", refund)], streams=streams)
    [waiting] = run.start()
    assert run.resume(rejecting=[waiting]) == []
    assert [(each["id"], each["state"]) for each in run.told] == [(waiting, "cancelled")] * 2
    assert all("Do not make this call again" in each["summary"] for each in run.told)
    assert world.gateway.approver.approve(waiting).status_code == 409
    assert proposed(world, refund) == [waiting] and not world.effects(refund)


def test_a_rejection_that_comes_too_late_is_not_what_the_model_hears(world, application):
    refund = large(world)
    run = application([("refund", refund)])
    [waiting] = run.start()
    approve(world, waiting)
    world.gateway.agent.wait_for_state(waiting, "outcome_verified")
    assert run.resume(rejecting=[waiting]) == []
    [told] = run.told
    assert told["ok"] and told["verified"] and "already been sent" in told["summary"]


@pytest.mark.parametrize("streams", [False, True])
def test_two_waiting_calls_each_get_their_own_answer(world, application, streams):
    refunds = [large(world), large(world)]
    run = application([("refund", each) for each in refunds], streams=streams)
    unwanted, *_ = run.start()
    [wanted] = run.resume(rejecting=[unwanted])
    assert wanted != unwanted
    approve(world, wanted)
    assert run.resume() == []
    states = {each["id"]: each["state"] for each in run.told}
    assert states == {unwanted: "cancelled", wanted: "outcome_verified"}
    assert sorted(len(world.effects(each)) for each in refunds) == [0, 1]


def test_calls_that_finished_beside_a_waiting_one_are_not_made_again(world, application):
    appended, hinted, repeated = world.change(), world.change(), world.change()
    earlier = world.gateway.agent.propose("set", repeated).json()["id"]
    siblings = [("append", appended), ("hinted", hinted), (REPEAT, {"operation_id": earlier})]
    run = application([*siblings, ("refund", large(world))])
    [waiting] = run.start()
    assert run.resume() == [waiting]
    approve(world, waiting)
    assert run.resume() == []
    assert [each["ok"] for each in run.told] == [True] * 4
    assert [len(world.effects(each)) for each in (appended, hinted, repeated)] == [1, 1, 2]


def test_a_read_that_needs_approval_resumes_with_its_answer(world, application):
    change = world.change("seen")
    world.gateway.agent.propose("set", change)
    run = application([("get_approved", {"name": change["name"]})])
    [waiting] = run.start()
    approve(world, waiting)
    assert run.resume() == []
    [told] = run.told
    assert (told["id"], told["ok"]) == (waiting, True) and "seen" in str(told["result"])


def test_a_run_that_meets_an_earlier_runs_waiting_call_pauses_on_that(world, application):
    change = world.change()
    lost, run = (application([("set_twice_approved", change)]) for _ in range(2))
    [waiting] = lost.start()
    assert run.start() == [waiting]
    world.gateway.approver.reject(waiting)
    assert run.resume() == []
    assert run.told[0]["state"] == "denied" and proposed(world, change) == [waiting]


def test_without_pausing_the_model_is_told_and_can_follow_the_call(world, application):
    refund = large(world)
    run = application([("refund", refund)], pause=False)
    assert run.start() == []
    [told] = run.told
    assert told["state"] == "awaiting_approval" and STATUS in told["summary"]

    asking = application([(STATUS, {"operation_id": told["id"]})])
    assert asking.start() == [] and not asking.told[0]["ok"]
    approve(world, told["id"])
    asking = application([(STATUS, {"operation_id": told["id"], "wait_seconds": 25})])
    assert asking.start() == [] and asking.told[0]["verified"]


def test_bad_arguments_are_an_error_to_the_model_and_no_pause(world, application):
    others = world.gateway.caller("agent-2").propose("set", world.change()).json()["id"]
    calls = [
        ("refund", {"amount": FREE_LIMIT + 1}),
        (STATUS, {}),
        (STATUS, {"operation_id": "op_1", "wait_seconds": "long"}),
        (REPEAT, {"operation_id": "../halts"}),
        (REPEAT, {"operation_id": "op_1", "amount": 1}),
        (STATUS, {"operation_id": others}),
        (REPEAT, {"operation_id": others}),
    ]
    run = application(calls)
    assert run.start() == []
    assert [each["refused"] for each in run.told] == ["invalid_arguments"] * 5 + ["not_found"] * 2


def test_a_model_that_asks_twice_is_refused_and_can_repeat_on_purpose(world, application):
    def told(*call):
        run = application([call])
        assert run.start() == []
        return run.told[0]

    change = world.change("a secret")
    first, second = told("set_redacted", change), told("set_redacted", change)
    assert (second["ok"], second["refused"]) == (False, "possible_duplicate")
    assert (second["earlier"]["id"], second["earlier"]["result"]) == (first["id"], first["result"])
    assert REPEAT in second["summary"] and len(world.effects(change)) == 1

    on_purpose = {"operation_id": second["operation_id"]}
    repeat, stale = told(REPEAT, on_purpose), told(REPEAT, on_purpose)
    assert (repeat["ok"], repeat["replayed"]) == (True, False)
    assert (stale["ok"], stale["operation_id"]) == (False, repeat["id"])
    assert [each["value"] for each in world.effects(change)] == [{"value": "a secret"}] * 2


@pytest.mark.parametrize("streams", [False, True])
def test_rejected_calls_that_waited_together_ask_nobody_again(world, application, streams):
    refund, reads = large(world), [{"name": world.change()["name"]} for _ in range(2)]
    calls = [("get_approved", each) for each in reads] + [("refund", refund)] * 2
    run = application(calls, streams=streams)
    assert run.start()
    asked = [proposed(world, each) for each in (*reads, refund)]
    for [each] in asked:
        world.gateway.approver.reject(each)
    assert run.resume() == []
    assert [each["state"] for each in run.told] == ["denied"] * 4
    assert [proposed(world, each) for each in (*reads, refund)] == asked


def test_a_duplicate_beside_a_waiting_call_is_not_sent_by_the_resume(world, application):
    change = world.change()
    earlier = world.gateway.agent.propose("set", change).json()["id"]
    run = application([("set", change), ("refund", large(world))])
    [waiting] = run.start()
    # Like the end of `repeat_window`, this makes the same call a new operation.
    undoing = world.gateway.agent.request("POST", f"/v1/operations/{earlier}/compensate", json={})
    assert undoing.status_code == 200
    approve(world, waiting)
    assert run.resume() == []
    assert [each["value"]["value"] for each in world.effects(change)] == ["v", "undone"]
    assert run.told[0]["refused"] == "possible_duplicate"


def test_a_model_that_asked_twice_is_not_told_of_two_effects(world, application):
    change = world.change()
    run = application([("set_twice_approved", change)] * 2)
    waiting, *_ = run.start()
    approve(world, waiting)
    assert run.resume()
    approve(world, waiting, "approver-2")
    assert run.resume() == []
    assert sorted(each["replayed"] for each in run.told) == [False, True]
    assert sum("no new one was made" in each["summary"] for each in run.told) == 1
    assert len(world.effects(change)) == 1


def test_a_repeat_that_brings_other_arguments_is_refused(world):
    change, agent = world.change(), world.gateway.agent
    path = f"/v1/operations/{agent.propose('set', change).json()['id']}/repeat"
    refused = agent.request("POST", path, json={"arguments": {**change, "value": "other"}})
    assert (refused.status_code, len(world.effects(change))) == (400, 1)
    assert agent.request("POST", path, json={}).status_code == 200
