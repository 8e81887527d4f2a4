"""A caller that hung up gets its answer by making the call again, and never a stale one."""

import asyncio
import math

import pytest

from effectgate.interface.gateway import Proposal
from effectgate.runtime import left_reads
from effectgate_journal.errors import Refused
from effectgate_journal.rules import picking_up
from tests.integration.engine.conftest import CLIENT, Listener
from tests.support.configs import base_config, read_tool, refund, resource_tool

pytestmark = pytest.mark.anyio

_POP = {"target": "payments", "method": "POST", "path": "/resources/${args.name}"}
TOOLS = {
    "get": read_tool(),
    "pop": read_tool(kind="hinted_read", call=_POP),
    "put": resource_tool(),
    "append": resource_tool("POST", repeat_window="0s"),
}
GET, POP = Proposal("get", {"name": "a"}), Proposal("pop", {"name": "b"})


def put(value, tool="put"):
    return Proposal(tool, {"name": "a", "value": value})


async def call(gateway, proposal):
    admission = await gateway.propose(proposal)
    return await gateway.wait_for_call(admission.operation, math.inf), admission.replayed


async def leave(replica, proposal, *, until_it_ends=True):
    """Make the call, and hang up while its target is at work. Also return what lets that go on."""
    agent, go_on = replica.caller("agent"), asyncio.Event()
    replica.script = lambda _: go_on.wait()
    operation = (await agent.propose(proposal)).operation
    assert not (await agent.wait_for_call(operation, math.inf, lambda: asyncio.sleep(0))).ending
    if until_it_ends:
        go_on.set()
        await replica.until(operation, lambda op: op.ending)
    return operation, go_on


async def test_same_call_again_gets_the_missed_answer_once(replicas, target):
    replica = await replicas(base_config(tools=TOOLS))
    agent, other = replica.caller("agent"), replica.caller("agent-2")
    await call(agent, put("one"))
    missing = Proposal("get", {"name": "missing"})
    for proposal in GET, POP, put("two", "append"):
        for has_ended in False, True:
            left, go_on = await leave(replica, proposal, until_it_ends=has_ended)
            assert [each.id for each in await agent.unheard()] == [left.id]
            assert await other.unheard() == await replica.caller("operator").unheard() == []
            again = await agent.propose(proposal)
            go_on.set()
            heard = await agent.wait_for_call(again.operation, math.inf)
            assert (heard.id, again.replayed, heard.succeeded) == (left.id, True, True)
            assert await agent.unheard() == []
        assert not (await call(agent, proposal))[1]
    assert len(target.effects) == 1 + 3 + 3

    left, _ = await leave(replica, missing)
    assert (await call(agent, missing))[0].id == left.id, "an error is an answer too"
    left, _ = await leave(replica, Proposal("refund", refund()))
    assert [each.id for each in await agent.unheard()] == [left.id]


async def test_call_that_overtakes_its_own_hang_up_still_picks_up(replicas, target, monkeypatch):
    replica = await replicas(base_config(tools=TOOLS))
    agent, go_on = replica.caller("agent"), asyncio.Event()
    replica.script = lambda _: go_on.wait()
    is_waiting, has_left = asyncio.Event(), asyncio.Event()

    async def hang_up():
        is_waiting.set()
        await has_left.wait()

    first = (await agent.propose(POP)).operation
    waiting = asyncio.create_task(agent.wait_for_call(first, math.inf, hang_up))
    await is_waiting.wait()
    monkeypatch.setattr(left_reads, "_SLOW_S", 0)
    monkeypatch.setattr(left_reads, "_OVERTAKING_S", 0)
    beside = await agent.propose(POP)
    assert not beside.replayed, "a caller that stays shares its read with no other call"

    monkeypatch.setattr(left_reads, "_OVERTAKING_S", 60)
    retrying = asyncio.create_task(agent.propose(POP))
    await agent.propose(GET)  # a later call is admitted, so the retry has arrived
    has_left.set()
    again, _ = await asyncio.gather(retrying, waiting)
    assert (again.operation.id, again.replayed) == (first.id, True)
    go_on.set()
    for each in again, beside:
        assert (await agent.wait_for_call(each.operation, math.inf)).succeeded
    assert len(target.effects) == 2


async def test_missed_answer_is_not_given_once_it_may_be_wrong(replicas, monkeypatch):
    replica = await replicas(base_config(tools=TOOLS))
    agent, other = replica.caller("agent"), replica.caller("agent-2")
    await call(agent, put("one"))

    left, _ = await leave(replica, GET)
    assert not (await call(other, GET))[1]
    await call(other, put("two"))
    read, replayed = await call(agent, GET)
    assert (replayed, agent.shown(read)["result"]["value"]) == (False, {"value": "two"})

    left, _ = await leave(replica, GET)
    await agent.wait(await agent.find(left.id), 0)  # it has had the answer now
    assert not (await call(agent, GET))[1]

    await leave(replica, GET)
    with monkeypatch.context() as patch:
        patch.setattr(picking_up, "FRESH_MS", 0)
        assert not (await call(agent, GET))[1]

    await leave(replica, GET)
    await replica.caller("operator").halt(reason="a leak", tool="get")
    with pytest.raises(Refused, match="a leak"):
        await agent.propose(GET)


async def test_missed_answer_is_not_given_after_the_callers_own_change_elsewhere(replicas):
    """Two targets may lead to the same data, as a git server and a file server do."""
    call_it = {"target": "payments", "method": "PUT", "path": "/resources/${args.name}"}
    write = {"call": {**call_it, "json": {"value": "${args.value}"}}, "validation": "none"}
    replica = await replicas(base_config(tools={**TOOLS, "write": write}))
    agent = replica.caller("agent")
    await call(agent, put("one"))
    await leave(replica, GET)
    await call(agent, Proposal("write", put("two").arguments))
    read, replayed = await call(agent, GET)
    assert (replayed, agent.shown(read)["result"]["value"]) == (False, {"value": "two"})


async def test_large_answer_outlasts_a_hang_up_and_a_pause_for_input(replicas):
    replica, large = await replicas(base_config(tools=TOOLS)), "x" * 40_000
    agent = replica.caller("agent")
    await call(agent, put(large))
    await leave(replica, GET)
    picked_up, replayed = await call(agent, GET)

    replica.script = lambda said: said.ask({"sure": {"method": "elicitation/create"}})
    asking = (await agent.propose(Proposal("get", GET.arguments, client=CLIENT))).operation
    assert (await agent.wait_for_call(asking, math.inf, None, Listener(pauses=True))).question
    await agent.answer_input(asking.id, 1, {"sure": {"action": "accept"}})
    paused = await agent.wait_for_call(await replica.until(asking, lambda op: op.ending), math.inf)

    assert replayed
    assert [agent.shown(each)["result"]["value"] for each in (picked_up, paused)] == [
        {"value": large}
    ] * 2
