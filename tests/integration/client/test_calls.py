"""The client returns only a success, in its blocking and its asynchronous form alike."""

import asyncio
import pickle
from types import SimpleNamespace

import pytest

from effectgate.client import AsyncClient, Client, Denied, Failed, Refused, Unsettled
from effectgate.client.routes import Routes
from tests.support.configs import APPROVED_LIMIT, FREE_LIMIT
from tests.support.waiting import PATIENCE_S


@pytest.fixture(params=["blocking", "asynchronous"])
def connect(request, world):
    """Makes a client for a subject. The asynchronous one is awaited on the test's behalf."""

    def blocking(subject):
        client = Client(*world.settings(subject))
        request.addfinalizer(client.close)
        return client

    def asynchronous(subject):
        async def ask(name, *args, **kwargs):
            async with AsyncClient(*world.settings(subject)) as client:
                return await getattr(client, name)(*args, **kwargs)

        def awaited(name):
            return lambda *args, **kwargs: asyncio.run(ask(name, *args, **kwargs))

        return SimpleNamespace(**{name: awaited(name) for name in vars(Routes) if name[0] != "_"})

    return blocking if request.param == "blocking" else asynchronous


def raised(kind, call, *args, **kwargs):
    with pytest.raises(kind) as caught:
        call(*args, **kwargs)
    copy = pickle.loads(pickle.dumps(caught.value))  # as a task queue would carry it
    assert (type(copy), str(copy)) == (kind, str(caught.value))
    return caught.value


def test_each_kind_of_success_is_returned(world, connect):
    agent, refund, change = connect("agent"), world.refund(), world.change()
    assert agent.call("refund", refund)["verified"]
    assert agent.call("unprobed", change)["state"] == "closed_unverified"
    assert agent.call("get", {"name": change["name"]})["result"]["value"] == {"value": "v"}
    assert len(world.effects(refund)) == len(world.effects(change)) == 1


def test_everything_else_raises_with_the_operation_or_the_problem(world, connect):
    agent = connect("agent")
    denied = raised(Denied, agent.call, "refund", world.refund(APPROVED_LIMIT + 1))
    assert denied.operation["summary"] in str(denied)

    world.target.answer(422)
    assert raised(Failed, agent.call, "refund", world.refund()).operation["state"] == "failed"
    world.target.lie()
    wrong = raised(Failed, agent.call, "hasty", world.refund())
    assert wrong.operation["state"] == "validation_failed"
    world.target.drop_reply()
    unknown = raised(Unsettled, agent.call, "blind", world.change())
    assert unknown.operation["state"] == "outcome_unknown"

    assert raised(Refused, agent.call, "nothing", {}).problem["status"] == 404
    assert raised(Refused, agent.call, "refund", {}).code == "invalid_arguments"
    assert "NaN" in str(raised(Refused, agent.call, "refund", world.refund(float("nan"))))
    assert raised(Refused, agent.halt, "not my place").code == "forbidden"
    assert raised(Refused, connect("nobody").tools).code == "unauthenticated"


def test_an_operation_closed_by_an_operator_is_not_a_success(world, connect):
    agent, operator = connect("agent"), connect("operator")
    world.target.drop_reply()
    name = raised(Unsettled, agent.call, "blind", world.change()).operation["id"]
    assert operator.accept(name)["handoff"]["accepted_by"] == "operator"
    assert operator.resolve(name, "close", "gave up")["state"] == "closed_unverified"
    raised(Failed, agent.wait, name)
    raised(Failed, agent.resume, name)


def test_a_wait_can_outlast_an_approval(world, connect):
    refund, seen = world.refund(FREE_LIMIT + 1), []
    waiting = raised(Unsettled, connect("agent").call, "refund", refund, key=refund["charge"])
    assert waiting.operation["state"] == "awaiting_approval"

    def approve_once(operation):
        if not seen:
            assert not world.effects(refund)
            world.gateway.approver.approve(operation)
        seen.append(operation["state"])

    done = connect("agent").call(
        "refund", refund, key=refund["charge"], wait_s=PATIENCE_S, on_progress=approve_once
    )
    assert (done["id"], done["verified"], done["replayed"]) == (waiting.operation["id"], True, True)
    assert seen[0] == "awaiting_approval"
    assert len(world.effects(refund)) == 1


def test_the_key_decides_what_a_second_call_is(world, connect):
    agent, change = connect("agent"), world.change()
    first = agent.call("set", change, key=change["name"])
    assert agent.call("set", change, key=change["name"])["replayed"]
    for key in (False, None):
        refusal = raised(Refused, agent.call, "set", change, key=key)
        assert (refusal.code, refusal.problem["operation_id"]) == (
            "possible_duplicate",
            first["id"],
        )
        assert refusal.problem["result"] == first["result"]
        assert first["summary"] in str(refusal) and f"repeat_of {first['id']}" in str(refusal)
    assert len(world.effects(change)) == 1
    agent.call("set", change, repeat_of=first["id"])
    assert len(world.effects(change)) == 2


def test_a_dry_run_gives_the_digest_that_pins_a_call(world, connect):
    agent, refund = connect("agent"), world.refund()
    digest = agent.dry_run("refund", refund)["manifest_digest"]
    changed = raised(Refused, agent.call, "refund", refund | {"amount": 9}, manifest_digest=digest)
    assert changed.code == "manifest_mismatch"
    assert not world.effects(refund)
    assert agent.call("refund", refund, manifest_digest=digest)["verified"]


def test_lists_are_read_across_pages(world, monkeypatch):
    with Client(*world.settings()) as agent, Client(*world.settings("auditor")) as auditor:
        made = [agent.call("refund", world.refund())["id"] for _ in range(4)]
        events = agent.events(made[0])
        monkeypatch.setattr("effectgate.client.exchange._PAGE_ITEMS", 2)
        assert agent.events(made[0]) == events
        assert len(events) > 2

        page = agent.operations(tool="refund", limit=3)
        rest = agent.operations(tool="refund", cursor=page["next_cursor"], limit=1)
        assert [each["id"] for each in page["items"] + rest["items"]] == made[::-1]

        feed = auditor.feed(cursor=str(events[-1]["seq"]), limit=1000)
        assert [each["operation_id"] for each in feed["items"] if each["type"] == "verified"] == (
            made[1:]
        )
        assert auditor.feed(cursor=feed["next_cursor"]) == feed | {"items": []}
